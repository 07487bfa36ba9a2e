"""Measures Spillway and llama.cpp in turn on the CPU, with equal threads and the same GGUF file.

The file has random weights, with the types that Q4_K_M gives them. A ratio below 1 is no error.
SPILLWAY names the binary, and LLAMA_BATCHED_BENCH llama.cpp's llama-batched-bench.
Name a build for this processor: the default, from conda-forge, lacks AVX and gets no ratio.
"""

import argparse
import math
import os
import platform
import re
import shlex
import shutil
import signal
import statistics
import sys
import tempfile
from pathlib import Path

from scripts.benchmark.__main__ import find_binary, positive
from scripts.benchmark.hardware import describe_hardware
from scripts.benchmark.program import Failure, Program, Server
from scripts.compare_cpu.contenders import LlamaCpp, Spillway, Workload
from scripts.compare_cpu.other_work import OtherWork

PATIENCE = 3600
# Threads that wait for each other lose far more than the time that is taken from them.
MOST_OTHER_WORK = 0.05
# The spaces keep a figure that outgrows its column apart from its neighbours.
COLUMNS = "{:<12} {:>9} {:>10} {:>7} {:>11}"
NO_AVX = """
This llama.cpp was built without AVX, which makes it many times slower than it should be, so it gets
no ratio. For a fair comparison, set LLAMA_BATCHED_BENCH to a build for this processor."""
UNKNOWN_FEATURES = """
No llama-completion beside this llama.cpp lists its instruction sets. The ratios are fair only if it
was built for this processor."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare_cpu.sh", description=__doc__)
    add = parser.add_argument
    add("--threads", type=positive, help="for both (default: as many as Spillway chooses)")
    add("--runs", type=positive, default=3, help="runs to take the median of (default: 3)")
    add("--prompt-tokens", type=positive, default=512, help="before decoding (default: 512)")
    add("--decode-tokens", type=positive, default=128, help="for each stream (default: 128)")
    add("--prefill-tokens", type=positive, default=512, help="the timed prompt (default: 512)")
    add("--shape", choices=("qwen2.5-1.5b", "qwen2-7b", "tiny"), default="qwen2.5-1.5b")
    add("--folder", type=Path, help="for the model (default: the temporary folder)")
    add("--llama-flags", default="-fa on", help="for llama.cpp (default: --llama-flags='-fa on')")
    return parser.parse_args()


def kernels_and_threads(log: Path) -> tuple[str, int]:
    found = re.search(r"Kernels +(.+), (\d+) thread", log.read_text(errors="replace"))
    if not found:
        raise Failure("the server's log names no kernels; unset SPILLWAY_LOG_LEVEL")
    return found[1], int(found[2])


def lacks_avx(features: list[str]) -> bool:
    if platform.machine() != "x86_64" or not features:
        return False
    return not any(name.startswith("AVX") for name in features)


def print_table(
    workloads: list[Workload],
    runs: int,
    contenders: tuple[Spillway, LlamaCpp],
    others: OtherWork,
    no_avx: bool = False,
) -> None:
    print("\n" + COLUMNS.format("Tokens/s", "Spillway", "llama.cpp", "Ratio", "Other work"))
    for workload in workloads:
        others.restart()
        rounds = [[each.measure(workload) for each in contenders] for _ in range(runs)]
        busy = others.share()
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratio = f"{ours / theirs:.2f}" if busy <= MOST_OTHER_WORK else "busy"
        if no_avx:
            ratio = "no AVX"
        cells = (workload.name, f"{ours:.2f}", f"{theirs:.2f}", ratio, f"{busy:.0%}")
        print(COLUMNS.format(*cells), flush=True)
    print(f"\nThere is no ratio where other work took over {MOST_OTHER_WORK:.0%} of the CPUs.")


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    program = Program(find_binary(), math.inf, PATIENCE)
    peer = shutil.which(os.environ["LLAMA_BATCHED_BENCH"])
    if not peer:
        raise Failure("LLAMA_BATCHED_BENCH names no program; correct or unset it")
    program.run("bench", "--write-model", arguments.shape, "--format", "q4_k_m", "--out", folder)
    # The first part of a split model stands for all of it.
    model = min(folder.glob("*.gguf"))
    os.sync()

    flags: list[object] = ["--model", model, "--device", "cpu"]
    if arguments.threads:
        flags += ["--threads", arguments.threads]
    log = folder / "server.log"
    server = Server(program, flags, log)
    try:
        server.wait_until_ready()
        # This also warms the server up.
        server.check_generation(prompt_tokens=16, tokens=8)
        kernels, threads = kernels_and_threads(log)
        llama_cpp = LlamaCpp(Path(peer), model, threads, shlex.split(arguments.llama_flags))
        version, features = llama_cpp.version(), llama_cpp.features()
        built_with = " ".join(features) or "unknown features"
        prompt, decode = arguments.prompt_tokens, arguments.decode_tokens
        print(f"CPU        {describe_hardware()['CPU']}")
        print(f"Spillway   {program.run('--version').strip()}, {kernels}, through HTTP")
        print(f"llama.cpp  {version}, with {built_with}, {arguments.llama_flags}")
        print(f"Method     {arguments.shape} as Q4_K_M with random weights, --threads {threads};")
        print(f"           {decode} tokens after {prompt}; the median of {arguments.runs}")
        no_avx = lacks_avx(features)
        if no_avx or not features:
            print(NO_AVX if no_avx else UNKNOWN_FEATURES)
        workloads = [Workload(streams, prompt, decode) for streams in (1, 8)]
        workloads.append(Workload(1, arguments.prefill_tokens))
        others = OtherWork(server.process.pid)
        contenders = Spillway(program, server), llama_cpp
        print_table(workloads, arguments.runs, contenders, others, no_avx)
    finally:
        server.process.kill()
        server.process.wait()


if __name__ == "__main__":
    # So that neither the server nor the model is left behind.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    chosen = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="spillway-compare-", dir=chosen.folder) as name:
            compare(chosen, Path(name))
    except (Failure, OSError, ValueError) as error:
        sys.exit(f"spillway: {error}")
