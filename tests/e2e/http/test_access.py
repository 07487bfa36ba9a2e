"""Who may reach the HTTP port and for how long: TLS, CORS, keys and connections."""

import json
import resource
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing

import openai
import pytest

from tests.support.server import (
    COMMAND,
    TIMEOUT,
    Server,
    make_certificate,
    refusal,
    retry_until_conclusive,
    spillway,
)

KEY = "open-sesame"
PAGE = "https://app.example:3000"
ENDLESS = {"prompt": "Hi", "ignore_eos": True, "max_tokens": 30_000}
SHORT = {"prompt": "Hi", "ignore_eos": True, "max_tokens": 3, "temperature": 0}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(tiny_model, certificate):
    flags = ("--threads", 1, "--api-key", KEY, "--cors-origin", f"http://a.example, {PAGE}/")
    with Server(tiny_model, *flags, "--log-format", "json", key=KEY, tls=certificate) as server:
        yield server


def dial(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=TIMEOUT)


def failure(*arguments):
    return refusal(*arguments, exit_codes=(1, 2))


def headers_of(server, method, path, **headers):
    with closing(server.connect()) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, headers=named)
        response = connection.getresponse()
        return response.status, response.headers


def test_openai_python_streams_over_tls(secure, tiny_server):
    transport = openai.DefaultHttpxClient(verify=secure.tls_context)
    with openai.OpenAI(base_url=f"{secure.url}/v1", api_key=KEY, http_client=transport) as client:
        chat = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 8}
        chunks = client.chat.completions.create(model="any", stream=True, **chat)
        text = "".join(chunk.choices[0].delta.content for chunk in chunks)
    whole = tiny_server.call("/v1/chat/completions", chat)
    assert text == whole["choices"][0]["message"]["content"]


def test_large_bodies_and_replies_cross_tls_whole(secure):
    text = "".join(f"{number} " for number in range(50_000))
    assert secure.call("/detokenize", {"tokens": secure.tokenize(text)})["prompt"] == text


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_reply_that_ends_with_the_connection_ends_cleanly(secure, certificate, version):
    context = ssl.create_default_context(cafile=certificate[0])
    context.minimum_version = context.maximum_version = version
    wrapping = {"server_hostname": "localhost", "suppress_ragged_eofs": False}
    with context.wrap_socket(dial(secure), **wrapping) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\nGET /health HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").read().count(b'{"status":"ok"}') == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_tls_client_that_leaves_stops_its_work(secure, stream):
    cancelled = secure.outcomes("cancelled")
    with secure.sending("/v1/completions", ENDLESS | {"stream": stream}):
        secure.wait_for_load(running=1, waiting=0)
    secure.wait_for_load(running=0, waiting=0)
    assert secure.outcomes("cancelled") == cancelled + 1


def test_plain_http_is_told_to_use_tls_and_garbage_is_dropped(secure):
    with dial(secure) as connection:
        connection.sendall(b"GET /v1/models HTTP/1.1\r\n\r\n")
        head, body = connection.makefile("rb").read().split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400 ") and "https://" in json.loads(body)["error"]["message"]
    with dial(secure) as connection:
        connection.sendall(b"\x16\x03\x01\x00\x05hello")
        assert b"HTTP" not in connection.makefile("rb").read()
    assert secure.request("/health")[0] == 200


def test_health_and_bench_reach_a_tls_server(secure, certificate):
    assert spillway("health", "--http-port", secure.port) == "ready\n"
    assert "--tls-ca" in failure("health", "--url", secure.url)
    assert spillway("health", "--url", secure.url, "--tls-ca", certificate[0]) == "ready\n"
    bench = ("bench", "--url", secure.url, "--api-key", KEY, "--only=prefill", "--prefill-tokens=8")
    assert "--tls-ca" in failure(*bench)
    assert "prefill" in spillway(*bench, "--tls-ca", certificate[0])


def test_bad_tls_files_stop_the_start_with_one_line(tiny_model, certificate, tmp_path):
    chain, key = certificate
    other_key = make_certificate(tmp_path)[1]
    locked = tmp_path / "locked.key"
    locking = ("openssl", "pkey", "-aes128", "-passout", "pass:word", "-in", key, "-out", locked)
    subprocess.run(locking, check=True)
    for given, cause in [
        ((chain, ""), "add --tls-key"),
        ((tmp_path / "missing", key), "cannot read the file of --tls-cert"),
        ((chain, tmp_path), "cannot read the file of --tls-key"),
        ((key, key), "--tls-cert holds no certificate"),
        ((chain, locked), "without a passphrase"),
        ((chain, other_key), "not the key of --tls-cert"),
    ]:
        flags = ("--tls-cert", given[0], "--tls-key", given[1], "--http-port=0", "--grpc-port=0")
        assert cause in failure("serve", "--model", tiny_model, *flags)


