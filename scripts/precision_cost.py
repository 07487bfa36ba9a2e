"""Prints what --kv-bits 8 and --head-bits 8 cost in perplexity, as a Markdown table.

Usage, from the repository's root: python3 -m scripts.precision_cost MODEL TEXT_FILE
SPILLWAY names the binary, and other SPILLWAY_* variables reach the server.
"""

import json
import math
import os
import shlex
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from scripts.benchmark.program import Failure, Program, Server

WINDOWS, WINDOW_TOKENS = 4, 1024
OPTIONS = ("", "--kv-bits 8", "--head-bits 8", "--kv-bits 8 --head-bits 8")


def score(server: Server, text: str) -> list[float]:
    """The log-probability of each token but the first, in each window."""
    tokens = json.loads(server.request("/tokenize", {"prompt": text}))["tokens"]
    if len(tokens) < WINDOWS * WINDOW_TOKENS:
        raise Failure(f"the text has {len(tokens)} tokens; give {WINDOWS * WINDOW_TOKENS} or more")
    scores = []
    for start in range(0, WINDOWS * WINDOW_TOKENS, WINDOW_TOKENS):
        window = tokens[start : start + WINDOW_TOKENS]
        body = {"prompt": window, "max_tokens": 1, "echo": True, "logprobs": 0}
        choice = json.loads(server.request("/v1/completions", body))["choices"][0]
        scores += choice["logprobs"]["token_logprobs"][1:WINDOW_TOKENS]
    return scores


def serve_and_score(model: str, options: str, text: str) -> list[float]:
    program = Program(shlex.split(os.environ.get("SPILLWAY", "build/spillway")), math.inf, 1800)
    with tempfile.TemporaryDirectory() as folder:
        server = Server(program, ["--model", model, *options.split()], Path(folder) / "log")
        try:
            server.wait_until_ready()
            return score(server, text)
        finally:
            server.process.kill()
            server.process.wait()


def main(model: str, text_file: str) -> None:
    text = Path(text_file).read_text()[: 16 * WINDOWS * WINDOW_TOKENS]
    print("| Options | Perplexity | Mean change of a log-probability | Largest |")
    print("|---|---|---|---|")
    baseline: list[float] = []
    for options in OPTIONS:
        scores = serve_and_score(model, options, text)
        baseline = baseline or scores
        changes = [abs(new - old) for new, old in zip(scores, baseline, strict=True)]
        name = f"`{options}`" if options else "none"
        perplexity = math.exp(-fmean(scores))
        print(f"| {name} | {perplexity:.3f} | {fmean(changes):.4f} | {max(changes):.2f} |")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (Failure, OSError) as error:
        sys.exit(str(error))
