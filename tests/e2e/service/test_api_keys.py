"""API keys, from a flag or a file: who is admitted, counted, logged and kept apart."""

import signal
from contextlib import contextmanager

import openai
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.utils import InferenceServerException

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.openai_client import openai_client
from tests.support.paused_server import log_lines
from tests.support.sequences import periodic_prompt
from tests.support.server import (
    Server,
    refusal,
    spillway,
    wait_until,
)
from tests.support.triton_client import MODEL, inputs, open_stream, triton_client

# The client library marks the completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SHORT = {"prompt": "Hi", "max_tokens": 3, "ignore_eos": True}
SHORT_RPC = pb.GenerateRequest(prompt="Hi", stopping={"max_tokens": 3, "ignore_eos": True})
KEY = "correct-horse"


@contextmanager
def keyed_server(model, file, text, *flags):
    file.write_bytes(text.encode())
    with Server(
        model, "--threads", 1, "--api-key-file", file, "--log-format", "json", *flags
    ) as it:
        yield it


def as_client(server, key):
    server.key = key
    return server


def admits(server, key):
    return as_client(server, key).request("/v1/models")[0] == 200


def reload(server, file, text):
    earlier = len(log_lines(server, "keys"))
    file.write_text(text)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(log_lines(server, "keys")) > earlier)
    return log_lines(server, "keys")[-1]


@pytest.fixture(scope="module")
def private_server(tiny_model):
    flags = ("--api-key", KEY, "--served-model-name", "our/model")
    with Server(tiny_model, "--threads", 1, *flags) as server:
        yield server


def test_http_needs_the_key_except_for_health_and_metrics(private_server):
    for path in ("/health", "/health/live", "/metrics"):
        assert private_server.request(path)[0] == 200
    for path in ("/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"):
        assert private_server.refusal(path, SHORT, status=401)["code"] == "invalid_api_key"
    with (
        openai_client(private_server, KEY[:-1]) as client,
        pytest.raises(openai.AuthenticationError),
    ):
        client.models.list()
    with openai_client(private_server, KEY) as client:
        assert client.models.retrieve("our/model").id == "our/model"
    assert KEY not in private_server.log()


def test_grpc_needs_the_key_except_for_health(private_server):
    with connect(private_server) as stub:
        assert HealthStub(stub.channel).Check(HealthCheckRequest()).status
        for call in (
            lambda metadata: stub.Generate(SHORT_RPC, metadata=metadata),
            lambda metadata: list(stub.GenerateStream(SHORT_RPC, metadata=metadata)),
            lambda metadata: stub.GetModel(pb.GetModelRequest(), metadata=metadata),
        ):
            for wrong in ([], [("authorization", f"Bearer {KEY}!")]):
                with fails_with("UNAUTHENTICATED"):
                    call(wrong)
            assert call([("authorization", f"Bearer {KEY}")])


def test_a_served_model_name_is_the_only_name(private_server):
    with openai_client(private_server, KEY) as client:
        assert client.completions.create(model="our/model", prompt="Hi").model == "our/model"
        with pytest.raises(openai.NotFoundError, match="our/model"):
            client.completions.create(model="other", prompt="Hi")
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")
    with connect(private_server) as stub, fails_with("NOT_FOUND"):
        request = pb.GenerateRequest(model="other", prompt="Hi")
        stub.Generate(request, metadata=[("authorization", f"Bearer {KEY}")])


