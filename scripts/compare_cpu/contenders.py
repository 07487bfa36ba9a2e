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


def output_of(*command: object) -> str:
    """Both streams, whether or not it succeeds."""
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    return done.stdout + done.stderr


class LlamaCpp:
    """By llama-batched-bench, which warms up first and leaves out HTTP and sampling."""

    def __init__(self, binary: Path, model: Path, threads: int, flags: list[str]) -> None:
        self._binary = binary
        self._flags = ["-m", model, "-t", threads, "-tb", threads, "--device", "none", *flags]
        self._program = Program([str(binary)], float("inf"), 3600)
        # For a build that multiplies prompts with a BLAS library.
        for library in ("OMP", "MKL", "OPENBLAS"):
            self._program.environment[f"{library}_NUM_THREADS"] = str(threads)

    def version(self) -> str:
        version = re.search(r"^version: (.+)", output_of(self._binary, "--version"), re.MULTILINE)
        if not version:
            raise Failure("LLAMA_BATCHED_BENCH must name llama.cpp's llama-batched-bench")
        return version[1]

    def features(self) -> list[str]:
        """The instruction sets that it was built for, which decide its speed. Empty if unknown."""
        # The benchmark does not list them, but this program beside it does.
        lister = self._binary.with_name("llama-completion")
        said = output_of(lister, *self._flags, "-c", 256, "-n", 0) if lister.exists() else ""
        return re.findall(r"(\w+) = 1 \|", said.partition("| CPU :")[2].partition("\n")[0])

    def measure(self, workload: Workload) -> float:
        streams, prompt, decode = workload.streams, workload.prompt_tokens, workload.decode_tokens
        lengths = ("-npl", streams, "-npp", prompt, "-ntg", max(1, decode))
        context = ("-c", streams * (prompt + decode + 256))
        try:
            output = self._program.run(*self._flags, *lengths, *context, "--output-format", "jsonl")
            return float(json.loads(last_line(output))["speed_tg" if decode else "speed_pp"])
        except Failure as failure:
            raise Failure(f"llama.cpp failed: {failure}") from None
        except (ValueError, KeyError):
            raise Failure(f"llama.cpp gave no figure for {workload.name}") from None
