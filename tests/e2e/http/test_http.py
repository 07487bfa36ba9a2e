"""HTTP itself: connections, framing and size limits."""

import json
import socket
import subprocess
from contextlib import closing

import pytest

from tests.support.server import TIMEOUT, events

BODY = json.dumps({"prompt": "Hi", "max_tokens": 3, "ignore_eos": True, "stream": True})
TOKENIZE = b'POST /tokenize HTTP/1.1\r\nContent-Length: 15\r\n\r\n{"prompt":"Hi"}'
LAST = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"


def dial(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=TIMEOUT)


def exchange(server, *pieces):
    """Sends the pieces, and returns all that comes back until the server closes."""
    with dial(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            connection.sendall(piece)
        return connection.makefile("rb").read()


def test_one_connection_carries_streams_errors_and_plain_replies(tiny_server):
    with closing(tiny_server.connect()) as connection:
        connection.connect()
        first_socket = connection.sock
        for _ in range(2):
            connection.request("POST", "/v1/completions", BODY)
            response = connection.getresponse()
            assert response.getheader("Content-Type") == "text/event-stream"
            assert list(events(response))[-1]["choices"][0]["finish_reason"] == "length"
            connection.request("POST", "/v1/completions", "{")
            assert "error" in json.load(connection.getresponse())
            connection.request("HEAD", "/health")
            assert connection.getresponse().read() == b""
            connection.request("GET", "/v1/models?unused=1")
            assert json.load(connection.getresponse())["object"] == "list"
        assert connection.sock is first_socket


def test_pipelined_requests_are_answered_in_order(tiny_server):
    reply = exchange(tiny_server, TOKENIZE * 2000 + LAST)
    assert reply.count(b'"tokens":[72,105]') == 2000
    assert reply.endswith(b'{"status":"ok"}')


def test_a_chunked_request_may_arrive_a_byte_at_a_time(tiny_server):
    request = (
        b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        b'a\r\n{"prompt":\r\n5\r\n"Hi"}\r\n0\r\n\r\n'
    )
    assert b"[72,105]" in exchange(tiny_server, *(bytes([byte]) for byte in request))


def test_a_client_that_expects_100_continue_gets_it(tiny_server):
    head, body = TOKENIZE.split(b"\r\n\r\n")
    with dial(tiny_server) as connection, connection.makefile("rb") as reply:
        connection.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert reply.readline() + reply.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert reply.readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize("version", ["--http1.0", "--http1.1"])
def test_curl_reads_a_stream(tiny_server, version):
    command = ["curl", "-sSfN", "--noproxy", "*", version, "-d", BODY]
    output = subprocess.check_output([*command, f"{tiny_server.url}/v1/completions"])
    assert output.startswith(b'data: {"id":"cmpl-') and output.endswith(b"\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        pytest.param(b"\x16\x03\x01 not http\r\n\r\n", 400, id="not HTTP"),
        pytest.param(b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, id="length"),
        pytest.param(b"GET /\xff HTTP/1.0\r\n\r\n", 404, id="path"),
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"a" * 40_000 + b"\r\n\r\n", 431, id="header"),
        pytest.param(b"POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413, id="body"),
        pytest.param(
            b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffffff\r\n", 413, id="chunk"
        ),
    ],
)
def test_a_broken_request_gets_the_error_object(tiny_server, request_bytes, status):
    head, body = exchange(tiny_server, request_bytes).split(b"\r\n\r\n", 1)
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(body)["error"]["type"] == "invalid_request_error"


def test_a_client_that_sends_all_of_a_huge_body_still_gets_the_error(tiny_server):
    error = tiny_server.refusal("/v1/completions", b" " * (33 << 20), status=413)
    assert "32 MiB" in error["message"]
