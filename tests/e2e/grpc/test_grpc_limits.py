"""Who may use the gRPC port, how much of it, and what becomes of bad bytes."""

import asyncio
import random
import resource
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.grpc import service_pb2 as kserve
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from tritonclient.utils import InferenceServerException

from tests.support.grpc_client import DIRECT, connect, fails_with, pb
from tests.support.paused_server import log_lines, open_sequences, paused_server
from tests.support.server import TIMEOUT, Server, make_certificate, wait_until
from tests.support.triton_client import MODEL, inputs, open_stream, texts, triton_client

KEY = "swordfish"
BEARER = {"authorization": f"Bearer {KEY}"}
OURS, KSERVE = "/spillway.v1.Inference/", "/inference.GRPCInferenceService/"
XX = {"logit_bias": {ord("x"): 100}, "max_tokens": 2}
ENDLESS = b'{"max_tokens": null, "ignore_eos": true, "logprobs": 20}'
# What opens an HTTP/2 connection: the preface, and a SETTINGS frame with nothing in it.
HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture(scope="module")
def private_server(tiny_model, tmp_path_factory):
    tls = make_certificate(tmp_path_factory.mktemp("tls"))
    flags = ("--threads", 1, "--api-key", KEY, "--served-model-name", "private")
    with Server(tiny_model, *flags, tls=tls) as server:
        server.certificate = tls[0]
        yield server


@pytest.fixture(scope="module")
def logging_server(tiny_model):
    with Server(tiny_model, "--threads", 1, "--log-format", "json") as server:
        yield server


@pytest.fixture
def short_timeout_server(tiny_model):
    with Server(tiny_model, "--threads", 1, "--stall-timeout", 1, "--log-format", "json") as server:
        yield server


@contextmanager
def held_open(*requests):
    """Yields an iterator that gives these, and ends only with the block."""
    over = threading.Event()

    def iterate():
        yield from requests
        over.wait(TIMEOUT)

    try:
        yield iterate()
    finally:
        over.set()


def is_serving(stub):
    status = HealthStub(stub.channel).Check(HealthCheckRequest(), timeout=TIMEOUT).status
    return status == HealthCheckResponse.SERVING


def infer_request(**values):
    request = kserve.ModelInferRequest()
    for name, value in values.items():
        datatype, field = ("BOOL", "bool") if value is True else ("BYTES", "bytes")
        contents = {f"{field}_contents": [value]}
        request.inputs.add(name=name, datatype=datatype, shape=[1], contents=contents)
    return request


def test_every_method_but_the_probes_needs_the_key(private_server):
    ours = [OURS + name for name in pb.DESCRIPTOR.services_by_name["Inference"].methods_by_name]
    theirs = ("ServerMetadata", "ModelMetadata", "ModelConfig", "RepositoryIndex", "ModelInfer")
    with connect(private_server, certificate=private_server.certificate) as stub:
        for path in [*ours, *(KSERVE + name for name in (*theirs, "ModelStreamInfer"))]:
            for metadata in ([], [("authorization", f"Bearer {KEY}!")]):
                # The refusal comes before any message.
                with held_open() as nothing, fails_with("UNAUTHENTICATED"):
                    next(stub.channel.stream_stream(path)(nothing, metadata=metadata))
        assert is_serving(stub)
        assert stub.GetModel(pb.GetModelRequest(), metadata=[*BEARER.items()]).name == "private"


def test_a_probe_without_the_key_has_no_time_for_a_large_message(private_server):
    with connect(private_server, certificate=private_server.certificate) as stub:
        for method in ("Check", "Watch"):
            probe = stub.channel.stream_stream("/grpc.health.v1.Health/" + method)
            with held_open() as nothing, fails_with("DEADLINE_EXCEEDED", "without the API key"):
                next(probe(nothing))


def test_tritonclient_works_with_tls_and_a_key(private_server):
    trust = {"ssl": True, "root_certificates": private_server.certificate}
    with triton_client(private_server, **trust) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("private") and not client.is_model_ready(MODEL)
        with open_stream(client, headers=BEARER) as receive:
            client.async_stream_infer(MODEL, inputs("Hi"))
            with pytest.raises(InferenceServerException, match="ask for 'private'"):
                receive()
            client.async_stream_infer("private", inputs("Hi", XX))
            assert texts(receive()) == ["Hixx"]


def test_a_tls_port_refuses_plain_text_and_complains_only_once(private_server):
    for _ in range(5):
        with connect(private_server) as stub, fails_with("UNAVAILABLE"):
            is_serving(stub)
    complaints = [line for line in private_server.log().splitlines() if "gRPC met" in line]
    assert len(complaints) == len(set(complaints))


