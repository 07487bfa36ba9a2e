"""Times `spillway quantize`, and watches the GPU's memory meanwhile."""

import random
import shutil
import string
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scripts.benchmark.hardware import used_gpu_bytes
from scripts.benchmark.program import Failure, Program
from scripts.benchmark.report import Result
from scripts.benchmark.rows import CALIBRATION_WINDOWS, Setup
from scripts.benchmark.stage import Stage

SECONDS_BETWEEN_READINGS = 0.2
# So that gptq gets a figure even where it takes twice its target.
PATIENCE_IN_CALLS = 4


def random_words(count: int) -> str:
    """Each is one of 123,000 tokens in a full-size random model, and a few in a tiny one."""
    draw = random.Random(0)
    words = (
        draw.choice("abcdefg") + "".join(draw.choices(string.ascii_lowercase, k=3))
        for _ in range(count)
    )
    return "".join(" " + word for word in words)


@contextmanager
def gpu_readings() -> Iterator[list[int]]:
    """The bytes in use, from before the block to its end. Empty without a GPU."""
    readings: list[int] = []
    ended = threading.Event()

    def read() -> None:
        with suppress(Failure):
            readings.append(used_gpu_bytes())

    def watch() -> None:
        while readings and not ended.is_set():
            ended.wait(SECONDS_BETWEEN_READINGS)
            read()

    read()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        ended.set()
        watcher.join()


class QuantizeRun:
    """One run of the command gives all the rows of its setup, since it can take minutes."""

    def __init__(
        self, setup: Setup, program: Program, stage: Stage, device: str, window: int
    ) -> None:
        self._setup = setup
        self._program = program
        self._stage = stage
        self._device = device
        self._window = window
        self._failure = ""
        self._seconds: float | None = None
        self._readings: list[int] = []

    def measure(self, workload: str, result: Result) -> None:
        if self._failure:
            raise Failure(self._failure)
        if self._seconds is None:
            try:
                self._seconds = self._quantize()
            except Failure as failure:
                self._failure = str(failure)
                raise
        if workload == "time":
            result.runs = [self._seconds]
            result.notes.append("one run, with verification")
        elif len(self._readings) < 2:
            raise Failure("this row needs a GPU and nvidia-smi")
        else:
            result.runs = [(max(self._readings) - self._readings[0]) / 2**30]
            result.notes.append(f"the highest of {len(self._readings) - 1} readings")

    def _quantize(self) -> float:
        model = self._stage.folder_of(self._setup.model)
        out = model.with_name("quantized")
        flags = {"model": model, "out": out, "method": self._setup.method, "device": self._device}
        if self._setup.method == "gptq":
            text = model.with_name("calibration.txt")
            text.write_text(random_words(CALIBRATION_WINDOWS * self._window))
            flags["calibration"] = text
            flags |= {"calibration-windows": CALIBRATION_WINDOWS, "window-tokens": self._window}
        self._stage.settle()
        try:
            with gpu_readings() as self._readings:
                started = time.monotonic()
                arguments = (f"--{name}={value}" for name, value in flags.items())
                self._program.run("quantize", *arguments, calls=PATIENCE_IN_CALLS)
                return time.monotonic() - started
        finally:
            shutil.rmtree(out, ignore_errors=True)
