"""The two programs. Each gives one workload's tokens a second."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmark.program import Failure, Program, Server, last_line


@dataclass(frozen=True)
class Workload:
    streams: int
    prompt_tokens: int
    decode_tokens: int = 0  # none: the prompt is what is timed

    @property
    def name(self) -> str:
        return f"decode {self.streams}" if self.decode_tokens else f"prefill {self.prompt_tokens}"


class Spillway:
    """Through HTTP, with sampling. Its threads sleep while the other program runs."""

    def __init__(self, program: Program, server: Server) -> None:
        self._program = program
        self._server = server

    def measure(self, workload: Workload) -> float:
        flags = {
            "url": self._server.url,
            "only": "decode" if workload.decode_tokens else "prefill",
            "concurrency": workload.streams,
            "prompt-tokens": workload.prompt_tokens,
            "prefill-tokens": workload.prompt_tokens,
            "decode-tokens": max(1, workload.decode_tokens),
            "runs": 1,
            "warm-up": "none",
        }
        output = self._program.run("bench", "--json", *(f"--{k}={v}" for k, v in flags.items()))
        return float(json.loads(output)["results"][0]["tokens_per_second"])


class LlamaCpp:
    """By llama-batched-bench, which warms up first and leaves out HTTP and sampling."""

    def __init__(self, binary: str, model: Path, threads: int, flags: list[str]) -> None:
        self._flags = ["-m", model, "-t", threads, "-tb", threads, "--device", "none", *flags]
        self._program = Program([binary], float("inf"), 3600)
        # For a build that multiplies prompts with a BLAS library.
        for library in ("OMP", "MKL", "OPENBLAS"):
            self._program.environment[f"{library}_NUM_THREADS"] = str(threads)

    def describe(self) -> str:
        """Its version and the instruction sets that it was built for, which decide its speed."""
        least = ("-npl", 1, "-npp", 1, "-ntg", 1, "-c", 256)
        said = ""
        for flags in (["--version"], [*self._flags, *least]):
            done = subprocess.run(
                [*self._program.command, *map(str, flags)],
                env=self._program.environment,
                capture_output=True,
                errors="replace",
            )
            said += done.stdout + done.stderr
            if done.returncode != 0:
                raise Failure(f"llama.cpp failed: {last_line(said)}")
        version = re.search(r"^version: (.+)", said, re.MULTILINE)
        if not version:
            raise Failure("LLAMA_BATCHED_BENCH must name llama.cpp's llama-batched-bench")
        features = re.findall(r"(\w+) = 1 \|", said.partition("| CPU :")[2].partition("\n")[0])
        return f"{version[1]}, with {' '.join(features) or 'unknown features'}"

    def measure(self, workload: Workload) -> float:
        streams, prompt, decode = workload.streams, workload.prompt_tokens, workload.decode_tokens
        lengths = ("-npl", streams, "-npp", prompt, "-ntg", max(1, decode))
        context = ("-c", streams * (prompt + decode + 256))
        output = self._program.run(*self._flags, *lengths, *context, "--output-format", "jsonl")
        try:
            return float(json.loads(last_line(output))["speed_tg" if decode else "speed_pp"])
        except (ValueError, KeyError):
            raise Failure(f"llama.cpp gave no figure for {workload.name}") from None
