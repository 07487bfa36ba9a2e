"""Two servers behind HAProxy, with the shipped configuration as it is."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.paused_server import log_lines, open_sequences, paused_server, port_is_closed
from tests.support.request_kinds import BODY, KINDS, RPC, TOKENS, ask, client_of
from tests.support.server import ROOT, TIMEOUT, Server, events, free_ports, wait_until
from tests.support.triton_client import MODEL, inputs, open_stream, texts, triton_client

CONFIG = ROOT / "deploy/haproxy/haproxy.cfg"
HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")

pytestmark = pytest.mark.skipif(HAPROXY is None, reason="haproxy is not installed")


@contextmanager
def balancer_of(*servers):
    port, grpc_port = free_ports(2)
    env = {"LISTEN_HTTP": f"127.0.0.1:{port}", "LISTEN_GRPC": f"127.0.0.1:{grpc_port}"}
    for number, server in enumerate(servers, 1):
        env[f"REPLICA_{number}_HTTP"] = f"127.0.0.1:{server.port}"
        env[f"REPLICA_{number}_GRPC"] = server.grpc_address
    with (
        tempfile.NamedTemporaryFile("a") as log,
        subprocess.Popen([HAPROXY, "-f", CONFIG], env=env, stdout=log, stderr=log) as process,
    ):
        read_log = Path(log.name).read_text

        def listens():
            assert process.poll() is None, read_log()
            return not (port_is_closed(port) or port_is_closed(grpc_port))

        try:
            wait_until(listens)
            yield SimpleNamespace(port=port, grpc_address=env["LISTEN_GRPC"], log=read_log)
        finally:
            process.kill()


@contextmanager
def steady_load(target):
    """Two clients of each kind ask again and again. Yields the ids that have been answered."""
    answered, stop = [], threading.Event()
    deadline = time.monotonic() + TIMEOUT

    def keep_asking(kind, number):
        with client_of(target) as client:
            for count in itertools.count():
                if stop.is_set() or time.monotonic() > deadline:
                    return
                request_id = f"{kind}/{number}/{count}"
                assert getattr(client, kind)(request_id) == TOKENS
                answered.append(request_id)

    with ThreadPoolExecutor(2 * len(KINDS)) as pool:
        clients = [pool.submit(keep_asking, kind, number) for kind in KINDS for number in (1, 2)]
        try:
            yield answered
        finally:
            stop.set()
            for client in clients:
                client.result()


def served_ids(server):
    return [line["request_id"] for line in log_lines(server, "request")]


def kinds_of(ids):
    return {request_id.split("/")[0] for request_id in ids}


@pytest.fixture
def paused_pair(tiny_moe_model, tmp_path):
    with (
        paused_server(tiny_moe_model, tmp_path / "first") as first,
        paused_server(tiny_moe_model, tmp_path / "second") as second,
    ):
        yield first, second


def test_stopping_a_replica_under_load_loses_no_request(tiny_model):
    flags = ("--threads", 1, "--log-format", "json")
    with (
        Server(tiny_model, *flags) as leaving,
        Server(tiny_model, *flags) as staying,
        balancer_of(leaving, staying) as balancer,
    ):
        with steady_load(balancer) as answered:
            for server in (leaving, staying):
                wait_until(lambda server=server: kinds_of(served_ids(server)) == set(KINDS))
            leaving.process.terminate()
            assert leaving.process.wait(TIMEOUT) == 0
            before_exit = len(answered)
            wait_until(lambda: kinds_of(answered[before_exit:]) == set(KINDS))

        # Each was served once, so no retry hid a loss.
        wait_until(lambda: len(served_ids(leaving) + served_ids(staying)) >= len(answered))
        assert Counter(served_ids(leaving) + served_ids(staying)) == Counter(answered)
        logged = [line["event"] for line in log_lines(leaving)]
        during_drain = logged[logged.index("draining") :].count("request")
        assert during_drain > 0
        print(f"{len(answered)} requests, of which {during_drain} ended during the drain")


def test_requests_outlive_their_replicas_leaving_the_balancer(paused_pair):
    leaving, staying = paused_pair
    pool = ThreadPoolExecutor(2 * len(KINDS))
    with balancer_of(leaving, staying) as balancer:
        replies = []
        for kind, number in itertools.product(KINDS, (1, 2)):
            replies.append(pool.submit(ask, balancer, kind, f"{kind}/{number}"))
            wait_until(lambda: open_sequences(leaving) + open_sequences(staying) == len(replies))

        leaving.process.terminate()
        wait_until(lambda: port_is_closed(leaving.grpc_port))
        staying.resume()
        assert [ask(balancer, kind) for kind in KINDS] == [TOKENS] * len(KINDS)
        leaving.resume()
        assert [reply.result(TIMEOUT) for reply in replies] == [TOKENS] * len(replies)
        assert leaving.process.wait(TIMEOUT) == 0
        assert sorted(name.split("/")[0] for name in served_ids(leaving)) == sorted(KINDS)


def cancellations(servers):
    return sum(server.outcomes("cancelled") for server in servers)


# A paused replica gives one token and then stands still, so a buffer would never fill.
def test_an_event_passes_at_once_under_an_id_that_both_logs_hold(paused_pair):
    streamed = {"stream": True, "stream_options": {"continuous_usage_stats": True}}
    with balancer_of(*paused_pair) as balancer:
        with client_of(balancer) as client:
            client.connection.request("POST", "/v1/completions", json.dumps(BODY | streamed))
            with client.connection.getresponse() as response:
                assert next(events(response))["usage"]["completion_tokens"] == 1
                made_up = response.headers["X-Request-Id"]
        wait_until(lambda: made_up in balancer.log())
        wait_until(lambda: any(made_up in served_ids(server) for server in paused_pair))
        assert cancellations(paused_pair) == 1


def test_a_grpc_token_passes_at_once_and_so_does_a_cancellation(paused_pair):
    with balancer_of(*paused_pair) as balancer, client_of(balancer) as client:
        call = client.stub.GenerateStream(RPC, timeout=TIMEOUT)
        assert next(call).usage.completion_tokens == 1
        call.cancel()
        wait_until(lambda: cancellations(paused_pair) == 1)


def test_a_client_that_gives_up_on_an_unstreamed_reply_stops_its_work(paused_pair):
    with balancer_of(*paused_pair) as balancer:
        with client_of(balancer) as client:
            client.connection.request("POST", "/v1/completions", json.dumps(BODY))
            wait_until(lambda: any(map(open_sequences, paused_pair)))
        wait_until(lambda: cancellations(paused_pair) == 1)


def test_a_kserve_stream_passes_through(tiny_server):
    with (
        balancer_of(tiny_server, tiny_server) as balancer,
        triton_client(balancer) as client,
        open_stream(client) as receive,
    ):
        assert client.is_model_ready(MODEL)
        # Each request is sent only after the answer to the last, so both directions must flow.
        for letter in "ab":
            settings = {"logit_bias": {ord(letter): 100}, "max_tokens": 2}
            client.async_stream_infer(MODEL, inputs("Hi", settings))
            assert texts(receive()) == ["Hi" + letter * 2]
