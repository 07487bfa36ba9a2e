"""KServe's service, through tritonclient. HTTP, which has its own tests, is the reference."""

import asyncio
import json
import re
from collections import Counter, defaultdict

import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_tools import protoc
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from tests.support import bounds
from tests.support.grpc_client import DIRECT, PROTO_ROOT
from tests.support.server import TIMEOUT, token_ids
from tests.support.triton_client import (
    MODEL,
    inputs,
    is_final,
    open_stream,
    tensor,
    texts,
    triton_client,
    until_final,
)

PROMPT = "Once upon a time"
EOS = 1023
EXTRAS = (
    "finish_reason",
    "cumulative_logprob",
    "logprobs",
    "num_input_tokens",
    "num_output_tokens",
)
ALL_EXTRAS = {f"return_{name}": True for name in EXTRAS}


@pytest.fixture
def client(tiny_server):
    with triton_client(tiny_server) as client:
        yield client


def repeating(letter, count):
    return {"logit_bias": {ord(letter): 100}, "max_tokens": count}


def test_our_proto_file_agrees_with_the_clients(tmp_path):
    out = tmp_path / "descriptors"
    assert protoc.main(["", f"-I{PROTO_ROOT}", f"-o{out}", "kserve/v2/inference.proto"]) == 0
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file
    ours = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    theirs = descriptor_pool.Default()

    def facts(field):
        inner = field.message_type or field.enum_type
        return field.number, field.type, field.is_repeated, inner and inner.full_name

    messages = list(ours.message_types_by_name.values())
    for message in messages:
        messages += message.nested_types
        twin = theirs.FindMessageTypeByName(message.full_name)
        for field in message.fields:
            assert facts(field) == facts(twin.fields_by_name[field.name]), field.full_name
    for value in ours.enum_types_by_name["DataType"].values:
        assert triton.model_config_pb2.DataType.Value(value.name) == value.number


def test_the_server_describes_itself_and_its_model(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(MODEL) and client.is_model_ready(MODEL, "1")
    assert not client.is_model_ready(MODEL, "2")
    assert client.get_server_metadata().name == "spillway"
    assert [model.name for model in client.get_model_repository_index().models] == ["tiny"]

    metadata, config = client.get_model_metadata(MODEL), client.get_model_config(MODEL).config
    assert metadata.name == config.name == "tiny" and config.model_transaction_policy.decoupled
    assert [entry.name for entry in config.input if not entry.optional] == ["text_input"]
    flags = {entry.name: True for entry in metadata.inputs if entry.datatype == "BOOL"}
    outputs = client.infer(MODEL, inputs("Hi", **flags | {"stream": False})).get_response().outputs
    assert [(one.name, one.datatype) for one in outputs] == [
        (one.name, one.datatype) for one in metadata.outputs
    ]
    with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*no version '2'"):
        client.get_model_config(MODEL, "2")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0, "repetition_penalty": 0.25, "max_tokens": 20},
        {"temperature": 0, "presence_penalty": -2},
        {"top_k": 5, "frequency_penalty": -2},
        {"top_p": 0.25, "unknown": 1},
        {"min_p": 0.5},
        {"logit_bias": {EOS: 100}, "min_tokens": 3},
        {"logit_bias": {EOS: 100}, "ignore_eos": True, "skip_special_tokens": False},
        {"logit_bias": {65: 100}, "stop": "AAA", "include_stop_str_in_output": True},
        {"logit_bias": {65: 100}, "stop_token_ids": [65]},
    ],
)
def test_settings_mean_what_they_do_over_http(client, tiny_server, settings):
    settings = {"seed": 2**63 + 7} | settings
    (expected,) = tiny_server.call("/v1/completions", {"prompt": PROMPT} | settings)["choices"]
    as_strings = {
        key: json.dumps(value) if isinstance(value, dict) else str(value)
        for key, value in settings.items()
    }
    as_parameters = as_strings | {
        key: value
        for key, value in settings.items()
        if key != "seed" and type(value) in (int, bool)
    }
    for request in (
        {"inputs": inputs(PROMPT, settings)},
        {"inputs": inputs(PROMPT, as_strings), "parameters": {"max_tokens": 1}},
        {"inputs": inputs(PROMPT), "parameters": as_parameters},
    ):
        assert texts(client.infer(MODEL, **request)) == [PROMPT + expected["text"]]


@pytest.mark.parametrize(
    ("flags", "prefix"),
    [
        ({}, PROMPT),
        ({"stream": False, "exclude_input_in_output": False}, PROMPT),
        ({"stream": False, "exclude_input_in_output": True}, ""),
        ({"stream": True}, ""),
        ({"stream": True, "exclude_input_in_output": True}, ""),
    ],
)
@pytest.mark.parametrize("empty_final", [False, True])
def test_a_stream_holds_the_prompt_when_tritons_would(client, flags, prefix, empty_final):
    request = inputs(PROMPT, repeating("x", 600), **flags)
    with open_stream(client) as receive:
        client.async_stream_infer(
            MODEL, request, request_id="a", enable_empty_final_response=empty_final
        )
        results = until_final(receive)
    assert "".join(texts(result)[0] for result in results) == prefix + "x" * 600
    assert (len(results) > 1) == flags.get("stream", False)
    assert {result.get_response().id for result in results} == {"a"}


