"""Makes a job's request over gRPC: Spillway's own service, or KServe's."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import grpc

from scripts.soak.job import ERROR_IN_STREAM, Behaviour, Fault, Job, Kind, Observed
from scripts.soak.reflection import describe_service, open_channel, start_call
from scripts.soak.workload import KSERVE

CODES = {
    "INVALID_ARGUMENT": "INVALID_ARGUMENT",
    "RESOURCE_EXHAUSTED": "RESOURCE_EXHAUSTED",
    # The log's name for a reader that stalled.
    "CANCELLED": "DEADLINE_EXCEEDED",
}
# Left alone, gRPC widens its window and buffers megabytes for a reader that has stopped.
SMALL_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1))


def generation_fields(job: Job) -> dict[str, Any]:
    bias = dict.fromkeys(job.own_tokens, 100)
    fields: dict[str, Any] = {
        "n": job.n,
        "sampling": {"temperature": job.temperature, "logit_bias": bias},
        "stopping": {"max_tokens": job.max_tokens, "ignore_eos": job.kind is Kind.TEXT},
        "output": {"logprobs": job.alternatives or None},
    }
    if job.route == "Generate":
        return fields | {"prompt": job.prompt}
    if job.kind is Kind.SCHEMA:
        fields["response_format"] = {"json_schema": json.dumps(job.schema)}
    if job.kind is Kind.TOOL:
        fields["tools"] = [{"name": "note", "parameters_json": json.dumps(job.schema)}]
        fields["tool_choice"] = {"mode": "MODE_REQUIRED", "parallel": False}
    return fields | {"messages": [{"role": "user", "content": job.prompt}]}


def take_generation(reply: Any, observed: Observed) -> None:
    observed.reply_ids.add(reply.id)
    for piece in reply.choices:
        choice = observed.choices[piece.index]
        choice.tokens += piece.token_ids
        choice.text += piece.text
        choice.arguments += "".join(call.arguments_json for call in piece.tool_calls)
        choice.endings += piece.finish_reason != 0
    usage = reply.usage
    observed.set_usage(usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens)


def kserve_fields(job: Job) -> dict[str, Any]:
    settings = {"temperature": job.temperature, "max_tokens": job.max_tokens, "ignore_eos": True}
    settings["logprobs"] = job.alternatives
    texts = {"text_input": job.prompt, "sampling_parameters": json.dumps(settings)}
    flags = {"stream": job.stream, "return_logprobs": job.alternatives > 0}
    for output in ("finish_reason", "num_input_tokens", "num_output_tokens"):
        flags[f"return_{output}"] = True
    inputs = [
        {"name": name, "datatype": "BYTES", "contents": {"bytes_contents": [text.encode()]}}
        for name, text in texts.items()
    ] + [
        {"name": name, "datatype": "BOOL", "contents": {"bool_contents": [flag]}}
        for name, flag in flags.items()
    ]
    return {"id": job.id, "inputs": [tensor | {"shape": [1]} for tensor in inputs]}


def take_kserve(reply: Any, observed: Observed) -> None:
    response = reply.infer_response
    observed.reply_ids.add(response.id)
    if reply.error_message:
        observed.code, observed.error = ERROR_IN_STREAM, reply.error_message
        return
    names = (output.name for output in response.outputs)
    raw = dict(zip(names, response.raw_output_contents, strict=True))
    observed.choices[0].endings += not raw["finish_reason"].endswith(b"None")
    observed.usage["prompt"] = int.from_bytes(raw["num_input_tokens"], "little")
    observed.usage["completion"] += int.from_bytes(raw["num_output_tokens"], "little")


class GrpcClient:
    def __init__(self, address: str) -> None:
        self._address = address
        self._channel = open_channel(address)
        self._methods = {}
        for service in ("spillway.v1.Inference", "inference.GRPCInferenceService"):
            self._methods.update(describe_service(self._channel, service).methods_by_name)

    def close(self) -> None:
        self._channel.close()

    def call(self, job: Job, observed: Observed, on_stream_start: Callable[[], None]) -> None:
        """`on_stream_start` is called once a stream has begun."""
        kserve = job.route == KSERVE
        method = self._methods[job.route + ("Stream" if job.stream and not kserve else "")]
        fields = kserve_fields(job) if kserve else generation_fields(job)
        with ExitStack() as stack:
            channel = self._channel
            if job.behaviour in (Behaviour.PAUSES, Behaviour.STALLS):
                channel = stack.enter_context(open_channel(self._address, *SMALL_WINDOW))
            call = start_call(channel, method, fields, job.id)
            stack.callback(call.cancel)
            if job.behaviour is Behaviour.LEAVES_WAITING:
                time.sleep(job.delay)
                return
            try:
                for number, reply in enumerate(call):
                    (take_kserve if kserve else take_generation)(reply, observed)
                    if job.behaviour is Behaviour.LEAVES_READING:
                        time.sleep(job.delay)
                        return
                    if number == 0 and observed.code is None:
                        on_stream_start()
                observed.code = observed.code or "OK"
            except grpc.RpcError as error:
                if error.code().name not in CODES:
                    raise Fault(f"{error.code().name}: {error.details()}") from None
                observed.code, observed.error = CODES[error.code().name], error.details()
