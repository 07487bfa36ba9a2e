"""Makes and scores models in one folder, where a later run finds what is already done."""

import json
import math
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.benchmark.__main__ import find_binary
from scripts.benchmark.program import Failure, Program
from scripts.compare_quantizers.trials import Trial

PATIENCE = 24 * 3600
Record = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    model: str
    group_size: int
    windows: int
    window_tokens: int
    scored_windows: int
    kl_windows: int  # fewer, since each takes a pass of both models


def weight_bytes(model: Path) -> int:
    return sum(file.stat().st_size for file in model.glob("*.safetensors"))


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Workshop:
    def __init__(self, folder: Path, model: Path, settings: Settings, threads: int) -> None:
        self._folder = folder
        self._model = model
        self._settings = settings
        self._threads = threads
        self._program = Program(find_binary(), math.inf, PATIENCE)
        self._calibration = folder / "calibration.txt"
        self._held_out = folder / "held-out.txt"
        if self._kept("settings", lambda: vars(settings)) != vars(settings):
            raise Failure(f"{folder} holds results for other settings; choose another --folder")

    def has_texts(self) -> bool:
        return self._calibration.exists() and self._held_out.exists()

    def write_texts(self, calibration: str, held_out: str) -> None:
        self._calibration.write_text(calibration, encoding="utf-8")
        self._held_out.write_text(held_out, encoding="utf-8")

    def measure_original(self) -> Record:
        return self._perplexity("original", self._model) | {"bytes": weight_bytes(self._model)}

    def measure(self, trial: Trial) -> Record:
        out = self._folder / trial.name
        made = self._kept(f"{trial.name}.made", lambda: self._quantize(trial, out))
        flags = ("--windows", self._settings.kl_windows, "--reference", self._model)
        pair = self._kept(f"{trial.name}.kl", lambda: self._score(out, *flags))
        return made | self._perplexity(trial.name, out) | {"kl_divergence": pair["kl_divergence"]}

    def _perplexity(self, name: str, model: Path) -> Record:
        flags = ("--windows", self._settings.scored_windows)
        return self._kept(f"{name}.score", lambda: self._score(model, *flags))

    def _kept(self, name: str, work: Callable[[], Record]) -> Record:
        path = self._folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(work()))
        record: Record = json.loads(path.read_text())
        return record

    def _quantize(self, trial: Trial, out: Path) -> Record:
        shutil.rmtree(out, ignore_errors=True)
        flags: list[object] = ["--model", self._model, "--out", out, "--threads", self._threads]
        flags += ["--method", trial.method, "--bits", trial.bits]
        flags += ["--group-size", self._settings.group_size]
        if trial.method in ("rtn", "gptq"):
            flags.append("--symmetric" if trial.symmetric else "--asymmetric")
        if trial.act_order:
            flags.append("--act-order")
        if trial.calibrated:
            flags += ["--calibration", self._calibration]
            flags += ["--window-tokens", self._settings.window_tokens]
        started = children_seconds()
        if trial.reference:
            self._run_reference(flags, self._folder / f"{trial.name}.log")
        else:
            if trial.calibrated:
                flags += ["--calibration-windows", self._settings.windows]
            self._program.run("quantize", *flags)
        return {"seconds": children_seconds() - started, "bytes": weight_bytes(out)}

    def _run_reference(self, flags: list[object], log: Path) -> None:
        command = [sys.executable, "-B", "-m", "scripts.compare_quantizers.references", *flags]
        with log.open("w") as output:
            # GPTQModel leaves logs in the working folder.
            done = subprocess.run(
                list(map(str, command)), cwd=self._folder, stdout=output, stderr=output
            )
        if done.returncode != 0:
            cause = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Failure(f"the reference package failed: {cause}")

    def _score(self, model: Path, *more: object) -> Record:
        flags = ["--model", model, "--text", self._held_out, "--threads", self._threads, *more]
        flags += ["--window-tokens", self._settings.window_tokens]
        record: Record = json.loads(self._program.run("perplexity", *flags, "--json"))
        return record
