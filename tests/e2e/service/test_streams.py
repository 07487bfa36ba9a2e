"""Clients that leave, stall or crowd in, on both protocols."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from string import ascii_letters

import pytest

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.server import Server, events, retry_until_conclusive, wait_until

GENERATED = "spillway_generated_tokens_total"
STALLED = 'spillway_requests_total{outcome="stalled"}'
LONG = 32000
ENDLESS = {"prompt": "Hi", "max_tokens": LONG, "ignore_eos": True}
ENDLESS_RPC = pb.GenerateRequest(
    prompt="Hi", stopping={"max_tokens": LONG, "ignore_eos": True}, output={"logprobs": 20}
)


@pytest.fixture(scope="module")
def one_slot_server(tiny_model):
    """Runs one sequence, queues two, and cancels a reader that stalls for 2 s."""
    flags = ("--threads", 1, "--max-batch", 1, "--max-queue", 2, "--stall-timeout", 2)
    with Server(tiny_model, *flags) as server:
        yield server


@contextmanager
def cancelled_before(server, counter, total):
    """The block must cancel one request, before `counter` has risen by `total`.

    It yields a function that waits for the counter to start rising.
    """
    start, cancelled = server.metric(counter), server.outcomes("cancelled")
    yield lambda: wait_until(lambda: server.metric(counter) > start)
    wait_until(lambda: server.outcomes("cancelled") == cancelled + 1)
    server.wait_for_load(running=0, waiting=0)
    assert server.metric(counter) - start < total


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_an_http_client_leaves(tiny_server, stream):
    with (
        cancelled_before(tiny_server, GENERATED, LONG) as wait_for_work,
        tiny_server.sending("/v1/completions", ENDLESS | {"stream": stream}),
    ):
        wait_for_work()


def test_work_stops_when_a_client_leaves_after_pipelining_many_requests(tiny_server):
    with (
        cancelled_before(tiny_server, GENERATED, 8 * LONG) as wait_for_work,
        tiny_server.sending("/v1/completions", ENDLESS | {"n": 8}) as connection,
    ):
        wait_for_work()
        connection.sock.sendall(b"GET /health HTTP/1.1\r\n\r\n" * 3500)


def test_work_stops_when_a_client_leaves_during_prefill(tiny_server):
    # So many prompts that even a GPU is still reading them.
    body = {"prompt": [[token] * LONG for token in range(32)], "stream": True}
    with (
        cancelled_before(tiny_server, "spillway_prompt_tokens_total", 32 * LONG) as wait_for_work,
        tiny_server.sending("/v1/completions", body),
    ):
        wait_for_work()


@contextmanager
def long_prefill(protocol, server, prompts):
    """The client leaves when the block ends."""
    if protocol == "http":
        with server.sending("/v1/completions", {"prompt": prompts}):
            yield
    else:
        batch = {"prompts": [{"tokens": {"ids": prompt}} for prompt in prompts]}
        with connect(server) as stub:
            call = stub.Generate.future(pb.GenerateRequest(batch=batch))
            yield
            call.cancel()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_leaving_during_prefill_stops_the_work_and_frees_the_cache(tiny_server, protocol):
    server = tiny_server
    # So many prompts that even a GPU is still reading them.
    prompts = [[token] * LONG for token in range(32, 48)]
    cancelled, before = server.outcomes("cancelled"), server.metrics()
    with long_prefill(protocol, server, prompts):
        wait_until(lambda: server.metric("spillway_kv_usage_ratio") > 0)
    wait_until(lambda: server.outcomes("cancelled") == cancelled + 1)
    steps = server.metric("spillway_steps_total")
    server.wait_for_load(running=0, waiting=0)
    wait_until(lambda: server.metric("spillway_kv_usage_ratio") == 0)
    after = server.metrics()
    # One step may be running, and the next submitted.
    assert after["spillway_steps_total"] <= steps + 2
    read = "spillway_prompt_tokens_total"
    assert after[read] - before[read] < sum(map(len, prompts)) / 2


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_a_grpc_call_is_cancelled(tiny_server, stream):
    with connect(tiny_server) as stub, cancelled_before(tiny_server, GENERATED, LONG) as wait:
        call = (stub.GenerateStream if stream else stub.Generate.future)(ENDLESS_RPC)
        wait()
        call.cancel()


def test_work_stops_at_a_grpc_deadline(tiny_server):
    def attempt(margin):
        start, cancelled = tiny_server.metric(GENERATED), tiny_server.outcomes("cancelled")
        with connect(tiny_server) as stub, fails_with("DEADLINE_EXCEEDED"):
            stub.Generate(ENDLESS_RPC, timeout=0.25 * margin)
        if tiny_server.metric(GENERATED) == start:
            return False  # the deadline came before the work did
        wait_until(lambda: tiny_server.outcomes("cancelled") > cancelled)
        tiny_server.wait_for_load(running=0, waiting=0)
        assert tiny_server.metric(GENERATED) - start < LONG
        return True

    retry_until_conclusive(attempt)


def test_a_full_queue_refuses_at_once_and_then_recovers(one_slot_server):
    server = one_slot_server
    with ExitStack() as held, connect(server) as stub:
        for _ in range(3):
            held.enter_context(server.sending("/v1/completions", ENDLESS))
        server.wait_for_load(running=1, waiting=2)
        with server.open("/v1/completions", ENDLESS | {"stream": True}) as response:
            assert (response.status, response.getheader("Retry-After")) == (429, "1")
        with fails_with("RESOURCE_EXHAUSTED"):
            stub.Generate(ENDLESS_RPC)
        assert server.request("/health")[0] == 200
        assert server.outcomes("overloaded") == 2
    server.wait_for_load(running=0, waiting=0)
    assert server.complete(prompt="Hi", max_tokens=1)["finish_reason"]


def assert_stalls_alone(server, before):
    wait_until(lambda: server.metric(GENERATED) > before[GENERATED])
    # The only place in the batch is the stalled stream's until it gives it up.
    assert server.complete(prompt="Hi", max_tokens=4, ignore_eos=True)["finish_reason"] == "length"
    wait_until(lambda: server.metric(STALLED) == before[STALLED] + 1)
    server.wait_for_load(running=0, waiting=0)


def test_a_stalled_http_reader_gives_up_its_place_and_is_cancelled(one_slot_server):
    before = one_slot_server.metrics()
    body = ENDLESS | {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    body |= {"logprobs": True, "top_logprobs": 20, "return_tokens_as_token_ids": True}
    with one_slot_server.sending("/v1/chat/completions", body) as connection:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        assert_stalls_alone(one_slot_server, before)
        *_, last = events(connection.getresponse())
        assert "read" in last["error"]["message"]


def test_a_stalled_reader_of_a_response_is_cancelled(one_slot_server):
    server = one_slot_server
    stalled = server.outcomes("stalled")
    body = {"input": "Hi", "stream": True, "ignore_eos": True, "logit_bias": {ord("a"): 100}}
    with server.sending("/v1/responses", body) as connection:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        wait_until(lambda: server.outcomes("stalled") == stalled + 1)
        server.wait_for_load(running=0, waiting=0)
        *_, last = (line for line in connection.getresponse() if line.startswith(b"data: {"))
    assert "read" in json.loads(last.removeprefix(b"data: "))["response"]["error"]["message"]


def test_a_stalled_grpc_reader_gives_up_its_place_and_is_cancelled(one_slot_server):
    before = one_slot_server.metrics()
    with connect(one_slot_server, [("grpc.http2.bdp_probe", 0)]) as stub:
        call = stub.GenerateStream(ENDLESS_RPC)
        assert_stalls_alone(one_slot_server, before)
        with fails_with("CANCELLED"):
            list(call)


def test_concurrent_streams_each_get_their_own_tokens(tiny_server):
    def stream(stub, letter):
        bias = {ord(letter): 100}
        if letter.isupper():
            body = {"prompt": "Hi", "max_tokens": 100, "logit_bias": bias}
            chunks = tiny_server.stream("/v1/completions", body)
            return "".join(chunk["choices"][0]["text"] for chunk in chunks)
        request = pb.GenerateRequest(
            prompt="Hi", sampling={"logit_bias": bias}, stopping={"max_tokens": 100}
        )
        return "".join(response.choices[0].text for response in stub.GenerateStream(request))

    with connect(tiny_server) as stub, ThreadPoolExecutor(len(ascii_letters)) as pool:
        texts = list(pool.map(lambda letter: stream(stub, letter), ascii_letters))
    assert texts == [letter * 100 for letter in ascii_letters]
