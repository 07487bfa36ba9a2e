"""A bad request gets a 4xx that names its fault, and harms no other."""

import itertools
import json
import random

import pytest

COMPLETION = {"prompt": "Hi", "max_tokens": 2}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
TOOL = {"type": "function", "function": {"name": "f"}}

BAD_VALUES = {
    "model": [7],
    "prompt": [None, "", [], [[]], 7, {}, [1.5], [-1], [1024], [2**40], [1, "a"], ["a"] * 257],
    "n": [0, -1, 257, 2**64 - 1, 1.5],
    "stream": ["yes", 1],
    "stream_options": [True],
    "temperature": [-0.1, 1e308, "hot", [1]],
    "top_p": [-1, 1.01],
    "top_k": [-2, 0.5, 1e30],
    "min_p": [2],
    "repetition_penalty": [0, -1],
    "presence_penalty": [2.5],
    "frequency_penalty": [-2.5],
    "seed": ["7", 2**70],
    "logit_bias": [[1], {"x": 1}, {"1": "x"}, {"1": 101}, {"1024": 1}, {"-1": 1}, {"9" * 30: 1}],
    "max_tokens": [-1, "2", True],
    "max_completion_tokens": [-1],
    "min_tokens": [-1, 3],
    "stop": [7, [7], {"a": "b"}, [""], ["a"] * 65, "a" * 1025],
    "stop_token_ids": [7, [1024], [1] * 1025],
    "logprobs": [-1, 21],
    "suffix": ["x"],
    "best_of": [2],
    "guided_regex": [7],
    "prompt_logprobs": [0],
}
BAD_CHAT_VALUES = {
    "messages": [None, [], "Hi", ["Hi"], CHAT["messages"] * 16385],
    "logprobs": [3],
    "top_logprobs": [2, 21],
    "chat_template_kwargs": ["x", {"a": [0] * 9000}],
    "echo": [True],
    "tools": [TOOL, ["f"]],
    "tool_choice": ["required", TOOL, 7],
    "response_format": ["json", {"type": "json_schema"}],
    "modalities": [["text", "audio"]],
}
BAD_MESSAGES = {
    "messages[0].role": [{"content": "Hi"}, {"role": "wizard", "content": "Hi"}],
    "messages[0].content": [{"role": "user"}, {"role": "user", "content": 7}],
    "messages[0].content[0].type": [{"role": "user", "content": [{"type": "image_url"}]}],
    "messages[0].content[0].text": [{"role": "user", "content": [{"type": "text"}]}],
    "messages[0].tool_calls[0].function": [{"role": "assistant", "tool_calls": [{}]}],
}


def assert_names(server, path, body, param):
    error = server.refusal(path, {"stream": True} | body)
    assert (error["param"], error["type"]) == (param, "invalid_request_error"), body
    assert error["message"].startswith(param) and len(error["message"]) < 200


@pytest.mark.parametrize("field", BAD_VALUES)
def test_a_bad_completion_field_is_named(tiny_server, field):
    for value in BAD_VALUES[field]:
        assert_names(tiny_server, "/v1/completions", COMPLETION | {field: value}, field)


@pytest.mark.parametrize("field", BAD_CHAT_VALUES)
def test_a_bad_chat_field_is_named(tiny_server, field):
    for value in BAD_CHAT_VALUES[field]:
        assert_names(tiny_server, "/v1/chat/completions", CHAT | {field: value}, field)


@pytest.mark.parametrize("param", BAD_MESSAGES)
def test_a_bad_part_of_a_message_is_named(tiny_server, param):
    for message in BAD_MESSAGES[param]:
        assert_names(tiny_server, "/v1/chat/completions", {"messages": [message]}, param)


def test_bad_tokenizer_requests_are_named(tiny_server):
    for body in ({}, {"prompt": [1]}, COMPLETION | CHAT):
        assert_names(tiny_server, "/tokenize", body, "prompt")
    for tokens in (None, "a", [-1], [1024], [[1]]):
        assert_names(tiny_server, "/detokenize", {"tokens": tokens}, "tokens")


def test_values_that_ask_for_nothing_are_served(tiny_server):
    neutral = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}}
    neutral |= {"suffix": "", "best_of": 1, "modalities": ["text"], "stop": [], "top_k": -1.0}
    assert tiny_server.call("/v1/chat/completions", CHAT | neutral)["choices"]


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/responses", "/tokenize"])
def test_a_body_that_is_no_json_object_is_refused(tiny_server, path):
    for body, cause in [
        (b"", "not valid JSON"),
        (b'{"prompt": "Hi"', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (rb'{"prompt": "\ud83"}', "not valid JSON"),
        (b'{"temperature": NaN}', "not valid JSON"),
        (b'{"temperature": 1e999}', "too large"),
        (b"[]", "must be a JSON object"),
        (b"[" * 1_000_000, "64 levels"),
        (b"[" + b"0," * 4_200_000 + b"0]", "4194304 JSON values"),
    ]:
        assert cause in tiny_server.refusal(path, body)["message"]


def test_half_a_surrogate_pair_is_read_as_the_replacement_character(tiny_server):
    halves = ["\ud83d", "\ude00", "\\", "ud83d", "é"]
    for parts in itertools.product(halves, repeat=3):
        text = "".join(parts)
        whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        assert tiny_server.tokenize(text) == tiny_server.tokenize(whole), ascii(text)
    schema = json.dumps({"const": "a\ud83d"})
    answer = tiny_server.complete(prompt="Hi", guided_json=schema, max_tokens=99)
    assert json.loads(answer["text"]) == "a\ufffd"


def test_unknown_routes_and_methods_get_the_error_object(tiny_server):
    assert "/v1" in tiny_server.refusal("/chat/completions", CHAT, status=404)["message"]
    assert "POST" in tiny_server.refusal("/v1/completions", status=405)["message"]
    assert "GET" in tiny_server.refusal("/health", status=405, method="DELETE")["message"]


def test_no_mix_of_odd_values_gets_a_500_or_changes_later_answers(tiny_server):
    odd = [None, True, 0, 1, -1, 2, 0.5, 1e-300, 2**31, -(2**63), "", "a", "\0", [], [0], [[0]], {}]
    fields = sorted({*BAD_VALUES, *BAD_CHAT_VALUES, "ignore_eos"} - {"max_completion_tokens"})
    fields.remove("max_tokens")
    fields += ["input", "instructions", "text", "reasoning", "include", "functions", "guided_json"]
    before = tiny_server.complete(**COMPLETION, logprobs=1)
    generator = random.Random(0)
    statuses = set()
    for _ in range(600):
        path = generator.choice(["/v1/completions", "/v1/chat/completions", "/v1/responses"])
        changes = {field: generator.choice(odd) for field in generator.sample(fields, 2)}
        status, text = tiny_server.request(path, COMPLETION | CHAT | {"input": "Hi"} | changes)
        assert status in (200, 400), (changes, text)
        assert changes.get("stream") is True or json.loads(text)
        statuses.add(status)
    assert statuses == {200, 400}
    assert tiny_server.complete(**COMPLETION, logprobs=1) == before