@pytest.mark.parametrize("stream", [False, True])
def test_further_outputs_match_http(client, tiny_server, stream):
    settings = {"n": 2, "temperature": 0, "max_tokens": 5, "logprobs": 2, "ignore_eos": True}
    expected = tiny_server.complete(prompt=PROMPT, return_tokens_as_token_ids=True, **settings)
    prompt_tokens = len(tiny_server.tokenize(PROMPT))
    with open_stream(client) as receive:
        client.async_stream_infer(MODEL, inputs(PROMPT, settings, stream=stream, **ALL_EXTRAS))
        results = until_final(receive)

    assert texts(results[-1], "finish_reason") == ["length"] * 2
    assert all("None" in texts(result, "finish_reason") for result in results[:-1])
    assert {result.as_numpy("num_input_tokens").item() for result in results} == {prompt_tokens}
    assert list(sum(result.as_numpy("num_output_tokens") for result in results)) == [5, 5]
    for choice in range(2):
        places = [
            one for result in results for one in json.loads(texts(result, "logprobs")[choice])
        ]
        assert [int(next(iter(place))) for place in places] == token_ids(expected)
        assert all([facts["rank"] for facts in place.values()] == [1, 2] for place in places)
        scores = [next(iter(place.values()))["logprob"] for place in places]
        bounds.PROTOCOLS.compare(tiny_server, scores, expected["logprobs"]["token_logprobs"])
        assert results[-1].as_numpy("cumulative_logprob")[choice] == pytest.approx(sum(scores))


def test_an_empty_object_is_no_stop_strings(client):
    settings = {"logit_bias": {65: 100}, "max_tokens": 3, "stop": {}}
    assert texts(client.infer(MODEL, inputs(PROMPT, settings))) == [PROMPT + "AAA"]


def test_only_the_requested_outputs_come(client):
    asked = [triton.InferRequestedOutput(name) for name in ("logprobs", "cumulative_logprob")]
    result = client.infer(MODEL, inputs(PROMPT, **ALL_EXTRAS), outputs=asked)
    assert result.as_numpy("text_output") is None and texts(result, "logprobs") == ["null"]
    assert result.as_numpy("cumulative_logprob")[0] < 0


@pytest.mark.parametrize("key", ["structured_outputs", "guided_decoding"])
@pytest.mark.parametrize(
    ("rules", "pattern"),
    [
        ({"regex": "[a-c]{5}"}, "[a-c]{5}"),
        ({"choice": ["yes", "no"]}, "yes|no"),
        ({"json": {"enum": [17, 42]}}, "17|42"),
        ({"json": '{"enum": [17, 42]}'}, "17|42"),
        ({"choice": ["a\ud83d"]}, "a\ufffd"),
    ],
)
def test_output_can_be_structured(client, key, rules, pattern):
    for given in (rules, json.dumps(rules)):
        request = inputs(PROMPT, {key: given}, exclude_input_in_output=True)
        assert re.fullmatch(pattern, texts(client.infer(MODEL, request))[0].strip())


def test_each_of_many_requests_in_one_stream_is_answered_once(tiny_server):
    """They are more than the queue holds, so the server has to read them as it makes room."""
    count, letters = 1500, "abcdefg"

    async def requests():
        for number in range(count):
            settings = repeating(letters[number % 7], 3) | {"n": 0 if number % 100 == 0 else 1}
            request = inputs("Hi", settings, stream=number % 2 == 0, exclude_input_in_output=True)
            yield {"model_name": MODEL, "inputs": request, "request_id": str(number)}

    async def ask():
        address = tiny_server.grpc_address
        async with triton_aio.InferenceServerClient(address, channel_args=DIRECT) as client:
            assert await client.is_model_ready(MODEL)
            return [pair async for pair in client.stream_infer(requests(), TIMEOUT)]

    answers, ends = defaultdict(str), Counter()
    for result, error in asyncio.run(ask()):
        if error:
            ends[int(re.match(r"\[request id: (\d+)\] n must be", error.message())[1])] += 1
            continue
        number = int(result.get_response().id)
        assert ends[number] == 0
        answers[number] += texts(result)[0]
        ends[number] += is_final(result)
    assert ends == dict.fromkeys(range(count), 1)
    assert answers == {n: letters[n % 7] * 3 for n in range(count) if n % 100}


