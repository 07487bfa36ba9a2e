"""Serves GGUF files that llama.cpp's own tools made, and checks each against llama.cpp.

The token ids must be equal, and the perplexity on the same windows within 1%. The loaded weights
may take 5% more than in the file, and a chat must stop by itself. Exits with 1 otherwise. SPILLWAY
names the binary, LLAMA_CPP_BIN the folder of llama.cpp's tools, and SPILLWAY_* reach the server.
"""

import argparse
import math
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmark.__main__ import BUILD, find_binary, positive
from scripts.benchmark.program import Failure, Program, Server
from scripts.compare_gguf.checks import Findings, LlamaCpp, examine
from scripts.compare_gguf.workshop import Workshop

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
PATIENCE = 3600
# More than enough for the windows. The rest would only take time to tokenize.
CHARACTERS_PER_TOKEN = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare_gguf.sh", description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        default=MODELS,
        help="GGUF files, or chat models to convert (default: SmolLM2-135M and Granite 3.1 1B)",
    )
    add("--mixes", default="Q8_0,Q4_K_M,IQ3_M", help="to quantize to (default: %(default)s)")
    add("--text", type=Path, help="plain text to score (default: the Lee news corpus)")
    add("--windows", type=positive, default=8, help="to score (default: 8)")
    add("--window-tokens", type=positive, default=512, help="in each (default: 512)")
    add("--folder", type=Path, default=BUILD / "gguf", help="keeps the files (default: build/gguf)")
    return parser.parse_args()


def files_to_check(arguments: argparse.Namespace, workshop: Workshop) -> Iterator[Path]:
    for model in arguments.models:
        if model.endswith(".gguf"):
            yield Path(model)
        else:
            yield from (workshop.quantized(model, mix) for mix in arguments.mixes.split(","))


def describe(found: Findings) -> str:
    same = "equal" if found.first_difference is None else "not equal"
    return (
        f"  Tokens      {found.tokens}, {same}\n"
        f"  Perplexity  {found.perplexity:.3f} against {found.their_perplexity:.3f}: "
        f"{found.perplexity_change:+.2%}\n"
        f"  Weights     {found.loaded_bytes / 2**20:.1f} MiB against "
        f"{found.file_bytes / 2**20:.1f}: {found.memory_growth:+.1%}\n"
        f"  Chat        {found.answer[:60]!r}, ended by {found.finish_reason}\n"
        f"  Verdict     {'; '.join(found.faults()) or 'passed'}"
    )


def compare(arguments: argparse.Namespace, log: Path) -> bool:
    tools = Path(os.environ["LLAMA_CPP_BIN"])
    if not (tools / "llama-perplexity").exists():
        raise Failure("LLAMA_CPP_BIN has no llama-perplexity; correct or unset it")
    program = Program(find_binary(), math.inf, PATIENCE)
    workshop = Workshop(arguments.folder, tools)
    sizes = arguments.windows, arguments.window_tokens
    text = (arguments.text or workshop.text()).read_text(encoding="utf-8")
    # llama.cpp's tools drop a file's last newline.
    text = text[: CHARACTERS_PER_TOKEN * math.prod(sizes)].rstrip()
    passed = True
    for model in files_to_check(arguments, workshop):
        print(model.name, flush=True)
        server = Server(program, ["--model", model], log)
        try:
            server.wait_until_ready()
            found = examine(model, server, LlamaCpp(tools, model), text, *sizes)
        finally:
            server.process.kill()
            server.process.wait()
        print(describe(found), flush=True)
        passed &= not found.faults()
    return passed


if __name__ == "__main__":
    # So that no server is left behind.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    chosen = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="spillway-compare-") as name:
            sys.exit(0 if compare(chosen, Path(name, "server.log")) else 1)
    except (Failure, OSError, ValueError) as error:
        sys.exit(f"spillway: {error}")
