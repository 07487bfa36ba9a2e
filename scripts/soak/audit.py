"""Reconciles three accounts of the same requests: the clients', the log's and the counters'."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from scripts.soak.job import ERROR_IN_STREAM, GRPC_ROUTES, HTTP_ROUTES, Conduct, Demand, Job, Seen
from scripts.soak.server import Footprint

Records = list[tuple[Job, Seen]]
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
    if job.demand is Demand.INVALID:
        return {"INVALID_ARGUMENT"}
    return {"RESOURCE_EXHAUSTED"} | {
        Conduct.READS: {"OK"},
        Conduct.PAUSES: {"OK", "DEADLINE_EXCEEDED"},
        Conduct.STALLS: {"DEADLINE_EXCEEDED"},
    }.get(job.conduct, {"OK", "CANCELLED"})


def parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


def reply_faults(job: Job, seen: Seen) -> Iterator[str]:
    """For a reply that ended well."""
    endings = {index: choice.endings for index, choice in seen.choices.items()}
    if endings != dict.fromkeys(range(job.n), 1):
        yield f"its {job.n} choices ended this often: {endings}"
    if len(seen.reply_ids) != 1:
        yield f"it has {len(seen.reply_ids)} reply ids"
    if job.demand is Demand.TEXT and seen.usage["completion"] != job.n * job.max_tokens:
        yield f"its usage is {seen.usage['completion']} tokens, not {job.n * job.max_tokens}"
    for choice in seen.choices.values():
        if job.own_tokens and len(choice.tokens) != job.max_tokens:
            yield f"{len(choice.tokens)} tokens came, not {job.max_tokens}"
        if job.own_tokens and not set(choice.tokens) <= set(job.own_tokens):
            yield "it has another request's tokens"
        answer = choice.arguments if job.demand is Demand.TOOL else choice.text
        if job.word and parsed(answer) != {"word": job.word}:
            yield f"its answer does not fit its schema: {answer[:80]!r}"


def may_be_unheard(job: Job) -> bool:
    """A gRPC call can be cancelled before it has left its client."""
    return job.protocol == "grpc" and job.conduct is Conduct.LEAVES_WAITING


def request_faults(job: Job, seen: Seen, lines: list[Line]) -> Iterator[str]:
    if seen.fault:
        yield seen.fault
    elif seen.code == "OK":
        yield from reply_faults(job, seen)
    if len(lines) != 1 and (lines or not may_be_unheard(job)):
        yield f"the log has {len(lines)} lines for it"
    for line in lines:
        agreeing = [None, line["code"]]
        if line["code"] not in ("OK", "CANCELLED"):
            agreeing.append(ERROR_IN_STREAM)
        if line["code"] not in allowed_codes(job) or seen.code not in agreeing:
            yield f"the log says {line['code']}, and its client {seen.code} {seen.error}"
        logged = line.get("prompt_tokens"), line.get("completion_tokens")
        if seen.code == "OK" and logged != (seen.usage["prompt"], seen.usage["completion"]):
            yield f"the log counts {logged} tokens, and its client {dict(seen.usage)}"


def ledger_faults(records: Records, log: list[Line]) -> Iterator[str]:
    lines = defaultdict(list)
    for line in log:
        lines[line["request_id"]].append(line)
    for job, seen in records:
        for fault in request_faults(job, seen, lines.pop(job.id, [])):
            yield f"{job.id} ({job.route}, {job.demand}, {job.conduct}): {fault}"
    yield from (f"{request_id} is in the log, but was never sent" for request_id in lines)
    replies = Counter(reply_id for _, seen in records for reply_id in seen.reply_ids)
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
            exact = line["code"] == "OK" and job.demand is Demand.TEXT
            most += line["completion_tokens"] if exact else job.n * job.max_tokens
    if not least <= (generated := metrics["generated_tokens_total"]) <= most:
        yield f"{generated:.0f} tokens were generated, not {least} to {most}"


def coverage_faults(records: Records, log: list[Line]) -> Iterator[str]:
    """A run that never reached some state proves nothing about it."""
    completed = [job for job, seen in records if seen.code == "OK"]
    reached = {job.route for job in completed} | {job.demand for job in completed}
    for kind in (*HTTP_ROUTES, *GRPC_ROUTES, Demand.SCHEMA, Demand.TOOL):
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