def test_a_preflight_needs_no_key_but_an_allowed_origin(secure, tiny_server):
    asked = {
        "Access_Control_Request_Method": "POST",
        "Access_Control_Request_Headers": "authorization,x-stainless-os",
    }
    status, headers = headers_of(secure, "OPTIONS", "/v1/responses", Origin=PAGE, **asked)
    assert (status, headers["Access-Control-Allow-Origin"]) == (200, PAGE)
    assert headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    assert "POST" in headers["Access-Control-Allow-Methods"]
    for server, origin in ((secure, PAGE + "0"), (tiny_server, PAGE)):
        status, headers = headers_of(server, "OPTIONS", "/v1/responses", Origin=origin, **asked)
        assert status == 405 and "access-control" not in str(headers).lower()
    assert "not an origin" in failure("serve", "--cors-origin", "app.example")


def test_a_page_can_read_errors_and_streams(secure):
    status, headers = headers_of(secure, "GET", "/v1/models", Origin=PAGE)
    assert (status, headers["Access-Control-Allow-Origin"], headers["Vary"]) == (
        401,
        PAGE,
        "Origin",
    )
    with closing(secure.connect()) as connection:
        sent = {"Origin": PAGE, "Authorization": f"Bearer {KEY}"}
        connection.request("POST", "/v1/completions", json.dumps(SHORT | {"stream": True}), sent)
        assert connection.getresponse().getheader("Access-Control-Allow-Origin") == PAGE


def test_a_keyless_server_refuses_pages_from_elsewhere(tiny_model, secure):
    def status(server, path="/v1/completions", **headers):
        with closing(server.connect()) as connection:
            connection.request("POST", path, json.dumps(SHORT), headers)
            return connection.getresponse().status

    with Server(tiny_model, "--threads", 1, "--cors-origin", PAGE) as server:
        rebound = f"other.example:{server.port}"
        for path in ("/v1/completions", "/tokenize"):
            assert status(server, path, Origin="https://other.example") == 403
            assert status(server, path, Origin=f"http://{rebound}", Host=rebound) == 403
        assert status(server, Origin="null") == status(server, Origin="http://localhost:1") == 403
        assert server.metric("spillway_prompt_tokens_total") == 0
        assert status(server) == status(server, Host=rebound) == 200
        assert status(server, Origin=PAGE) == status(server, Origin=server.url) == 200
    # A page cannot know the key unless it was given it.
    assert status(secure, Origin="app://editor", Authorization=f"Bearer {KEY}") == 200


def test_only_an_open_server_beyond_loopback_is_warned_of(tiny_server, tmp_path):
    def log_of(*flags):
        # The model is missing, so the ports close as soon as they have opened.
        serve = ("serve", "--model", tmp_path, "--http-port=0", "--grpc-port=0", *flags)
        return subprocess.run([*COMMAND, *serve], capture_output=True, text=True).stderr

    assert "no API key" in log_of("--host=0.0.0.0")
    assert "no API key" not in log_of("--host=0.0.0.0", "--api-key=key")
    assert "no API key" not in log_of("--host=localhost") + tiny_server.log()


def test_a_stalled_handshake_and_a_trickling_body_time_out(tiny_model, certificate):
    def attempt(margin):
        with (
            Server(tiny_model, "--threads", 1, "--idle-timeout", margin, tls=certificate) as server,
            dial(server) as stalled,
            closing(server.connect()) as trickle,
        ):
            try:
                stalled.sendall(b"\x16\x03\x01")
                # This reads the session's tickets, so that only a reply makes the socket readable.
                trickle.request("GET", "/health")
                trickle.getresponse().read()
                trickle.request("POST", "/tokenize", headers={"Content-Length": "100000"})
                while not select.select([trickle.sock], [], [], 0.05)[0]:
                    trickle.send(b" ")
                response = trickle.getresponse()
            except OSError:
                return False
            assert response.status == 408 and b"8 KiB/s" in response.read()
            assert stalled.recv(1) == b""
        return True

    retry_until_conclusive(attempt)


def test_probes_are_answered_with_a_thousand_streams_at_the_limit(tiny_model):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    flags = ("--threads", 1, "--max-connections", 1000, "--max-batch", 1)
    with Server(tiny_model, *flags) as server, ExitStack() as held:
        body = ENDLESS | {"stream": True}
        clients = [held.enter_context(server.sending("/v1/completions", body)) for _ in range(1000)]
        for client in clients:
            assert held.enter_context(client.getresponse()).status == 200
        for _ in range(300):
            held.enter_context(dial(server))
        assert server.request("/health")[0] == 200
        assert server.metric("spillway_requests_waiting") > 0
        with server.open("/v1/completions", SHORT) as refused:
            assert (refused.status, refused.getheader("Retry-After")) == (503, "1")
            assert b"limit of 1000 connections" in refused.read()