def test_tokens_and_log_lines_carry_the_name_and_refusals_are_counted(tiny_model, tmp_path):
    text = "web:k-web\nbatch:k-batch\n"
    with keyed_server(tiny_model, tmp_path / "keys", text, "--api-key", "k-flag") as server:
        assert server.metric("spillway_generated_tokens_total", key="batch") == 0
        as_client(server, "k-web").complete(**SHORT)
        as_client(server, "k-flag").complete(**SHORT)
        request = pb.GenerateRequest(prompt="Hello", stopping={"max_tokens": 1})
        with connect(server) as stub:
            stub.Generate(request, metadata=[("authorization", "Bearer k-batch")])
            with fails_with("UNAUTHENTICATED"):
                stub.Generate(request, metadata=[("authorization", "Bearer batch")])
        as_client(server, "k-we").refusal(
            "/v1/completions", SHORT | {"x": " " * 40_000}, status=401
        )

        for name, read, written in (("web", 2, 3), ("default", 2, 3), ("batch", 5, 1)):
            assert server.metric("spillway_prompt_tokens_total", key=name) == read
            assert server.metric("spillway_generated_tokens_total", key=name) == written
        assert server.metric("spillway_refused_keys_total") == 2
        wait_until(lambda: len(log_lines(server, "request")) == 5)
        names = sorted(line.get("key", "") for line in log_lines(server, "request"))
        assert names == ["", "", "batch", "default", "web"]
        assert "k-" not in server.log() + server.request("/metrics")[1]


@pytest.mark.parametrize("shape", ["tiny", "tiny-hybrid"])
def test_prefixes_are_shared_only_within_one_key_and_one_salt(tmp_path, shape):
    spillway("bench", "--write-model", shape, "--out", tmp_path / shape)
    prompt = periodic_prompt(100, seed=3)
    with keyed_server(tmp_path / shape, tmp_path / "keys", "a:one\nab:two\n") as server:
        for key, salt in (("one", None), ("two", None), ("one", "b"), ("two", "b"), ("one", "c")):
            hits = [as_client(server, key).cached_tokens(prompt, cache_salt=salt) for _ in (0, 1)]
            assert hits == [0, 96], (key, salt)
        with connect(server) as stub:
            for salt, expected in (("c", 96), ("d", 0)):
                request = pb.GenerateRequest(
                    prompt_tokens={"ids": prompt}, stopping={"max_tokens": 1}, cache_salt=salt
                )
                reply = stub.Generate(request, metadata=[("authorization", "Bearer one")])
                assert reply.usage.cached_tokens == expected


def test_sighup_reads_the_file_again(tiny_model, tmp_path):
    file = tmp_path / "keys"
    with keyed_server(tiny_model, file, "web:old\n") as server, triton_client(server) as client:
        with open_stream(client, headers={"authorization": "Bearer old"}) as receive:
            client.async_stream_infer(MODEL, inputs("Hi"))
            receive()
            assert reload(server, file, "web:new\nweb:newer\nother:third\n")["keys"] == 3
            client.async_stream_infer(MODEL, inputs("Hi"))
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                receive()
        assert [admits(server, key) for key in ("old", "new", "newer")] == [False, True, True]

        assert "line 2" in reload(server, file, "web:newest\nsecret-without-name\n")["message"]
        assert admits(server, "new") and not admits(server, "newest")
        assert "secret" not in server.log()

        reload(server, file, "# web:new\n")
        assert not admits(server, "new") and not admits(server, None)


def test_a_key_file_may_have_a_bom_crlf_comments_and_quotes(tiny_model, tmp_path):
    text = (
        '\ufeffweb:one\r\n\r\n# who may call\r\n  café app : "t:w#o"  # until May\r\n\tlast:three'
    )
    with keyed_server(tiny_model, tmp_path / "keys", text) as server:
        assert all(admits(server, key) for key in ("one", "t:w#o", "three"))
        for name in ("web", "café app", "last"):
            assert server.metric("spillway_prompt_tokens_total", key=name) == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"# nobody\n", "holds no key"),
        (b"a:secret\nsecret2\n", "line 2"),
        (b"a:\n", "lacks a name or a key"),
        (b"a:secret words\n", "no spaces"),
        (b"a:secret\nb:secret\n", "give each name its own"),
        ("a:secret\n".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_a_bad_file_stops_the_start_and_is_not_quoted(tmp_path_factory, content, cause):
    file = tmp_path_factory.mktemp("bad") / "keys"
    if content is not None:
        file.write_bytes(content)
    line = refusal("serve", "--api-key-file", file, "--http-port=0", "--grpc-port=0")
    assert cause in line and "secret" not in line
