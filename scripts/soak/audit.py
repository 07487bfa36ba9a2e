"""Checks that the clients, the server's log and its counters agree about every request.

Each request has exactly one line in the log, with the outcome and the token counts that its client
observed. Each choice ends once, and no two requests share a reply id. A plain completion may draw
only its own tokens, so tokens that are lost or sent to the wrong client show.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from scripts.soak.job import (
    ERROR_IN_STREAM,
    GRPC_ROUTES,
    HTTP_ROUTES,
    Behaviour,
    Job,
    Kind,
    Observed,
)
from scripts.soak.server import Footprint

Records = list[tuple[Job, Observed]]
Line = dict[str, Any]

OUTCOME_OF_CODE = {
    "OK": "completed",
    "CANCELLED": "cancelled",
    "DEADLINE_EXCEEDED": "stalled",
    "INVALID_ARGUMENT": "invalid",
    "RESOURCE_EXHAUSTED": "overloaded",
}
# gRPC starts and ends helper threads by itself.
SPARE_THREADS = 8


def allowed_codes(job: Job) -> set[str]:
    if job.kind is Kind.INVALID:
        return {"INVALID_ARGUMENT"}
    return {"RESOURCE_EXHAUSTED"} | {
        Behaviour.READS: {"OK"},
        Behaviour.PAUSES: {"OK", "DEADLINE_EXCEEDED"},
        Behaviour.STALLS: {"DEADLINE_EXCEEDED"},
    }.get(job.behaviour, {"OK", "CANCELLED"})


def parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


def reply_faults(job: Job, observed: Observed) -> Iterator[str]:
    """Checks a reply that ended with OK."""
    endings = {index: choice.endings for index, choice in observed.choices.items()}
    if endings != dict.fromkeys(range(job.n), 1):
        yield f"its {job.n} choices ended this often: {endings}"
    if len(observed.reply_ids) != 1:
        yield f"it has {len(observed.reply_ids)} reply ids"
    if job.kind is Kind.TEXT and observed.usage["completion"] != job.n * job.max_tokens:
        yield f"its usage is {observed.usage['completion']} tokens, not {job.n * job.max_tokens}"
    for choice in observed.choices.values():
        if job.own_tokens and len(choice.tokens) != job.max_tokens:
            yield f"{len(choice.tokens)} tokens came, not {job.max_tokens}"
        if job.own_tokens and not set(choice.tokens) <= set(job.own_tokens):
            yield "it has another request's tokens"
        answer = choice.arguments if job.kind is Kind.TOOL else choice.text
        if job.word and parsed(answer) != {"word": job.word}:
            yield f"its answer does not fit its schema: {answer[:80]!r}"


def may_be_unlogged(job: Job) -> bool:
    """A gRPC call can be cancelled before it has left its client."""
    return job.protocol == "grpc" and job.behaviour is Behaviour.LEAVES_WAITING


def request_faults(job: Job, observed: Observed, lines: list[Line]) -> Iterator[str]:
    if observed.fault:
        yield observed.fault
    elif observed.code == "OK":
        yield from reply_faults(job, observed)
    if len(lines) != 1 and (lines or not may_be_unlogged(job)):
        yield f"the log has {len(lines)} lines for it"
    for line in lines:
        agreeing = [None, line["code"]]
        if line["code"] not in ("OK", "CANCELLED"):
            agreeing.append(ERROR_IN_STREAM)
        if line["code"] not in allowed_codes(job) or observed.code not in agreeing:
            yield f"the log says {line['code']}, and its client {observed.code} {observed.error}"
        logged = line.get("prompt_tokens"), line.get("completion_tokens")
        if observed.code == "OK" and logged != (
            observed.usage["prompt"],
            observed.usage["completion"],
        ):
            yield f"the log counts {logged} tokens, and its client {dict(observed.usage)}"


def log_faults(records: Records, log: list[Line]) -> Iterator[str]:
    lines = defaultdict(list)
    for line in log:
        lines[line["request_id"]].append(line)
    for job, observed in records:
        for fault in request_faults(job, observed, lines.pop(job.id, [])):
            yield f"{job.id} ({job.route}, {job.kind}, {job.behaviour}): {fault}"
    yield from (f"{request_id} is in the log, but was never sent" for request_id in lines)
    replies = Counter(reply_id for _, observed in records for reply_id in observed.reply_ids)
    yield from (
        f"{count} requests got reply {name}" for name, count in replies.items() if count > 1
    )


def counter_faults(records: Records, log: list[Line], metrics: dict[str, float]) -> Iterator[str]:
    jobs = {job.id: job for job, _ in records}
    logged = Counter(OUTCOME_OF_CODE.get(line["code"], "failed") for line in log)
    # A generation's line has its tokens. Without them, the client left before one was started.
    logged["cancelled"] = sum(
        line["code"] == "CANCELLED" and "completion_tokens" in line for line in log
    )
    names = [*OUTCOME_OF_CODE.values(), "unavailable", "failed"]
    counted = Counter({name: int(metrics[f'requests_total{{outcome="{name}"}}']) for name in names})
    # A reply that was finished, but found its client gone, is completed to the counter.
    undelivered = max(0, counted["completed"] - logged["completed"])
    logged.update(completed=undelivered, cancelled=-undelivered)
    if logged != counted:
        yield f"spillway_requests_total has {dict(+counted)}, and the log {dict(+logged)}"

    least = most = 0
    for line in log:
        least += line.get("completion_tokens", 0)
        if (job := jobs.get(line["request_id"])) and "completion_tokens" in line:
            exact = line["code"] == "OK" and job.kind is Kind.TEXT
            most += line["completion_tokens"] if exact else job.n * job.max_tokens
    if not least <= (generated := metrics["generated_tokens_total"]) <= most:
        yield f"{generated:.0f} tokens were generated, not {least} to {most}"


def coverage_faults(records: Records, log: list[Line]) -> Iterator[str]:
    """A run that never reached some state proves nothing about it."""
    completed = [job for job, observed in records if observed.code == "OK"]
    reached = {job.route for job in completed} | {job.kind for job in completed}
    for kind in (*HTTP_ROUTES, *GRPC_ROUTES, Kind.SCHEMA, Kind.TOOL):
        if kind not in reached:
            yield f"no {kind} request was completed"
    ended = {(line["protocol"], line["code"]) for line in log}
    for protocol in ("http", "grpc"):
        for code in ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"):
            if (protocol, code) not in ended:
                yield f"no {protocol} request was {OUTCOME_OF_CODE[code]}"


def growth_faults(early: Footprint, late: Footprint, allowed_bytes: float) -> Iterator[str]:
    if late.memory - early.memory > allowed_bytes:
        yield f"memory grew by {(late.memory - early.memory) / 2**20:.1f} MiB"
    if late.descriptors > early.descriptors:
        yield f"open descriptors rose from {early.descriptors} to {late.descriptors}"
    if late.threads > early.threads + SPARE_THREADS:
        yield f"threads rose from {early.threads} to {late.threads}"
