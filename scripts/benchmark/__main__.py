"""Writes models with random weights, and measures serving each through HTTP, or quantizing it.

Exits with 1 if a row failed, or if its routing was not as intended. A missed target is no error.
SPILLWAY names the binary, and SPILLWAY_* variables reach the servers.
"""

import argparse
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from scripts.benchmark.chart import draw_chart
from scripts.benchmark.hardware import describe_hardware
from scripts.benchmark.measure import Method, measure_rows
from scripts.benchmark.program import Failure, Program
from scripts.benchmark.report import Report
from scripts.benchmark.rows import ROWS, TINY_LENGTHS, Lengths, choose_rows
from scripts.benchmark.stage import Stage

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BUILD_DIR") or ROOT / "build")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description=__doc__)
    add = parser.add_argument
    add(
        "rows", nargs="*", help="rows, their first halves, groups or globs (default: all but extra)"
    )
    add("--skip", action="append", default=[], metavar="ROWS", help="leave these out")
    add("--list", action="store_true", help="print the rows and their groups")
    add("--device", default="cuda", help="as for serve (default: cuda)")
    add("--folder", type=Path, default="/dev/shm", help="for the models (default: /dev/shm)")
    add("--runs", type=positive, default=3, help="runs to take the median of (default: 3)")
    add("--beside", metavar="BINARY", help="measure this build too, and give each row's change")
    add("--time-limit", type=positive, metavar="S", help="stop measuring after this long")
    add(
        "--patience",
        type=positive,
        default=300,
        metavar="S",
        help="for one row, and four times that to quantize (default: 300)",
    )
    add("--tiny", action="store_true", help="rehearse with tiny models and short prompts")
    add("--json", type=Path, metavar="FILE", help="the results (default: build/benchmark.json)")
    add("--chart", type=Path, metavar="FILE", help="also draw them as SVG")
    add("--show", type=Path, nargs="+", metavar="FILE", help="join and print earlier results")
    return parser.parse_intermixed_args()


def find_binary() -> list[str]:
    if named := os.environ.get("SPILLWAY"):
        return shlex.split(named)
    if subprocess.run([ROOT / "scripts/build.sh"]).returncode != 0:
        raise Failure("the build failed; SPILLWAY may name another binary")
    return [str(BUILD / "spillway")]


def describe_conditions(program: Program, arguments: argparse.Namespace) -> dict[str, str]:
    settings = [f"{k}={v}" for k, v in program.environment.items() if k.startswith("SPILLWAY_")]
    weights = "tiny models, whose speeds mean nothing" if arguments.tiny else "random weights"
    return describe_hardware() | {
        "Server": " ".join([program.run("--version").strip(), "on", arguments.device, *settings]),
        "Method": f"{weights}; through HTTP; the median of {arguments.runs}",
        "Against": "limits, and targets for time and memory, of one H100 80GB with 16 Xeon cores",
    }


def measure(arguments: argparse.Namespace) -> Report:
    rows = choose_rows(arguments.rows, arguments.skip)
    limits = (arguments.time_limit or math.inf, arguments.patience)
    program = Program(find_binary(), *limits)
    beside = Program([arguments.beside], *limits) if arguments.beside else None
    method = Method(arguments.device, arguments.runs, TINY_LENGTHS if arguments.tiny else Lengths())
    report = Report(describe_conditions(program, arguments))
    if beside:
        report.conditions["Beside"] = f"{beside.run('--version').strip()} at {arguments.beside}"
    output = arguments.json or BUILD / "benchmark.json"
    output.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="spillway-benchmark-", dir=arguments.folder))
    with closing(Stage(program, folder, arguments.tiny)) as stage:
        print(report.heading(), flush=True)
        for result in measure_rows(rows, program, stage, method, report, beside):
            print(result, flush=True)
            report.save(output)
        print(report.ending(), flush=True)
    return report


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(f"{row.name:<33} {row.group}" for row in ROWS))
        return 0
    if arguments.show:
        report = Report.load(arguments.show)
        print(report.heading(), *report.rows.values(), report.ending(), sep="\n")
        if arguments.json:
            report.save(arguments.json)
    else:
        report = measure(arguments)
    if arguments.chart:
        arguments.chart.write_text(draw_chart(report))
    return 0 if report.sound else 1


if __name__ == "__main__":
    # So that a server and tens of gigabytes of models are not left behind.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except (Failure, OSError, ValueError) as error:
        sys.exit(f"spillway: {error}")
