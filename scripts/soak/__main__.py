"""Keeps a server of its own under mixed load on loopback, then audits it. Exits with 1 on a fault.

The server has a batch of 8, a queue of 16 and a stall timeout of 1 s. Flags that are not listed
here go to `spillway serve`, and override those. SPILLWAY names the binary.
"""

import argparse
import http.client
import math
import os
import resource
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

from scripts.benchmark.program import Failure, Program
from scripts.soak import audit
from scripts.soak.job import TIMEOUT
from scripts.soak.load import Load
from scripts.soak.probes import probe_beside_streams
from scripts.soak.server import Footprint, Target, serving, wait_for
from scripts.soak.workload import SMALLEST_CONTEXT, Workload

MIB = 1 << 20
# From this length on, a run warms up and has four phases in place of two.
LONG_SECONDS = 30
STALL_SECONDS = 1
SMALL_LIMITS = ("--max-batch", 8, "--max-queue", 16, "--stall-timeout", STALL_SECONDS)
TEMPLATE = Path(__file__).with_name("chat_template.jinja")
# A short run on a slow machine may have refused every request of some kind, and then goes on.
SPARE_PHASES = 3
SHOWN_FAULTS = 20


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="scripts/soak.sh",
        usage="%(prog)s [seconds] [options] [serve flags]",
        description=__doc__,
        epilog="The load lasts 1200 seconds unless the first argument says otherwise.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--model",
        help=f"any with a context of {SMALLEST_CONTEXT} or more; it gets the soak's chat template, "
        "which has tools (default: a tiny random one, on one CPU thread, in a budget of 8 MiB)",
    )
    add("--pace", type=float, default=20, help="requests a second, at most (default: 20)")
    add("--longest-prompt", type=int, default=1024, help="in characters (default: 1024)")
    add(
        "--growth",
        type=float,
        default=8,
        metavar="MIB",
        help="how far memory may rise from the first rest to the last; give more if experts are "
        "read from disk, since they fill --host-memory over time (default: 8)",
    )
    add("--streams", type=int, default=1000, help="held open at the end, or 0 (default: 1000)")
    add("--seed", type=int, default=0, help="fixes the requests, but not their timing (default: 0)")
    add("--log", type=Path, metavar="FILE", help="keep the server's JSON log there")
    words = sys.argv[1:]
    # Left to argparse, a serve flag's value could be taken for it.
    seconds = int(words.pop(0)) if words and words[0].isdigit() else 1200
    options, flags = parser.parse_known_args(words, argparse.Namespace(seconds=seconds))
    if min(seconds, options.pace, options.longest_prompt) <= 0:
        parser.error("the seconds, --pace and --longest-prompt must be above 0")
    return options, flags


def show(label: str, text: object) -> None:
    print(f"{label:<12} {text}", flush=True)


def rest(target: Target, idle: dict[str, float], faults: list[str]) -> Footprint:
    if not wait_for(lambda: not target.busy_gauges(idle), TIMEOUT / 4):
        faults += [f"at rest, {gauge}" for gauge in target.busy_gauges(idle)]
    now = target.footprint()
    show("At rest", f"{now.memory / MIB:.1f} MiB, {now.descriptors} files, {now.threads} threads")
    return now


def soak(target: Target, options: argparse.Namespace) -> list[str]:
    if (context := target.context()) < SMALLEST_CONTEXT:
        raise Failure(f"the context is {context} tokens, and the soak needs {SMALLEST_CONTEXT}")
    workload = Workload(options.seed, context, options.longest_prompt)
    load = Load(target, workload, options.pace, pause=STALL_SECONDS / 4)
    idle = target.metrics()
    faults: list[str] = []
    footprints, sent = [], []
    phases = 2
    if options.seconds >= LONG_SECONDS:
        phases = 4
        load.warm_up()
    for phase in range(phases + SPARE_PHASES):
        if phase >= phases and not any(
            audit.coverage_faults(load.records, target.generation_lines())
        ):
            break
        load.run_phase(options.seconds / phases)
        footprints.append(rest(target, idle, faults))
        sent.append(len(load.records))
    metrics = target.metrics()
    target.stop()

    log = target.generation_lines()
    faults += audit.log_faults(load.records, log)
    faults += audit.counter_faults(load.records, log, metrics)
    faults += audit.coverage_faults(load.records, log)
    faults += audit.growth_faults(footprints[0], footprints[-1], options.growth * MIB)
    if load.probes.most_of_budget > 1:
        faults.append(f"the pools held {load.probes.most_of_budget:.1%} of the budget")

    outcomes = Counter(audit.OUTCOME_OF_CODE.get(line["code"], line["code"]) for line in log)
    listed = ", ".join(f"{count} {name}" for name, count in outcomes.most_common())
    show("Requests", f"{sent[-1]} sent; {listed}")
    cached = sum(observed.usage["cached"] for _, observed in load.records)
    read, generated = (metrics[f"{kind}_tokens_total"] for kind in ("prompt", "generated"))
    show("Tokens", f"{read:.0f} read, {cached} cached, {generated:.0f} generated")
    pressure = f"{metrics['preemptions_total']:.0f} preemptions"
    pressure += f", {metrics['expert_cache_misses_total']:.0f} expert misses"
    show("Pressure", f"{pressure}, at most {load.probes.most_of_budget:.0%} of the budget")
    grown, each = footprints[-1].memory - footprints[0].memory, MIB / (sent[-1] - sent[0])
    bound = f"{options.growth:g} MiB, or {options.growth * each:.0f} bytes a request"
    show("Growth", f"{grown / MIB:+.1f} MiB since the first rest; the bound is {bound}")
    show("Under load", f"{load.probes} ms (median / 99th percentile / largest)")
    return faults


def run(options: argparse.Namespace, given: list[str], folder: Path) -> list[str]:
    command = shlex.split(os.environ["SPILLWAY"])
    model: list[object] = ["--model", options.model]
    budget = []
    if not options.model:
        Program(command, math.inf, TIMEOUT).run("bench", "--write-model", "tiny", "--out", folder)
        model = ["--model", folder, "--device", "cpu", "--threads", 1]
        budget = ["--memory-budget", "8MiB"]
    flags = [*model, *budget, *SMALL_LIMITS, "--chat-template", TEMPLATE, *given]
    with serving(command, flags, options.log or folder / "soak.log") as target:
        faults = soak(target, options)
    if options.streams > 0:
        flags = [*model, *given, "--max-queue", options.streams]
        with serving(command, flags, folder / "streams.log") as target:
            probes = probe_beside_streams(
                target, options.streams, count=min(options.seconds * 4, 200)
            )
            target.stop()
        show(f"{options.streams} streams", f"{probes} ms")
    return faults


def main() -> int:
    options, given = parse_arguments()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        with tempfile.TemporaryDirectory(prefix="spillway-soak-") as folder:
            faults = run(options, given, Path(folder))
    except (Failure, OSError, http.client.HTTPException) as error:
        faults = [str(error)]
    except KeyboardInterrupt:
        return 130
    for fault in faults[:SHOWN_FAULTS]:
        show("Fault", fault)
    show("Result", f"FAILED, with {len(faults)} faults" if faults else "passed")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
