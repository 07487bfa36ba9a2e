"""Quantizes a real model by each method, and scores it on held-out Wikipedia articles.

The hqq package and GPTQModel get the same settings and calibration tokens, and Spillway scores
every model. It fails unless gptq and awq beat rtn, and no perplexity is over 2% above a package's.
"""

import argparse
import os
import signal
import sys
import tempfile
from dataclasses import fields
from pathlib import Path

from scripts.benchmark.__main__ import positive
from scripts.benchmark.hardware import describe_hardware
from scripts.benchmark.program import Failure
from scripts.compare_quantizers.trials import trial, verdicts
from scripts.compare_quantizers.workshop import Record, Settings, Workshop

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRIALS = """
    rtn-4 hqq-4 hqq-4-reference gptq-4 gptq-4-reference gptq-4-act-order gptq-4-act-order-reference
    awq-4 rtn-4-symmetric gptq-4-symmetric rtn-8-symmetric rtn-3 hqq-3 gptq-3 awq-3
"""

# The spaces keep a figure that outgrows its column apart from its neighbours.
COLUMNS = "{:<27} {:>10} {:>8} {:>8} {:>8}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare_quantizers.sh", description=__doc__)
    add = parser.add_argument
    add(
        "trials",
        nargs="*",
        type=trial,
        default=list(map(trial, TRIALS.split())),
        metavar="METHOD-BITS[-symmetric][-act-order][-reference]",
        help=f"(default: {TRIALS})",
    )
    add("--model", default=MODEL, help=f"a Llama-like model's folder or name (default: {MODEL})")
    add("--group-size", type=positive, default=64, help="(default: 64)")
    add("--windows", type=positive, default=32, help="in each of the two texts (default: 32)")
    add("--window-tokens", type=positive, default=512, help="(default: 512)")
    add("--scored-windows", type=positive, default=16, help="for the perplexity (default: 16)")
    add("--kl-windows", type=positive, default=4, help="for the KL divergence (default: 4)")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="(default: all)")
    add("--folder", type=Path, help="keeps texts, models and scores, and reuses those it holds")
    return parser.parse_args()


def find_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name).absolute()
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def print_row(name: str, record: Record, show_size: bool = True) -> None:
    divergence = f"{record['kl_divergence']:.4f}" if "kl_divergence" in record else ""
    size = f"{record['bytes'] / 2**20:.1f}" if show_size else ""
    seconds = f"{record['seconds']:.0f}" if "seconds" in record else ""
    perplexity = f"{record['perplexity']:.3f}"
    print(COLUMNS.format(name, perplexity, divergence, size, seconds), flush=True)


def compare(arguments: argparse.Namespace, folder: Path) -> bool:
    # Here, so that --help needs no packages.
    from scripts.compare_quantizers.corpus import make_texts, read_articles, read_tokenizer

    model = find_model(arguments.model)
    settings = Settings(
        **{field.name: getattr(arguments, field.name) for field in fields(Settings)}
    )
    folder.mkdir(parents=True, exist_ok=True)
    workshop = Workshop(folder.absolute(), model, settings, arguments.threads)
    if not workshop.has_texts():
        size = settings.windows, settings.window_tokens
        workshop.write_texts(*make_texts(read_articles(), read_tokenizer(model), *size))

    for part, description in describe_hardware().items():
        print(f"{part:<7} {description}")
    print(f"Model   {settings.model}, in groups of {settings.group_size}")
    print(f"Windows of {settings.window_tokens} tokens: {settings.windows} to calibrate,", end=" ")
    print(f"{settings.scored_windows} for perplexity, {settings.kl_windows} for KL")
    print("\n" + COLUMNS.format("", "Perplexity", "KL", "MiB", "CPU s"))
    print_row("original", workshop.measure_original())
    perplexities = {}
    for each in arguments.trials:
        record = workshop.measure(each)
        # The packages' files hold float32 tensors, so their sizes do not compare.
        print_row(each.name, record, show_size=not each.reference)
        perplexities[each] = record["perplexity"]

    print()
    results = list(verdicts(perplexities))
    for claim, met in results:
        print(f"{'ok' if met else 'MISSED':<8}{claim}")
    return all(met for _, met in results)


if __name__ == "__main__":
    # So that the models are not left behind.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    chosen = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="spillway-compare-") as name:
            sys.exit(0 if compare(chosen, chosen.folder or Path(name)) else 1)
    except (Failure, OSError, ValueError) as error:
        sys.exit(f"spillway: {error}")
