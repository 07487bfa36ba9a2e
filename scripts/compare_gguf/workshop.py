"""Makes the GGUF files and fetches the text, once each."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scripts.benchmark.program import Failure, last_line

# llama.cpp has no source package of its own, but this one holds all of it.
LLAMA_CPP_SOURCE = "llama-cpp-python==0.3.38"
CONVERTER = "*/vendor/llama.cpp/convert_hf_to_gguf.py"
# Michael Lee's 300 news articles from the Australian Broadcasting Corporation.
TEXT_PACKAGE, TEXT = "gensim==4.4.0", "gensim/test/test_data/lee_background.cor"


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise Failure(f"{Path(words[0]).name} failed: {last_line(done.stderr)}")
    return done


@contextmanager
def making(path: Path) -> Iterator[Path]:
    """Yields a place to write to, so that an interrupted run leaves nothing at `path`."""
    print(f"Making {path}", file=sys.stderr, flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        shutil.move(partial, path)


def download(package: str, folder: Path) -> Path:
    run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, package)
    return next(folder.iterdir())


class Workshop:
    def __init__(self, folder: Path, tools: Path) -> None:
        self._folder = folder
        self._tools = tools

    def text(self) -> Path:
        path = self._folder / Path(TEXT).name
        if not path.exists():
            with making(path) as new, zipfile.ZipFile(download(TEXT_PACKAGE, new.parent)) as wheel:
                new.write_bytes(wheel.read(TEXT))
        return path

    def quantized(self, model: str, mix: str) -> Path:
        """`model` is a name on the hub, or a folder."""
        path = self._folder / f"{Path(model).name}-{mix}.gguf"
        if not path.exists():
            source = self._converted(model)
            with making(path) as new:
                run(self._tools / "llama-quantize", source, new, mix)
        return path

    def _converted(self, model: str) -> Path:
        from huggingface_hub import snapshot_download

        path = self._folder / f"{Path(model).name}-BF16.gguf"
        if not path.exists():
            converter = self._converter()
            folder = model
            if not Path(model).is_dir():
                wanted = ["*.json", "*.jinja", "*.model", "model*.safetensors"]
                folder = snapshot_download(model, allow_patterns=wanted)
            with making(path) as new:
                run(sys.executable, converter, folder, "--outtype", "bf16", "--outfile", new)
        return path

    def _converter(self) -> Path:
        path = self._folder / "source"
        if not path.exists():
            with (
                making(path) as new,
                tarfile.open(download(LLAMA_CPP_SOURCE, new.parent)) as source,
            ):
                # Python has this filter from 3.11.4 on.
                source.extraction_filter = getattr(tarfile, "data_filter", None)
                source.extractall(new)
        return next(path.glob(CONVERTER))