@pytest.mark.parametrize("algorithm", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_requests_are_served_up_to_the_limit(tiny_server, algorithm):
    with connect(tiny_server) as stub:
        reply = stub.Tokenize(pb.TokenizeRequest(prompt="a" * 5000), compression=algorithm)
        assert reply.token_ids == [ord("a")] * 5000
        with fails_with("RESOURCE_EXHAUSTED", "larger than the limit of 33554432 bytes"):
            stub.Tokenize(pb.TokenizeRequest(prompt="a" * (33 << 20)), compression=algorithm)


def test_a_burst_of_compressed_requests_counts_for_what_it_is(tiny_server):
    request = pb.TokenizeRequest(prompt=random.Random(0).randbytes(40_000).hex())
    with connect(tiny_server) as stub:
        calls = [
            stub.Tokenize.future(request, compression=grpc.Compression.Gzip) for _ in range(40)
        ]
        assert all(call.result().token_ids for call in calls)


@pytest.mark.parametrize(
    ("path", "message", "code", "details"),
    [
        (OURS + "Chat", b"\x12\x03\x12\x01\xff", "INVALID_ARGUMENT", "content is not valid UTF-8"),
        (OURS + "Chat", b"\x12\x7f", "INVALID_ARGUMENT", "not a valid spillway.v1.ChatRequest"),
        (OURS + "Chat", b"\x12\x00" * (2**20 + 1), "INVALID_ARGUMENT", "more than 1048576 fields"),
        (OURS + "Chat", b"\x1f\x8b\xff\xff", "INVALID_ARGUMENT", "compressed data is damaged"),
        (KSERVE + "ModelInfer", b"\x1a\x81\x08" + b"a" * 1025, "INVALID_ARGUMENT", "id is longer"),
        (KSERVE + "ServerLive", b"\0" * 65537, "RESOURCE_EXHAUSTED", "limit of 65536 bytes"),
        (OURS + "Chat", None, "INVALID_ARGUMENT", "has no request"),
    ],
    ids=range(7),
)
def test_a_bad_message_gets_a_short_error(tiny_server, path, message, code, details):
    with connect(tiny_server) as stub, fails_with(code, details):
        stub.channel.stream_unary(path)(iter([message] if message else []))


def test_damaged_messages_are_answered_or_refused_and_stay_out_of_the_log(logging_server):
    chat = pb.ChatRequest(
        messages=[{"role": "user", "content": KEY}], sampling={"logit_bias": {1: 2}}, n=1
    )
    infer = infer_request(text_input=KEY.encode(), sampling_parameters=b'{"stop": ["a"], "n": 1}')
    # Protobuf merges messages that follow each other, so this bounds the work if it is reached.
    short = pb.ChatRequest(stopping={"max_tokens": 1}).SerializeToString()
    draw, codes = random.Random(0), set()
    with connect(logging_server) as stub:
        for path, request, tail in [
            (OURS + "Chat", chat, short),
            (KSERVE + "ModelInfer", infer, b""),
        ]:
            for _ in range(150):
                damaged = bytearray(request.SerializeToString())
                damaged[draw.randrange(len(damaged))] = draw.randrange(256)
                call = stub.channel.unary_unary(path).future(bytes(damaged) + tail, timeout=TIMEOUT)
                codes.add(call.code().name)
    assert {"OK", "INVALID_ARGUMENT"} <= codes <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}
    assert KEY not in logging_server.log()


def test_bad_metadata_stays_out_of_the_log(logging_server):
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": (OURS + "GetModel").encode(),
        b":authority": b"localhost",
        b"te": b"trailers",
        b"grpc-timeout": KEY.encode() + b"\xff",
        b"x-request-id": b"\xff" * 100,
    }
    block = b"".join(b"\0%c%s%c%s" % (len(k), k, len(v), v) for k, v in headers.items())
    frame = len(block).to_bytes(3, "big") + bytes([1, 5, 0, 0, 0, 1]) + block
    with socket.create_connection(("127.0.0.1", logging_server.grpc_port), TIMEOUT) as raw:
        raw.sendall(HELLO + frame)
        frames = raw.makefile("rb")
        while (head := frames.read(9)) and head[3] not in (1, 3):  # until HEADERS or RST_STREAM
            frames.read(int.from_bytes(head[:3], "big"))
    with connect(logging_server) as stub:
        stub.GetModel(pb.GetModelRequest(), metadata=[("x-request-id", "later")])
    wait_until(lambda: "later" in logging_server.log())
    assert KEY not in logging_server.log() and logging_server.log().isascii()


