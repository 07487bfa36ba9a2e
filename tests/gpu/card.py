"""The first GPU, as another program sees it."""

import ctypes
import shutil
import subprocess

GIB = 1 << 30


def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    return "GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


class OtherGpuUser:
    """Measures and takes the card's memory from this process, until the `with` block ends."""

    def __enter__(self):
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._context = ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), 0)
        return self

    def __exit__(self, *_):
        self._call("cuDevicePrimaryCtxRelease_v2", 0)

    def _call(self, name, *arguments):
        assert getattr(self._driver, name)(*arguments) == 0, name

    def free_bytes(self):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def take(self, count):
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(count))
