"""Request ids, and what JSON logs do and do not hold."""

import json
import re
import signal
import socket
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.paused_server import log_lines
from tests.support.request_kinds import BODY, KINDS, RPC, TOKENS, ask
from tests.support.server import COMMAND, TIMEOUT, Server, free_ports, wait_until

SECRET = "swordfish"
JSON_LOG = ("--threads", "1", "--log-format", "json")


@pytest.fixture(scope="module")
def server(tiny_model):
    with Server(tiny_model, *JSON_LOG) as server:
        yield server


def line_of(server, request_id):
    def matches():
        return [line for line in log_lines(server, "request") if line["request_id"] == request_id]

    wait_until(matches)
    (line,) = matches()
    return line


def returned_id(server, path, given=None):
    with closing(server.connect()) as connection:
        connection.request("GET", path, headers={} if given is None else {"X-Request-Id": given})
        return connection.getresponse().headers["X-Request-Id"]


@pytest.mark.parametrize(
    ("kind", "route"),
    list(zip(KINDS, ["/v1/completions"] * 2 + ["Generate", "GenerateStream"], strict=True)),
)
def test_a_finished_request_has_one_line(server, kind, route):
    ask(server, kind)
    line = line_of(server, kind)
    assert 0 < line.pop("first_token_ms") <= line.pop("duration_ms")
    age = datetime.now(UTC) - datetime.fromisoformat(line.pop("time"))
    assert 0 <= age.total_seconds() < TIMEOUT
    assert line == ({"http_status": 200} if "http" in kind else {}) | {
        "level": "info",
        "event": "request",
        "message": "a request ended",
        "request_id": kind,
        "protocol": kind.removesuffix("_stream"),
        "route": route,
        "code": "OK",
        "prompt_tokens": 2,
        "cached_tokens": 0,
        "completion_tokens": TOKENS,
    }


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("007", "007"),
        ('{"a": "\\n%s{}"}', '{"a": "\\n%s{}"}'),
        ("x" * 5000, "x" * 128),
        (b"caf\xe9\t\xff!", "caf???!"),
    ],
    ids=["digits", "json", "long", "bytes"],
)
def test_an_id_is_kept_as_short_text(server, given, kept):
    assert returned_id(server, "/v1/models", given) == kept
    assert line_of(server, kept)["route"] == "/v1/models"


def test_an_id_is_made_up_where_none_is_given(server, tiny_server):
    with connect(server) as stub:
        calls = [
            stub.Generate.with_call(RPC)[1],
            stub.GetModel.with_call(pb.GetModelRequest())[1],
            stub.GetModel.with_call(pb.GetModelRequest(), metadata=[("x-request-id", "y" * 999)])[
                1
            ],
        ]
    *ids, cut = [dict(call.initial_metadata())["x-request-id"] for call in calls]
    assert cut == "y" * 128
    ids += [returned_id(server, "/v1/models"), returned_id(server, "/nowhere", "")]
    routes = [line_of(server, made).get("route") for made in ids]
    assert routes == ["Generate", "GetModel", "/v1/models", None]
    assert re.fullmatch("[0-9a-f]{32}", returned_id(tiny_server, "/v1/models"))


def test_a_client_that_leaves_is_logged_as_cancelled(server):
    endless = {"max_tokens": 30000, "ignore_eos": True}
    with server.open("/v1/completions", BODY | endless | {"stream": True}) as response:
        request_id = response.headers["X-Request-Id"]
    assert line_of(server, request_id)["code"] == "CANCELLED"
    with connect(server) as stub:
        request = pb.GenerateRequest(prompt="Hi", stopping=endless)
        call = stub.GenerateStream(request, metadata=[("x-request-id", "leaver")])
        next(call)
        call.cancel()
    assert line_of(server, "leaver")["code"] == "CANCELLED"


