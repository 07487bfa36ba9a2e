"""The gRPC API, through grpcio and grpcurl. HTTP, which has its own tests, is the reference."""

import base64
import json
import math
import re
import shutil
import subprocess

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.support import bounds
from tests.support.grpc_client import connect, fails_with, pb
from tests.support.server import token_ids

MESSAGES = [{"role": "user", "content": "Hi"}]
PROMPT = list(b"Once upon a time")
EOS = 1023
SCHEMA = {
    "type": "object",
    "properties": {"z": {"enum": [1, 2]}, "a": {"type": "boolean"}},
    "required": ["z", "a"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def stub(tiny_server):
    with connect(tiny_server) as stub:
        yield stub


@pytest.mark.parametrize(
    ("sampling", "stopping"),
    [
        ({"temperature": 0}, {}),
        ({"temperature": 0.5}, {}),
        ({"seed": 0}, {}),
        ({"top_k": 5}, {}),
        ({"top_p": 0.25}, {}),
        ({"min_p": 0.5}, {}),
        ({"temperature": 0, "repetition_penalty": 0.25}, {}),
        ({"temperature": 0, "presence_penalty": -2}, {}),
        ({"top_k": 5, "frequency_penalty": -2}, {}),
        ({"logit_bias": {EOS: 100}}, {"min_tokens": 3}),
        ({"logit_bias": {EOS: 100}}, {"ignore_eos": True}),
        ({"logit_bias": {65: 100}}, {"stop": ["AAA"]}),
        ({"logit_bias": {65: 100}}, {"stop_token_ids": [65]}),
    ],
)
def test_settings_mean_what_they_do_over_http(stub, tiny_server, sampling, stopping):
    sampling, stopping = {"seed": 7} | sampling, {"max_tokens": 20} | stopping
    body = {"prompt": PROMPT, "logprobs": 0, "return_tokens_as_token_ids": True}
    (expected,) = tiny_server.call("/v1/completions", body | sampling | stopping)["choices"]
    request = pb.GenerateRequest(
        prompt_tokens={"ids": PROMPT}, sampling=sampling, stopping=stopping
    )

    (whole,) = stub.Generate(request).choices
    assert (whole.text, list(whole.token_ids)) == (expected["text"], token_ids(expected))
    reason = pb.FinishReason.Name(whole.finish_reason)
    assert reason == "FINISH_REASON_" + expected["finish_reason"].upper()

    pieces = [response.choices[0] for response in stub.GenerateStream(request)]
    assert "".join(piece.text for piece in pieces) == whole.text
    assert [piece.finish_reason for piece in pieces if piece.finish_reason] == [whole.finish_reason]


def test_chat_matches_http(stub, tiny_server):
    body = {"messages": MESSAGES, "seed": 1, "max_tokens": 9}
    expected = tiny_server.call("/v1/chat/completions", body)
    request = pb.ChatRequest(messages=MESSAGES, sampling={"seed": 1}, stopping={"max_tokens": 9})
    for responses in ([stub.Chat(request)], list(stub.ChatStream(request))):
        text = "".join(response.choices[0].text for response in responses)
        assert text == expected["choices"][0]["message"]["content"]
        usage = responses[-1].usage
        assert usage.prompt_tokens + usage.completion_tokens == expected["usage"]["total_tokens"]
        assert {(response.id, response.model) for response in responses} == {
            (responses[0].id, "tiny")
        }


def test_a_batch_is_echoed_and_scored(stub, tiny_server):
    batch = {"prompts": [{"text": "Hé"}, {"tokens": {"ids": PROMPT}}]}
    request = pb.GenerateRequest(
        batch=batch, n=2, echo=True, stopping={"max_tokens": 0}, output={"logprobs": 2}
    )
    choices = stub.Generate(request).choices
    assert [choice.text for choice in choices] == ["Hé"] * 2 + ["Once upon a time"] * 2
    assert [entry.token.piece for entry in choices[0].logprobs] == [b"H", b"\xc3", b"\xa9"]
    first, *rest = choices[3].logprobs
    assert not first.token.HasField("logprob") and all(len(entry.top) == 2 for entry in rest)
    expected = tiny_server.complete(prompt=PROMPT, echo=True, max_tokens=0, logprobs=0)["logprobs"]
    scores = [entry.token.logprob for entry in rest]
    bounds.PROTOCOLS.compare(tiny_server, scores, expected["token_logprobs"][1:])


def test_tokenizing_and_model_information(stub, tiny_server):
    tokenized = stub.Tokenize(pb.TokenizeRequest(prompt="Hi"))
    assert tokenized == pb.TokenizeResponse(token_ids=[72, 105], max_context=32768)
    ids = stub.Tokenize(pb.TokenizeRequest(messages=MESSAGES)).token_ids
    text = stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text
    assert text == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert stub.GetModel(pb.GetModelRequest()) == pb.Model(
        name="tiny",
        max_context=32768,
        vocab_size=1024,
        has_chat_template=True,
        eos_token_ids=[EOS],
        created=tiny_server.call("/v1/models")["data"][0]["created"],
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "prompt is missing"),
        ({"prompt_tokens": {"ids": [1024]}}, "outside the vocabulary"),
        ({"prompt_tokens": {"ids": [1] * 32769}}, "This model's maximum context length is"),
        ({"prompt": "Hi", "sampling": {"temperature": math.nan}}, "temperature"),
        ({"prompt": "Hi", "sampling": {"logit_bias": {1: math.inf}}}, "logit_bias"),
        ({"prompt": "Hi", "n": 0}, "n must be"),
    ],
)
def test_a_bad_request_is_an_invalid_argument(stub, fields, message):
    with fails_with("INVALID_ARGUMENT", message):
        stub.Generate(pb.GenerateRequest(**fields))
    with fails_with("INVALID_ARGUMENT", message):
        next(stub.GenerateStream(pb.GenerateRequest(**fields)))


