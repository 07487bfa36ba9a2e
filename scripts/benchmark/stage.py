"""Keeps one model on disk and one server running, and clears them away while nothing is timed."""

import shutil
import subprocess
import threading
from pathlib import Path

from scripts.benchmark.model_files import ModelFiles, read_model_files
from scripts.benchmark.program import Failure, Program, Server
from scripts.benchmark.rows import TINY_SHAPES, Model

# With less than this free, the last model must be gone before the next is written.
LARGEST_MODEL_BYTES = 26 << 30


class Stage:
    def __init__(self, program: Program, folder: Path, tiny: bool) -> None:
        self.server: Server | None = None
        self.trace = folder / "routing.jsonl"
        self._program = program
        self._folder = folder
        self._tiny = tiny
        self._model: Model | None = None
        self._files: ModelFiles | None = None
        self._unwritable: dict[Model, str] = {}
        self._dying: list[subprocess.Popen[bytes]] = []
        self._removals: list[threading.Thread] = []

    def folder_of(self, model: Model) -> Path:
        """Writes the model, unless it is there already."""
        path = self._folder / model.name
        if model in self._unwritable:
            raise Failure(self._unwritable[model])
        if model == self._model:
            return path
        self._remove_model()
        if shutil.disk_usage(self._folder).free < LARGEST_MODEL_BYTES:
            self.settle()
        shape = TINY_SHAPES[model.shape] if self._tiny else model.shape
        kind = ("--write-model", shape, "--format", model.format, "--skew", model.skew)
        try:
            self._program.run("bench", *kind, "--out", path)
        except Failure as failure:
            self._unwritable[model] = str(failure)
            shutil.rmtree(path, ignore_errors=True)
            raise
        self._model = model
        return path

    def files_of(self, model: Model) -> ModelFiles:
        folder = self.folder_of(model)
        self._files = self._files or read_model_files(folder)
        return self._files

    def start_server(self, program: Program, flags: list[object]) -> Server:
        self.stop_server()
        self.settle()
        self.trace.write_text("")
        own = ["--expert-folder", self._folder / "experts"]
        self.server = Server(program, [*flags, *own], self._folder / "server.log")
        return self.server

    def stop_server(self) -> None:
        if self.server is not None:
            self.server.process.kill()
            self._dying.append(self.server.process)
            self.server = None

    def settle(self) -> None:
        """Waits until what was stopped or removed has given back its memory."""
        while self._dying:
            self._dying.pop().wait()
        while self._removals:
            self._removals.pop().join()

    def close(self) -> None:
        self.stop_server()
        self.settle()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _remove_model(self) -> None:
        self.stop_server()
        shutil.rmtree(self._folder / "experts", ignore_errors=True)
        if self._model is not None:
            path = self._folder / self._model.name
            self._removals.append(threading.Thread(target=shutil.rmtree, args=(path, True)))
            self._removals[-1].start()
            self._model = self._files = None