def test_nothing_that_a_client_wrote_is_logged_nor_any_key(tiny_model, tmp_path):
    (tmp_path / "template").write_text("{{ raise_exception(messages[0].content) }}")
    key = f"key-{SECRET}"
    flags = (*JSON_LOG, "--api-key", key, "--chat-template", tmp_path / "template")
    env = {"SPILLWAY_APIKEY": key, "HF_TOKEN": key}
    with Server(tiny_model, *flags, key=key, env=env) as server, connect(server) as stub:
        server.complete(prompt=SECRET, echo=True, model=SECRET, stop=SECRET)
        chat = {"messages": [{"role": "user", "content": SECRET}]}
        assert SECRET in server.refusal("/v1/chat/completions", chat)["message"]
        server.refusal("/v1/completions", f'{{"prompt": {SECRET}'.encode())
        server.refusal(f"/{SECRET}?{SECRET}", status=404)
        server.call(f"/v1/models/{SECRET}")
        server.metrics()
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(f"{SECRET}\r\n\r\n".encode())
            assert raw.recv(100).startswith(b"HTTP/1.1 400")
        server.key = SECRET
        server.refusal("/tokenize", {"prompt": SECRET}, status=401)
        with fails_with("UNAUTHENTICATED"):
            stub.Generate(RPC, metadata=[("authorization", f"Bearer {SECRET}")])
        garbled = pb.GenerateRequest(prompt=f"{SECRET}~").SerializeToString().replace(b"~", b"\xff")
        with fails_with("INVALID_ARGUMENT", "UTF-8"):
            generate = stub.channel.unary_unary("/spillway.v1.Inference/Generate")
            generate(garbled, metadata=[("authorization", f"Bearer {key}")])

        wait_until(lambda: len(log_lines(server, "request")) >= 9)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(TIMEOUT) == 0
        assert SECRET not in server.log()
        outcomes = [
            (line["code"], line.get("http_status")) for line in log_lines(server, "request")
        ]
        assert sorted(outcomes, key=str) == [
            *[("INVALID_ARGUMENT", 400)] * 3,
            ("INVALID_ARGUMENT", None),
            ("NOT_FOUND", 404),
            *[("OK", 200)] * 2,
            ("UNAUTHENTICATED", 401),
            ("UNAUTHENTICATED", None),
        ]
        assert log_lines(server, "ready")[0]["http"] == f"127.0.0.1:{server.port}"
        assert "SPILLWAY_API_KEY" in log_lines(server, "warning")[0]["message"]


@pytest.mark.parametrize("fault", ["--max-batch=0", "--unknown", "--model=/no/such/\udcff"])
@pytest.mark.parametrize("by_variable", [False, True])
def test_a_refusal_to_start_is_json_too(fault, by_variable):
    env = {"SPILLWAY_LOG_FORMAT": "json" if by_variable else "text"}
    flags = ("--http-port=0", "--grpc-port=0", fault, *([] if by_variable else JSON_LOG))
    done = subprocess.run([*COMMAND, "serve", *flags], env=env, capture_output=True)
    assert done.returncode > 0
    assert json.loads(done.stderr)["level"] == "error"


def test_a_log_that_nobody_reads_holds_up_no_request(tiny_model):
    requests = 5000
    port, grpc_port = free_ports(2)
    flags = (f"--model={tiny_model}", f"--http-port={port}", f"--grpc-port={grpc_port}", *JSON_LOG)
    with subprocess.Popen([*COMMAND, "serve", *flags], stderr=subprocess.PIPE) as process:
        try:
            next(line for line in process.stderr if json.loads(line)["event"] == "ready")
            with socket.create_connection(("127.0.0.1", port), TIMEOUT) as raw:
                for _ in range(requests):
                    raw.sendall(b"GET /v1/models HTTP/1.1\r\n\r\n")
                    assert raw.recv(4096).startswith(b"HTTP/1.1 200")
            process.terminate()
            lines = [json.loads(line) for line in process.stderr]
        finally:
            process.kill()
    dropped = sum(line["lines"] for line in lines if line["event"] == "lines_dropped")
    assert dropped > 0
    assert dropped + sum(line["event"] == "request" for line in lines) == requests