def test_an_error_has_the_param_and_code_that_http_gives(stub, tiny_server):
    expected = tiny_server.refusal("/v1/completions", {"prompt": [1] * 32769})
    with fails_with("INVALID_ARGUMENT", expected["message"]) as failure:
        stub.Generate(pb.GenerateRequest(prompt_tokens={"ids": [1] * 32769}))
    trailers = dict(failure.value.trailing_metadata())
    assert trailers == {"x-error-param": expected["param"], "x-error-code": expected["code"]}


@pytest.mark.parametrize("keep_alive", [False, True])
def test_a_stream_tells_of_acceptance_before_its_first_token(stub, tiny_server, keep_alive):
    # A prompt that is scored is never cached, and its first token comes only with the whole of it.
    request = pb.GenerateRequest(
        prompt_tokens={"ids": [1] * 32000},
        echo=True,
        output={"logprobs": 0, "keep_alive": keep_alive},
    )
    before = tiny_server.metric("spillway_generated_tokens_total")
    call = stub.GenerateStream(request, metadata=[("x-request-id", "mine")])
    assert ("x-request-id", "mine") in call.initial_metadata()
    if keep_alive:
        assert not next(call).choices
    call.cancel()
    tiny_server.wait_for_load(running=0, waiting=0)
    assert tiny_server.metric("spillway_generated_tokens_total") == before