@pytest.mark.parametrize("stream", [False, True])
def test_cancelling_a_stream_stops_all_of_its_requests(client, tiny_server, stream):
    before = tiny_server.outcomes("cancelled")
    with open_stream(client):
        for _ in range(3):
            client.async_stream_infer(MODEL, inputs("Hi", repeating("x", None), stream=stream))
        tiny_server.wait_for_load(running=3, waiting=0)
    tiny_server.wait_for_load(running=0, waiting=0)
    assert tiny_server.outcomes("cancelled") == before + 3


@pytest.mark.parametrize(
    ("request_inputs", "message"),
    [
        ([tensor("stream", True)], "text_input is missing"),
        (inputs("Hi") * 2, "text_input is given twice"),
        (inputs(True), "text_input has the datatype 'BOOL'; send BYTES"),
        (inputs(b"\xff"), "text_input is not valid UTF-8"),
        (inputs("a" * 40000), "This model's maximum context length is"),
        (inputs("Hi", image="AAAA"), "'image' is not supported; this server takes text only"),
        (inputs("Hi", stream=True, exclude_input_in_output=False), "cannot be false"),
        (inputs("Hi", "{"), "sampling_parameters must be a JSON object"),
        (inputs("Hi", "[" * 100), "levels deep"),
        (inputs("Hi", " " * (2 << 20)), "larger than 1 MiB"),
        (inputs("Hi", {"temperature": "warm"}), "temperature must be a number"),
        (inputs("Hi", {"max_tokens": 1.5}), "max_tokens must be a whole number"),
        (inputs("Hi", {"n": 2**64 - 1}), "n must be"),
        (inputs("Hi", {"stop": [1]}), "stop must be a string or"),
        (inputs("Hi", {"stop_token_ids": [2**32]}), "stop_token_ids must be"),
        (inputs("Hi", {"logit_bias": {"a": 1}}), "logit_bias must map"),
        (inputs("Hi", {"lora_name": "doll"}), "lora_name is not supported"),
        (inputs("Hi", {"n_predict": 3}), "n_predict is not supported"),
        (inputs("Hi", {"mirostat": 2}), "mirostat is not supported"),
        (inputs("Hi", {"guided_decoding": {"grammar": "root"}}), "grammar is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_fails_alone(client, request_inputs, message):
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{message}"):
        client.infer(MODEL, request_inputs)
    with open_stream(client) as receive:
        client.async_stream_infer(MODEL, request_inputs, request_id="bad")
        with pytest.raises(InferenceServerException, match=f"request id: bad.*{message}"):
            receive()
        client.async_stream_infer(MODEL, inputs("Hi", repeating("x", 2)))
        assert texts(receive()) == ["Hixx"]


def test_a_header_makes_errors_end_the_stream(client):
    with open_stream(client, headers={"triton_grpc_error": "true"}) as receive:
        client.async_stream_infer(MODEL, inputs("Hi", repeating("x", None)))
        client.async_stream_infer(MODEL, inputs("Hi", {"top_p": 2}))
        with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*top_p"):
            receive()


def test_typed_contents_are_read_and_malformed_tensors_are_named(client):
    text = {"name": "text_input", "datatype": "BYTES", "shape": [1]}
    typed = text | {"contents": {"bytes_contents": [b"Hi"]}}
    flag = {"name": "exclude_input_in_output", "datatype": "BOOL", "shape": [1]}
    cases = {
        "": {"inputs": [typed, flag | {"contents": {"bool_contents": [True]}}]},
        "has 0 values in bytes_contents": {"inputs": [text]},
        "must have the shape [1]": {"inputs": [typed | {"shape": [2**62, 4]}]},
        "has 2 entries for 1 inputs": {"inputs": [text], "raw_input_contents": [b"", b""]},
        "besides raw_input_contents": {"inputs": [typed], "raw_input_contents": [b""]},
        "is not one raw string": {"inputs": [text], "raw_input_contents": [b"\xff\xff\xff\xff"]},
        "send a 4-byte length": {"inputs": [text], "raw_input_contents": [b"\0"]},
        "has 0 raw bytes": {"inputs": [flag], "raw_input_contents": [b""]},
        "the output 'x' does not exist": {"inputs": [typed], "outputs": [{"name": "x"}]},
        "no version '2'": {"inputs": [typed], "model_version": "2"},
    }
    settings = {"logit_bias": {"string_param": '{"120": 100}'}, "max_tokens": {"uint64_param": 2}}
    requests = [
        service_pb2.ModelInferRequest(id=message, parameters=settings, **fields)
        for message, fields in cases.items()
    ]
    stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(client._channel)
    responses = {one.infer_response.id: one for one in stub.ModelStreamInfer(iter(requests))}
    assert responses.keys() == cases.keys()
    assert texts(triton.InferResult(responses.pop("").infer_response)) == ["xx"]
    for message, response in responses.items():
        assert message in response.error_message.removeprefix(f"[request id: {message}]")
        assert is_final(triton.InferResult(response.infer_response))
