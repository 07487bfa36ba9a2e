"""Loading, stopping and failing, as a supervisor and a load balancer see them."""

import itertools
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.openai_client import openai_client
from tests.support.paused_server import log_lines, open_sequences, paused_server, port_is_closed
from tests.support.request_kinds import BODY, KINDS, RPC, TOKENS, ask, client_of
from tests.support.server import CHAT_MODEL, TIMEOUT, Server, retry_until_conclusive, wait_until

# The client library marks the completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

NEVER = 10 * TIMEOUT


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor(len(KINDS))
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def paused(tiny_moe_model, tmp_path):
    pipes = (tmp_path / f"pipe-{number}" for number in itertools.count())
    return lambda *flags: paused_server(tiny_moe_model, next(pipes), *flags)


def start_each_kind(server, pool):
    replies = [pool.submit(ask, server, kind) for kind in KINDS]
    wait_until(lambda: open_sequences(server) == len(KINDS))
    return replies


def assert_all_fail(replies, cause):
    for reply in replies:
        assert cause in str(reply.exception(TIMEOUT))


def test_while_loading_it_is_live_but_not_ready(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with Server("a/b", env=env, ready_path="/health/live") as server, connect(server) as stub:
            for path, body in [("/health", None), ("/v1/models", None), ("/v1/completions", BODY)]:
                assert "loading" in server.refusal(path, body, status=503)["message"]
            assert server.metric("spillway_ready") == 0
            health = HealthStub(stub.channel).Check(HealthCheckRequest(), wait_for_ready=True)
            assert health.status == HealthCheckResponse.NOT_SERVING
            with fails_with("UNAVAILABLE", "loading"):
                stub.Generate(RPC)


def test_sigterm_turns_readiness_off_but_serves_what_still_comes(tiny_model):
    flags = ("--threads", 1, "--drain-delay", NEVER, "--drain-timeout", NEVER)
    with Server(tiny_model, *flags) as server, client_of(server) as old:
        health = HealthStub(old.stub.channel)
        watch = health.Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        assert old.http("before") == TOKENS and old.connection.sock is not None

        server.process.terminate()
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        assert health.Check(HealthCheckRequest()).status == HealthCheckResponse.NOT_SERVING
        assert "shutting down" in server.refusal("/health", status=503)["message"]
        assert server.request("/health/live")[0] == 200
        assert server.metric("spillway_ready") == 0

        assert old.http("after") == old.grpc("after") == TOKENS
        assert old.connection.sock is None, "the reply should have ended keep-alive"
        assert [ask(server, kind) for kind in KINDS] == [TOKENS] * len(KINDS)
        assert server.tokenize("Hi")

        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0


def test_open_requests_finish_while_new_connections_are_turned_away(paused, pool):
    with (
        paused("--drain-delay", 0, "--drain-timeout", NEVER) as server,
        socket.create_connection(("127.0.0.1", server.port), TIMEOUT) as idle,
        closing(server.connect()) as uploading,
        connect(server) as stub,
    ):
        body = json.dumps(BODY).encode()
        uploading.request("POST", "/v1/completions", body[:5], {"Content-Length": len(body)})
        watch = HealthStub(stub.channel).Watch(HealthCheckRequest())
        next(watch)
        replies = start_each_kind(server, pool)

        server.process.terminate()
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        with fails_with("UNAVAILABLE", "shutting down"):
            next(watch)
        assert idle.recv(1) == b""
        assert port_is_closed(server.grpc_port)
        with fails_with("UNAVAILABLE"):
            HealthStub(stub.channel).Check(HealthCheckRequest())
        with server.open("/v1/completions", BODY) as late:
            assert (late.status, late.headers["Retry-After"]) == (503, "1")
        assert [server.request(path)[0] for path in ("/health/live", "/metrics")] == [200, 200]

        server.resume()
        assert [reply.result(TIMEOUT) for reply in replies] == [TOKENS] * len(KINDS)
        uploading.send(body[5:])
        assert json.load(uploading.getresponse())["usage"]["completion_tokens"] == TOKENS
        assert server.process.wait(TIMEOUT) == 0
        (draining,), (drained,) = log_lines(server, "draining"), log_lines(server, "drained")
        assert (draining["open_requests"], drained["level"]) == (len(KINDS) + 1, "info")


def test_the_deadline_fails_what_is_left(paused, pool):
    with paused("--drain-timeout", 0.2) as server:
        replies = start_each_kind(server, pool)
        server.process.terminate()
        assert_all_fail(replies, "shutting down")
        server.resume()
        assert server.process.wait(TIMEOUT) == 0
        assert log_lines(server, "drained")[0]["open_requests"] == len(KINDS)
        assert [line["code"] for line in log_lines(server, "request")] == ["UNAVAILABLE"] * 4


def test_shutdown_tells_every_client_and_exits_cleanly(tiny_moe_model, tmp_path):
    with (
        paused_server(tiny_moe_model, tmp_path / "pipe", "--drain-timeout", 0) as server,
        connect(server) as stub,
        openai_client(server) as client,
        socket.create_connection(("127.0.0.1", server.port)),  # an idle one must not hold it up
    ):
        watch = HealthStub(stub.channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        call = stub.Generate.future(pb.GenerateRequest(prompt="Hi", stopping={"ignore_eos": True}))
        stream = client.completions.create(
            model="", prompt="Hi", max_tokens=32000, stream=True, extra_body={"ignore_eos": True}
        )
        wait_until(lambda: open_sequences(server) == 2)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        with fails_with("UNAVAILABLE", "shutting down"):
            call.result()
        server.resume()
        assert server.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_waits_neither_for_requests_nor_for_the_engine(paused, pool, second):
    with paused("--drain-timeout", NEVER, "--step-timeout", NEVER) as server:
        replies = start_each_kind(server, pool)
        server.process.terminate()
        wait_until(lambda: log_lines(server, "draining"))
        server.process.send_signal(second)
        assert_all_fail(replies, "shutting down")
        assert server.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("draining", [False, True])
def test_a_stuck_step_fails_the_requests_and_the_server(paused, pool, draining):
    def attempt(margin):
        with paused("--step-timeout", 2 * margin, "--drain-timeout", NEVER) as server:
            replies = [pool.submit(ask, server, kind) for kind in KINDS]
            wait_until(lambda: log_lines(server, "failure") or open_sequences(server) == len(KINDS))
            if draining:
                server.process.terminate()
                wait_until(lambda: log_lines(server, "failure") or log_lines(server, "draining"))
            if log_lines(server, "failure"):
                return False
            assert_all_fail(replies, "a step is stuck")
            if not draining:
                assert "--step-timeout" in server.refusal("/health", status=503)["message"]
                server.process.terminate()  # or it would wait for a last scrape
            assert server.process.wait(TIMEOUT) == 1
            (failure,) = log_lines(server, "failure")
            assert failure["level"] == "error" and "a step is stuck" in failure["message"]
        return True

    retry_until_conclusive(attempt)


def test_a_step_that_is_only_slow_goes_on():
    # One thread and no vector instructions need seconds for this step.
    slow = ("--device", "cpu", "--threads", 1, "--kernel-tier", "portable", "--step-timeout", 1)
    with Server(CHAT_MODEL, *slow) as server:
        assert server.complete(prompt=list(range(400)), max_tokens=1)["finish_reason"]
        assert server.request("/health")[0] == 200