def test_a_call_that_is_cancelled_before_its_request_is_logged_as_that(logging_server):
    def lines():
        return [
            line for line in log_lines(logging_server, "request") if line["request_id"] == "gone"
        ]

    with connect(logging_server) as stub, held_open() as nothing:
        generate = stub.channel.stream_unary(OURS + "Generate")
        call = generate.future(nothing, metadata=[("x-request-id", "gone")])
        assert is_serving(stub)  # on the same connection, so the call has arrived
        call.cancel()
        wait_until(lines)
    assert [line["code"] for line in lines()] == ["CANCELLED"]


def test_clients_that_stall_are_cancelled_but_an_idle_stream_is_not(short_timeout_server):
    server = short_timeout_server
    endless = infer_request(
        text_input=b"Hi", sampling_parameters=ENDLESS, stream=True, return_logprobs=True
    )
    large = pb.TokenizeRequest(prompt="a" * 500_000).SerializeToString()
    with (
        triton_client(server) as client,
        open_stream(client) as receive,
        connect(server, [("grpc.http2.bdp_probe", 0)]) as stub,
        held_open() as nothing,
        held_open(endless, endless) as requests,
    ):
        silent = stub.channel.stream_unary(OURS + "Generate").future(nothing)
        unread = stub.channel.unary_stream(OURS + "Tokenize")(large)
        stalled = GRPCInferenceServiceStub(stub.channel).ModelStreamInfer(requests)

        assert silent.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert "--stall-timeout" in silent.details()
        wait_until(lambda: server.outcomes("stalled") > 0)
        server.wait_for_load(running=0, waiting=0)
        wait_until(
            lambda: any(line["route"] == "Tokenize" for line in log_lines(server, "request"))
        )
        for call in (stalled, unread):
            with fails_with("CANCELLED"):
                list(call)
        client.async_stream_infer(MODEL, inputs("Hi", XX))
        assert texts(receive()) == ["Hixx"]


def test_a_drain_answers_a_streams_requests_and_then_ends_it(tiny_moe_model, tmp_path):
    flags = ("--drain-delay", 0, "--drain-timeout", 10 * TIMEOUT)
    with (
        paused_server(tiny_moe_model, tmp_path / "pipe", *flags) as server,
        triton_client(server) as busy,
        triton_client(server) as idle,
        open_stream(busy) as receive,
        open_stream(idle) as receive_idle,
    ):
        idle.async_stream_infer(MODEL, inputs(""))
        with pytest.raises(InferenceServerException, match="is empty"):
            receive_idle()
        for _ in range(2):
            busy.async_stream_infer(MODEL, inputs("Hi", XX))
        wait_until(lambda: open_sequences(server) == 2)

        server.process.terminate()
        with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*shutting down"):
            receive_idle()
        server.resume()
        assert [texts(receive()), texts(receive())] == [["Hixx"]] * 2
        with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*shutting down"):
            receive()
        assert server.process.wait(TIMEOUT) == 0
        outcomes = [(line["route"], line["code"]) for line in log_lines(server, "request")]
        assert outcomes == [("ModelStreamInfer", code) for code in ("INVALID_ARGUMENT", "OK", "OK")]


def test_open_calls_are_limited_and_health_still_answers(tiny_model):
    async def crowd(server):
        async with grpc.aio.insecure_channel(server.grpc_address, DIRECT) as channel:
            calls = [channel.stream_stream(KSERVE + "ModelStreamInfer")() for _ in range(8193)]
            refused = asyncio.Queue()
            for call in calls:
                call.add_done_callback(refused.put_nowait)
            first = await asyncio.wait_for(refused.get(), TIMEOUT)
            assert await first.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            assert "limit of 8192 open calls" in await first.details()
            health = await HealthStub(channel).Check(HealthCheckRequest())
            assert health.status == HealthCheckResponse.SERVING and refused.empty()

    with Server(tiny_model, "--threads", 1) as server, connect(server) as stub:
        asyncio.run(crowd(server))
        wait_until(lambda: stub.GetModel.future(pb.GetModelRequest()).exception() is None)


def test_connections_are_limited_and_health_still_answers(tiny_model):
    limit = 4096
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < 2 * limit:
        pytest.skip("too few files may be open")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def are_accepted(held, count=1):
        address = ("127.0.0.1", server.grpc_port)
        sockets = [
            held.enter_context(socket.create_connection(address, TIMEOUT)) for _ in range(count)
        ]
        with suppress(ConnectionError):
            for raw in sockets:
                raw.sendall(HELLO)
            return all(raw.recv(1) for raw in sockets)
        return False

    with Server(tiny_model, "--threads", 1) as server, connect(server) as stub, ExitStack() as rest:
        assert is_serving(stub)
        with ExitStack() as held:
            assert all(are_accepted(held, 63) for _ in range((limit - 1) // 63))
            assert not are_accepted(held)
            assert is_serving(stub) and server.request("/health")[0] == 200
        wait_until(lambda: are_accepted(rest))
