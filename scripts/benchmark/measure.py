"""Takes the rows in turn. Whatever goes wrong in one is that row's result."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from scripts.benchmark.hardware import used_gpu_bytes
from scripts.benchmark.program import Failure, Program, Server
from scripts.benchmark.quantizing import QuantizeRun
from scripts.benchmark.report import Report, Result, figure
from scripts.benchmark.routing import (
    SKEWED_HITS,
    UNIFORM_HITS,
    Routing,
    last_tokens,
    lru_hit_percent,
)
from scripts.benchmark.rows import Lengths, Row, Setup
from scripts.benchmark.stage import Stage

GIB = 1 << 30
STREAMS_BESIDE_LONG_PROMPT = 16
# The server gives back spare memory 3 s after its last request.
IDLE_PATIENCE = 6


@dataclass
class Method:
    device: str
    runs: int
    lengths: Lengths


class SetupRun:
    """Measures the rows of one setup. Its server starts when needed, and anew after a failure."""

    def __init__(
        self, setup: Setup, program: Program, served_by: Program, stage: Stage, method: Method
    ) -> None:
        self.routing: Routing | None = None
        self.wants_idle_memory = False
        self._setup = setup
        self._program = program
        self._served_by = served_by
        self._stage = stage
        self._method = method
        self._start_failure = ""
        self._ready_seconds: list[float] = []
        self._used_before: int | None = None
        self._quarter = 0
        stage.stop_server()

    def measure(self, workload: str, result: Result) -> None:
        if self._setup.experts == "offloaded" and self.routing is None:
            # One stream of decoding is what the check needs, so that row pays for it.
            if workload == "decode-1":
                self._run_workload(workload, result)
            else:
                lengths = self._method.lengths
                self._server().check_generation(lengths.prompt, lengths.decode + 1)
            try:
                self.routing = self._check_routing()
            except Failure as failure:
                result.notes.append(str(failure))
            if self.routing and self.routing.too_predictable:
                self._stage.stop_server()
                if result.runs:
                    result.notes = [f"{figure(statistics.median(result.runs))} with prefetch"]
                    result.runs = []
        if not result.runs:
            self._run_workload(workload, result)
        if self.routing and self.routing.too_predictable:
            result.notes.append("without prefetch")
        if not self._setup.experts:
            result.token_bytes = self._stage.files_of(self._setup.model).token_bytes

    def _run_workload(self, workload: str, result: Result) -> None:
        lengths = self._method.lengths
        server = self._server()
        before = server.metrics()
        if workload == "ready":
            while len(self._ready_seconds) < self._method.runs:
                self._start()
            result.runs = self._ready_seconds
            return
        if workload == "idle-memory":
            result.runs = [self._idle_excess(server) / GIB]
            result.notes.append(f"beyond {server.held_bytes('weights') / GIB:.2f} GiB of weights")
        elif workload == "long-prompt-gap":
            row = self._bench("mixed", STREAMS_BESIDE_LONG_PROMPT, lengths.long_prompt)
            result.runs = row["largest_gaps_ms"]
            rate = figure(statistics.median(row["runs"]))
            result.notes.append(
                f"worst run {figure(max(result.runs))} ms; prompt at {rate} tokens/s"
            )
        elif workload.startswith("decode-"):
            streams = int(workload.removeprefix("decode-"))
            result.runs = self._bench("decode", streams, lengths.prefill)["runs"]
        else:
            tokens = lengths.long_prompt if workload == "long-prompt" else lengths.prefill
            result.runs = self._bench("prefill", 1, tokens)["runs"]
        self._check_work(before, server.metrics(), result)

    def _bench(self, only: str, streams: int, prefill_tokens: int) -> dict[str, list[float]]:
        flags = {
            "url": self._server().url,
            "only": only,
            "concurrency": streams,
            "prompt-tokens": self._method.lengths.prompt,
            "decode-tokens": self._method.lengths.decode,
            "prefill-tokens": prefill_tokens,
            "runs": self._method.runs,
            "warm-up": "short",
        }
        output = self._program.run("bench", "--json", *(f"--{k}={v}" for k, v in flags.items()))
        row: dict[str, list[float]] = json.loads(output)["results"][0]
        return row

    def _check_work(
        self, before: dict[str, float], after: dict[str, float], result: Result
    ) -> None:
        """Whether the server did what the row says."""

        def rise(name: str) -> float:
            return after[name] - before[name]

        if rise("non_finite_failures_total"):
            raise Failure("the logits are not finite")
        # Builds from before the prefix cache are measured too.
        if "cached_prompt_tokens_total" in after and rise("cached_prompt_tokens_total"):
            raise Failure("a prompt came from the prefix cache")
        hits = rise("expert_cache_hits_total")
        lookups = hits + rise("expert_cache_misses_total")
        if self._setup.experts == "resident" and lookups:
            raise Failure("the experts are not resident; this row needs a larger device")
        if self._setup.experts == "offloaded":
            cached = after['memory_bytes{pool="experts"}']
            if not lookups:
                raise Failure("the experts are not offloaded")
            if cached > self._quarter:
                raise Failure(f"the server holds {cached / GIB:.2f} GiB of experts, over a quarter")
            result.notes.append(f"{hits / lookups:.0%} hits in {cached / GIB:.2f} GiB")

    def _check_routing(self) -> Routing:
        model = self._setup.model
        tokens = last_tokens(self._stage.trace, self._method.lengths.decode)
        metrics = self._server().metrics()
        made = metrics["expert_predictions_total"]
        return Routing(
            lru_hits=lru_hit_percent(tokens, self._stage.files_of(model).experts),
            wanted_hits=SKEWED_HITS if model.skew else UNIFORM_HITS,
            predicted=100 * metrics["expert_correct_predictions_total"] / made if made else None,
        )

    def _idle_excess(self, server: Server) -> float:
        """After the work so far, so that graphs and libraries count."""
        if self._used_before is None:
            raise Failure("this row needs a GPU and nvidia-smi")
        deadline = time.monotonic() + IDLE_PATIENCE
        while server.held_bytes("kv", "scratch") and time.monotonic() < deadline:
            time.sleep(0.05)
        return used_gpu_bytes() - self._used_before - server.held_bytes("weights", "prefix")

    def _server(self) -> Server:
        if self._start_failure:
            raise Failure(self._start_failure)
        if self._stage.server is not None:
            return self._stage.server
        try:
            server = self._start()
            server.check_generation(prompt_tokens=16, tokens=8)
        except Failure as failure:
            self._start_failure = str(failure)
            raise
        return server

    def _start(self) -> Server:
        setup = self._setup
        folder = self._stage.folder_of(setup.model)
        flags: list[object] = ["--model", folder, "--device", self._method.device]
        if setup.tier != "auto":
            flags += ["--kernel-tier", setup.tier]
        if setup.experts == "offloaded":
            if not self._quarter:
                # Experts have the same layout on every device.
                on_cpu = ("--device", "cpu", "--kernel-tier", "auto")
                found = json.loads(self._program.run("inspect", folder, "--json", *on_cpu))
                self._quarter = found["memory"]["experts_bytes"] // 4
            flags += ["--expert-cache", self._quarter, "--trace-routing", self._stage.trace]
            if self.routing and self.routing.too_predictable:
                flags.append("--no-expert-prefetch")
        if self.wants_idle_memory and not self._ready_seconds:
            self._stage.settle()
            with suppress(Failure):
                self._used_before = used_gpu_bytes()
        server = self._stage.start_server(self._served_by, flags)
        self._ready_seconds.append(server.wait_until_ready())
        return server


def measure_setup(
    rows: list[Row],
    program: Program,
    served_by: Program,
    stage: Stage,
    method: Method,
    report: Report,
) -> Iterator[Result]:
    setup = rows[0].setup
    run = SetupRun(setup, program, served_by, stage, method)
    run.wants_idle_memory = any(row.workload == "idle-memory" for row in rows)
    quantizing = QuantizeRun(setup, served_by, stage, method.device, method.lengths.window)
    measure = quantizing.measure if setup.method else run.measure
    for row in rows:
        result = report.rows[row.name] = Result.blank(row)
        started = time.monotonic()
        try:
            if program.out_of_time:
                raise Failure("--time-limit has passed")
            measure(row.workload, result)
            if run.routing:
                report.routing[setup.model.name] = run.routing
            base = report.rows.get(row.base.name) if row.base else None
            result.judge(row, base, report.routing.get(setup.model.name))
        except Exception as error:
            cause = str(error) if isinstance(error, Failure) else repr(error)
            if result.runs:
                cause += f"; it measured {figure(statistics.median(result.runs))}"
            result.runs, result.verdict, result.notes = [], "failed", [cause]
            stage.stop_server()
        result.seconds = round(time.monotonic() - started, 2)
        yield result


def measure_rows(
    rows: list[Row],
    program: Program,
    stage: Stage,
    method: Method,
    report: Report,
    beside: Program | None = None,
) -> Iterator[Result]:
    """Yields each result once it is in the report.

    The build `beside` takes each setup first, with the same files and the same client.
    """
    others = Report({})
    for _, group in groupby(rows, lambda row: row.setup):
        its_rows = list(group)
        if beside:
            list(measure_setup(its_rows, program, beside, stage, method, others))
        for result in measure_setup(its_rows, program, program, stage, method, report):
            if beside:
                result.compare(others.rows[result.name])
            yield result