def test_a_repeated_prompt_reports_the_cached_tokens_that_http_does(stub, tiny_server):
    prompt = list(range(200, 300))
    request = pb.GenerateRequest(prompt_tokens={"ids": prompt}, stopping={"max_tokens": 1})
    first, second = (stub.Generate(request).usage.cached_tokens for _ in range(2))
    usage = tiny_server.call("/v1/completions", {"prompt": prompt, "max_tokens": 1})["usage"]
    assert first == 0 < second == usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("response_format", "fields", "pattern"),
    [
        ({"json_object": True}, {"response_format": {"type": "json_object"}}, r"(?s)\s*\{.*"),
        (
            {"json_schema": json.dumps(SCHEMA)},
            {"guided_json": SCHEMA},
            r'\s*\{\s*"z":\s*[12],\s*"a":\s*(true|false)\s*\}',
        ),
        ({"regex": "[a-c]{5}"}, {"guided_regex": "[a-c]{5}"}, "[a-c]{5}"),
        ({"choice": {"texts": ["yes", "no"]}}, {"guided_choice": ["yes", "no"]}, "yes|no"),
    ],
)
def test_structured_output_matches_http(stub, tiny_server, response_format, fields, pattern):
    spaces = dict.fromkeys(b" \n\t\r", -100)
    sampling, stopping = {"seed": 3, "logit_bias": spaces}, {"max_tokens": 60}
    settings = {"sampling": sampling, "stopping": stopping, "response_format": response_format}
    body = fields | sampling | stopping
    (completion,) = tiny_server.call("/v1/completions", {"prompt": "Hi"} | body)["choices"]
    (chat,) = tiny_server.call("/v1/chat/completions", {"messages": MESSAGES} | body)["choices"]

    text = stub.Generate(pb.GenerateRequest(prompt="Hi", **settings)).choices[0].text
    assert text == completion["text"] and re.fullmatch(pattern, text)
    responses = stub.ChatStream(pb.ChatRequest(messages=MESSAGES, **settings))
    assert "".join(one.choices[0].text for one in responses) == chat["message"]["content"]


def test_other_methods_refuse_bad_requests_too(stub):
    with fails_with("INVALID_ARGUMENT", "chat_template_kwargs"):
        stub.Chat(pb.ChatRequest(messages=MESSAGES, template_options={"kwargs_json": "[" * 99999}))
    with fails_with("INVALID_ARGUMENT", "unknown mode 9"):
        stub.Chat(pb.ChatRequest(messages=MESSAGES, tool_choice={"mode": 9}))
    with fails_with("INVALID_ARGUMENT", "response_format"):
        stub.Chat(pb.ChatRequest(messages=MESSAGES, response_format={"json_schema": "{"}))
    with fails_with("INVALID_ARGUMENT", "exactly one"):
        stub.Tokenize(pb.TokenizeRequest())
    with fails_with("INVALID_ARGUMENT", "outside the vocabulary"):
        stub.Detokenize(pb.DetokenizeRequest(token_ids=[-1]))
    with fails_with("RESOURCE_EXHAUSTED"):
        stub.Tokenize(pb.TokenizeRequest(prompt="a" * (33 << 20)))


def test_health_knows_the_service_by_name(stub):
    health = HealthStub(stub.channel)
    for name in ("", "spillway.v1.Inference", "inference.GRPCInferenceService"):
        assert health.Check(HealthCheckRequest(service=name)).status == HealthCheckResponse.SERVING
    with fails_with("NOT_FOUND"):
        health.Check(HealthCheckRequest(service="other"))


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_works_through_reflection(tiny_server):
    def grpcurl(*arguments, data="{}"):
        command = ["grpcurl", "-plaintext", "-d", data, tiny_server.grpc_address, *arguments]
        return subprocess.check_output(command, text=True)

    services = {"spillway.v1.Inference", "inference.GRPCInferenceService", "grpc.health.v1.Health"}
    assert services <= set(grpcurl("list").split())
    described = grpcurl("describe")
    assert "rpc ChatStream" in described and "rpc Watch" in described
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    request = '{"prompt": "Hi", "stopping": {"max_tokens": 3, "ignore_eos": true}}'
    assert "FINISH_REASON_LENGTH" in grpcurl("spillway.v1.Inference/GenerateStream", data=request)
    text = {"name": "text_input", "datatype": "BYTES", "contents": {"bytes_contents": ["SGk="]}}
    request = json.dumps({"inputs": [text]})
    reply = json.loads(grpcurl("inference.GRPCInferenceService/ModelStreamInfer", data=request))
    assert base64.b64decode(reply["infer_response"]["raw_output_contents"][0])[4:6] == b"Hi"
