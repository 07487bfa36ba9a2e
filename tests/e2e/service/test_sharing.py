"""One client's load must neither stop another's small request nor outgrow the stated memory.

Verdicts rest on the order of events, not on seconds. With `-s`, each test prints the longest wait
and the growth. SPILLWAY_TEST_QUEUE_MIB sets --max-queue-bytes, which is low here to save time.
"""

import json
import os
import resource
import select
import socket
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.grpc_client import connect, pb
from tests.support.server import CHAT_MODEL, MIB, TIMEOUT, Server, wait_until

LIMIT = int(os.environ.get("SPILLWAY_TEST_QUEUE_MIB", "128")) * MIB
# The margin is for what evicted requests still hold, and for the allocator and the libraries.
CAP = LIMIT * 5 // 4 + 64 * MIB
SMALL = {"prompt": "Hi", "max_tokens": 2, "ignore_eos": True}
ENDLESS = {"prompt": "Hi", "max_tokens": 30_000, "ignore_eos": True}


def processor_ticks(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


class Bystander:
    """The other client. It comes from the same address, so nothing tells the two apart."""

    def __init__(self, server):
        self.server = server
        self.longest_wait = 0

    def ask(self, **fields):
        began = time.monotonic()
        choice = self.server.complete(**SMALL | fields)
        self.longest_wait = max(self.longest_wait, time.monotonic() - began)
        return choice

    def ask_until(self, condition):
        def asked():
            self.ask()
            return condition()

        wait_until(asked, timeout=10 * TIMEOUT)


@contextmanager
def under_load(model, *flags):
    """Yields a server, its bystander, and a stack that holds the load's connections."""
    with Server(model, "--threads", 1, "--max-queue-bytes", LIMIT, *flags) as server:
        server.complete(**SMALL)
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
        idle = server.process_bytes("VmRSS")
        bystander = Bystander(server)
        with ExitStack() as held:
            yield server, bystander, held
            # On the CPU, the engine's own budget is resident memory too.
            engine = server.pool_bytes("kv", "prefix", "scratch")
        wait_until(lambda: server.metric("spillway_queue_bytes") == 0)
        growth = server.process_bytes("VmHWM") - idle
        print(f"\nwaited {bystander.longest_wait:.2f} s; grew by {growth // MIB} MiB")
        assert growth - engine < CAP or "ASAN_OPTIONS" in os.environ


def answered(connections):
    return select.select([connection.sock for connection in connections], [], [], 0)[0]


@pytest.mark.parametrize("requests", [1, 5], ids=["the batch", "the queue too"])
def test_a_request_with_many_choices_is_preempted_for_a_small_one(tiny_model, requests):
    with under_load(tiny_model) as (server, bystander, held):
        hogs = [
            held.enter_context(server.sending("/v1/completions", ENDLESS | {"n": 256}))
            for _ in range(requests)
        ]
        server.wait_for_load(running=256, waiting=256 * (requests - 1))
        for _ in range(3):
            bystander.ask()
        assert not answered(hogs)


def test_slow_grammars_do_not_hold_up_a_quick_one(tiny_model):
    with under_load(tiny_model) as (server, bystander, held):
        bodies = [SMALL | {"guided_regex": "(a?){100}" * 100 + "b" * i} for i in range(12)]
        hogs = [held.enter_context(server.sending("/v1/completions", body)) for body in bodies]
        for word in ("yes", "no", "maybe"):
            assert bystander.ask(guided_choice=[word, word + "!"], max_tokens=1)["text"] == word[0]
        # With one queue for all grammars, at least nine would have ended first.
        assert len(answered(hogs)) < 6


def test_tokenizing_stops_with_its_client():
    # The last prompt is too long, so all are tokenized and none is run.
    batch = SMALL | {"prompt": [" " * 48_000] * 255 + [[0] * 9000]}
    with under_load(CHAT_MODEL) as (server, bystander, _):

        def ticks_to_refuse(body, param):
            before = processor_ticks(server)
            assert server.refusal("/v1/completions", body)["param"] == param
            return processor_ticks(server) - before

        parsing = ticks_to_refuse(batch | {"n": 0}, "n")
        tokenizing = ticks_to_refuse(batch, "prompt") - parsing
        with ExitStack() as hogs:
            for _ in range(4):
                hogs.enter_context(server.sending("/v1/completions", batch))
            bystander.ask(max_tokens=0)
        before = processor_ticks(server)
        wait_until(lambda: ended(server) == 8)
        # A parse that has begun is finished, but of the tokenizing not even half is done.
        assert processor_ticks(server) - before < 4 * (parsing + tokenizing / 2)
        bystander.ask()


def ended(server):
    return sum(value for name, value in server.metrics().items() if "requests_total" in name)


def test_unfinished_bodies_are_evicted_for_other_requests(tiny_model):
    head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {MIB + 1000}\r\n\r\n".encode()
    with under_load(tiny_model) as (server, bystander, held):
        hogs = []
        for _ in range(max(256, LIMIT // MIB + 64)):
            address = ("127.0.0.1", server.port)
            hogs.append(held.enter_context(socket.create_connection(address, TIMEOUT)))
            hogs[-1].sendall(head + b" " * (MIB - 4096))
        # Small ones fill what room the large ones have left.
        for size in (64 << 10, 1):
            for _ in range(64):
                hogs.append(held.enter_context(socket.create_connection(address, TIMEOUT)))
                hogs[-1].sendall(head + b" " * size)
        for _ in range(3):
            for hog in hogs:
                with suppress(ConnectionError):
                    hog.send(b" ")
            bystander.ask()
        # Even a body that is larger than theirs is served, once they count as slow.
        large = json.dumps(SMALL).encode() + b" " * 2 * MIB
        wait_until(lambda: server.request("/v1/completions", large)[0] == 200)
        assert hogs[0].recv(1000).startswith(b"HTTP/1.1 429")


def test_grammars_that_grow_with_the_answer_share_one_cap(tiny_model):
    greedy = {"guided_regex": "(a|aa){0,100000}b", "n": 16, "logit_bias": {ord("a"): 100}}
    with under_load(tiny_model) as (server, bystander, held):
        body = ENDLESS | greedy | {"max_tokens": 2800}
        hog = held.enter_context(server.sending("/v1/completions", body))
        bystander.ask_until(lambda: answered([hog]))
        response = hog.getresponse()
        assert response.status in (400, 429) and b"memory" in response.read()


def test_unread_streams_of_both_protocols_share_one_cap(tiny_model):
    prompt = [index % 251 for index in range(8000)]
    request = pb.GenerateRequest(
        prompt_tokens={"ids": prompt}, n=256, echo=True, stopping={"max_tokens": 0}
    )
    body = {"prompt": prompt, "n": 256, "echo": True, "max_tokens": 0, "stream": True}
    with under_load(tiny_model) as (server, bystander, held):
        stub = held.enter_context(connect(server, [("grpc.http2.bdp_probe", 0)]))
        for _ in range(9):
            held.callback(stub.GenerateStream(request).cancel)
            held.enter_context(server.sending("/v1/completions", body))
            bystander.ask()
        for _ in range(20):
            bystander.ask()
        assert server.metric("spillway_queue_bytes") > 16 * MIB


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="ASan reserves terabytes")
@pytest.mark.parametrize(
    "fields",
    [{"prompt": "x" * 30 * MIB}, {"unknown": [{"a": ["bcdefghijklmnopqrs"]}] * 700_000}],
    ids=["text", "values"],
)
def test_a_legal_body_that_the_system_has_no_room_for_is_refused(tiny_model, fields):
    with Server(tiny_model, "--threads", 1, "--device", "cpu") as server:
        server.complete(**SMALL)
        most = server.process_bytes("VmSize") + 200 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (most, most))
        for path in ("/v1/completions", "/tokenize"):
            status, text = server.request(path, SMALL | fields)
            assert status in (429, 500) and "error" in json.loads(text)
        server.complete(**SMALL)
