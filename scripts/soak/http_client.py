"""Makes a job's request over HTTP."""

import http.client
import json
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from scripts.soak.job import ERROR_IN_STREAM, TIMEOUT, Behaviour, Fault, Job, Kind, Observed
from scripts.soak.workload import CHAT, RESPONSES

CODES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}
Json = dict[str, Any]


def body_of(job: Job) -> Json:
    body: Json = {"stream": job.stream, "temperature": job.temperature}
    body["ignore_eos"] = job.kind is Kind.TEXT
    tool = {"name": "note", "parameters": job.schema, "strict": True}
    schema = {"name": "note", "schema": job.schema, "strict": True}
    if job.kind is Kind.TOOL:
        stated = tool if job.route == RESPONSES else {"function": tool}
        body |= {"tools": [{"type": "function", **stated}], "tool_choice": "required"}
        body["parallel_tool_calls"] = False
    if job.route == RESPONSES:
        if job.kind is Kind.SCHEMA:
            body["text"] = {"format": {"type": "json_schema", **schema}}
        return body | {"input": job.prompt, "max_output_tokens": job.max_tokens}

    body |= {"n": job.n, "max_tokens": job.max_tokens, "return_tokens_as_token_ids": True}
    body["logit_bias"] = dict.fromkeys(job.own_tokens, 100)
    if job.stream:
        body["stream_options"] = {"include_usage": True}
    if job.route != CHAT:
        return body | {"prompt": job.prompt, "logprobs": job.alternatives}
    if job.kind is Kind.SCHEMA:
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    body["messages"] = [{"role": "user", "content": job.prompt}]
    return body | {"logprobs": True, "top_logprobs": job.alternatives}


def take_completion(reply: Json, observed: Observed) -> None:
    """Takes a whole reply or a chunk, with or without chat."""
    observed.reply_ids.add(reply["id"])
    for piece in reply["choices"]:
        choice = observed.choices[piece["index"]]
        scores = piece.get("logprobs") or {}
        names = scores.get("tokens") or [entry["token"] for entry in scores.get("content") or []]
        choice.tokens += [int(name.removeprefix("token_id:")) for name in names]
        message = piece.get("message") or piece.get("delta") or {}
        choice.text += piece.get("text") or message.get("content") or ""
        for call in message.get("tool_calls") or []:
            choice.arguments += call["function"].get("arguments") or ""
        choice.endings += piece["finish_reason"] is not None
    if usage := reply.get("usage"):
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        observed.set_usage(usage["prompt_tokens"], usage["completion_tokens"], cached)


def take_response(reply: Json, observed: Observed) -> None:
    """Takes a whole response or an event."""
    response = reply.get("response", reply)
    if response.get("object") != "response":
        return
    observed.reply_ids.add(response["id"])
    if response["status"] not in ("completed", "incomplete"):
        return
    choice = observed.choices[0]
    choice.endings += 1
    for item in response["output"]:
        choice.arguments += item.get("arguments", "")
        choice.text += "".join(part["text"] for part in item.get("content") or [])
    usage = response["usage"]
    cached = usage["input_tokens_details"]["cached_tokens"]
    observed.set_usage(usage["input_tokens"], usage["output_tokens"], cached)


def events_of(response: http.client.HTTPResponse, needs_done: bool) -> Iterator[Json]:
    done = False
    for line in response:
        if not line.startswith(b"data: "):
            continue
        if done:
            raise Fault("an event came after [DONE]")
        done = line == b"data: [DONE]\n"
        if not done:
            yield json.loads(line.removeprefix(b"data: "))
    if needs_done and not done:
        raise Fault("the stream ended without [DONE]")


class HttpClient:
    def __init__(self, port: int) -> None:
        self._port = port

    def _connect(self, job: Job) -> http.client.HTTPConnection:
        link = http.client.HTTPConnection("127.0.0.1", self._port)
        link.sock = socket.socket()
        link.sock.settimeout(TIMEOUT)
        if job.behaviour in (Behaviour.PAUSES, Behaviour.STALLS):
            link.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        link.sock.connect(("127.0.0.1", self._port))
        return link

    def call(self, job: Job, observed: Observed, on_stream_start: Callable[[], None]) -> None:
        """`on_stream_start` is called once a stream has begun."""
        data = json.dumps(body_of(job)).encode()
        headers = {"X-Request-Id": job.id, "Content-Length": str(len(data))}
        with closing(self._connect(job)) as link:
            cut = job.behaviour is Behaviour.LEAVES_SENDING
            link.request("POST", job.route, data[: len(data) // 2] if cut else data, headers)
            if cut or job.behaviour is Behaviour.LEAVES_WAITING:
                time.sleep(job.delay)
                return
            with link.getresponse() as response:
                self._read(job, response, observed, on_stream_start)

    def _read(
        self,
        job: Job,
        response: http.client.HTTPResponse,
        observed: Observed,
        on_stream_start: Callable[[], None],
    ) -> None:
        if response.headers["X-Request-Id"] != job.id:
            raise Fault(f"the reply is to {response.headers['X-Request-Id']}")
        if response.status != 200:
            message = json.load(response)["error"]["message"]
            if response.status not in CODES:
                raise Fault(f"HTTP {response.status}: {message}")
            observed.code, observed.error = CODES[response.status], message
            return
        take = take_response if job.route == RESPONSES else take_completion
        if not job.stream:
            take(json.load(response), observed)
            observed.code = "OK"
            return
        on_stream_start()
        code = "OK"
        for event in events_of(response, needs_done=job.route != RESPONSES):
            if error := event.get("error") or event.get("response", {}).get("error"):
                code, observed.error = ERROR_IN_STREAM, error["message"]
                continue
            take(event, observed)
            if job.behaviour is Behaviour.LEAVES_READING:
                time.sleep(job.delay)
                return
        observed.code = code
