"""The fields of a chat request and its reply, also under other servers' names for them."""

import json

import pytest
from openai.types import completion_create_params as completion_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params

from tests.support.weather_server import CALLS, GREETING, THOUGHT, TIME, WEATHER, weather_server

PATH = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, TIME)]


def asking(text, /, **fields):
    return {"model": "any", "messages": [{"role": "user", "content": text}], **fields}


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with weather_server(tmp_path_factory.mktemp("weather")) as both:
        yield both


@pytest.fixture
def server(served):
    return served[0]


def test_calls_and_reasoning_have_the_clients_types_and_join_up(served):
    server, client = served
    body = asking("Call.", tools=TOOLS)
    whole = ChatCompletion.model_validate(server.call(PATH, body), strict=True)
    for chunk in server.stream(PATH, body | {"stream_options": {"include_usage": True}}):
        last = ChatCompletionChunk.model_validate(chunk, strict=True)
    assert last.usage.completion_tokens_details == whole.usage.completion_tokens_details
    assert whole.usage.completion_tokens_details.reasoning_tokens > 0
    assert whole.usage.prompt_tokens_details.cached_tokens == 0
    assert last.usage.prompt_tokens_details.cached_tokens > 0

    with client.chat.completions.stream(**body) as stream:
        joined = stream.get_final_completion()
    for (choice,) in (whole.choices, joined.choices):
        calls = [call.function for call in choice.message.tool_calls]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert choice.message.reasoning_content.strip() == THOUGHT


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"tool_choice": "none"}, set()),
        ({"parallel_tool_calls": False}, {"get_weather"}),
        ({"tool_choice": named("get_time")}, {"get_time"}),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "required", "tools": [named("get_time")]},
                }
            },
            {"get_time"},
        ),
    ],
)
def test_tool_choice(server, fields, names):
    body = asking("Call.", tools=TOOLS, temperature=0, max_tokens=200, **fields)
    message = server.call(PATH, body)["choices"][0]["message"]
    assert {call["function"]["name"] for call in message.get("tool_calls", [])} == names


def test_legacy_functions_are_answered_and_continued_in_their_own_shape(served):
    _, client = served
    body = asking("Call.", functions=[WEATHER, TIME], function_call="auto")
    with client.chat.completions.stream(**body) as stream:
        joined = stream.get_final_completion()
    for (choice,) in (joined.choices, client.chat.completions.create(**body).choices):
        call = choice.message.function_call
        assert (call.name, json.loads(call.arguments)) == CALLS[0]
        assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    body["messages"] += [choice.message, {"role": "function", "name": call.name, "content": "1"}]
    assert client.chat.completions.create(**body).choices[0].message.content == "It rains."


def test_tokenize_sees_tools_in_their_key_order_and_past_reasoning(server):
    schema = {"type": "object", "properties": {"z": {}, "a": {}, "m": {}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    body = asking("Hi", tools=tools)
    body["messages"].append({"role": "assistant", "content": "Yes.", "reasoning": "Pondered."})
    tokens = server.call("/tokenize", body)["tokens"]
    prompt = server.call("/detokenize", {"tokens": tokens})["prompt"]
    assert json.dumps(schema) in prompt and "<think>Pondered.</think>" in prompt
    assert server.call(PATH, body | {"max_tokens": 0})["usage"]["prompt_tokens"] == len(tokens)


def test_the_last_of_a_repeated_key_counts(server):
    assert server.call("/tokenize", b'{"prompt": "a", "prompt": "bb"}')["count"] == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"enum": [17]}}}},
        {"guided_json": {"enum": [17]}},
        {"guided_json": '{"enum": [17]}'},
        {"guided_regex": "17"},
        {"guided_choice": ["17"]},
        {"structured_outputs": {"json": {"enum": [17]}}},
        {"structured_outputs": {"regex": "17"}},
        {"json_schema": {"enum": [17]}},
        {"json_schema": '{"enum": [17]}'},
        {"response_format": {"type": "json_object", "schema": {"enum": [17]}}},
        {"response_format": {"schema": {"enum": [17]}}},
        {"response_format": {"type": "json", "value": {"enum": [17]}}},
        {"response_format": {"type": "regex", "value": "17"}},
        {"text": {"format": {"type": "json_schema", "schema": {"enum": [17]}}}},
        {"format": {"enum": [17]}},
        {"regex": "17"},
        {"structured_outputs": {"choice": ["17"]}, "response_format": {"type": "text"}},
    ],
)
def test_each_way_to_ask_for_a_format(server, fields):
    body = asking("Hi", max_tokens=100, temperature=0, reasoning_effort="none", **fields)
    reply = server.call(PATH, body)
    assert reply["choices"][0]["message"]["content"].strip() == "17"
    assert server.complete(prompt="Hi", max_tokens=100, **fields)["text"].strip() == "17"
    body = {"input": "Hi", "max_output_tokens": 100, "reasoning_effort": "none", **fields}
    assert server.call("/v1/responses", body)["output"][0]["content"][0]["text"].strip() == "17"


UNBIASED = {"logit_bias": None}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"n_predict": 3, "max_tokens": 9}, {"max_tokens": 3}),
        ({"n_predict": -1, "max_tokens": 9}, {"max_tokens": 9}),
        ({"num_predict": 3}, {"max_tokens": 3}),
        ({"max_new_tokens": 3}, {"max_tokens": 3}),
        ({"max_output_tokens": 3}, {"max_tokens": 3}),
        ({"n_cmpl": 2}, {"n": 2}),
        ({"repeat_penalty": 0.01, **UNBIASED}, {"repetition_penalty": 0.01, **UNBIASED}),
        ({"stop_sequences": ["a"]}, {"stop": ["a"]}),
        ({"stop": "a", "no_stop_trim": True}, {"stop": "a", "include_stop_str_in_output": True}),
        ({"stop": "a", "min_new_tokens": 5}, {"stop": "a", "min_tokens": 5}),
        ({"temperature": None, "do_sample": False, **UNBIASED}, UNBIASED),
        ({"temperature": 99, "sampling_seed": 7}, {"temperature": 99, "seed": 7}),
        ({"format": "json"}, {"response_format": {"type": "json_object"}}),
    ],
)
def test_other_servers_names_for_a_setting_are_honoured(tiny_server, theirs, ours):
    def texts(fields):
        body = {"prompt": "Hi", "temperature": 0, "logit_bias": {ord("a"): 100}} | fields
        return [choice["text"] for choice in tiny_server.call("/v1/completions", body)["choices"]]

    assert texts(theirs) == texts(ours)


def test_a_negative_n_predict_lifts_the_default_limit(server):
    assert server.complete(prompt="Call.")["finish_reason"] == "length"
    assert server.complete(prompt="Call.", n_predict=-1)["finish_reason"] == "stop"


@pytest.mark.parametrize(
    "fields",
    [
        {"think": False},
        {"think": "none"},
        {"enable_thinking": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
        {"reasoning": {"effort": "none"}},
    ],
)
def test_each_way_to_switch_reasoning_off(server, fields):
    def prompt(**fields):
        return server.call("/tokenize", asking("Hi", **fields))["tokens"]

    assert prompt(**fields) == prompt(reasoning_effort="none") != prompt()


FOREIGN = {
    # The first value switches the feature on, and clients send the second by default.
    "grammar": ('root ::= "a"', ""),
    "ebnf": ('root ::= "a"', None),
    "mirostat": (2, 0),
    "typical_p": (0.5, 1.0),
    "top_n_sigma": (1, -1),
    "dry_multiplier": (0.8, 0.0),
    "n_probs": (3, 0),
    "samplers": (["temperature", "top_k"], []),
    "lora": ([{"id": 0, "scale": 1}], []),
    "system": ("Be brief.", ""),
    "options": ({"num_ctx": 4096, "num_predict": 1}, {"num_ctx": 4096}),
    "parameters": ({"max_new_tokens": 1}, {"max_new_tokens": None}),
    "sampling_params": ({"max_new_tokens": 1}, {}),
    "stop_regex": ("a+", None),
    "adapter_id": ("doll", None),
    "reasoning_format": ("none", "auto"),
    "separate_reasoning": (False, True),
    "format": ("yaml", ""),
}


@pytest.mark.parametrize("path", [PATH, "/v1/completions", "/v1/responses"])
def test_what_only_other_servers_do_is_refused_unless_it_is_off(server, path):
    body = {PATH: asking("Hi"), "/v1/completions": {"prompt": "Hi"}}.get(path, {"input": "Hi"})
    for field, (value, _) in FOREIGN.items():
        assert server.refusal(path, body | {field: value})["param"] == field
    window = {"repeat_last_n": 64}
    assert server.refusal(path, body | window | {"repeat_penalty": 1.1})["param"] == "repeat_last_n"
    server.call(path, body | window | {field: off for field, (_, off) in FOREIGN.items()})


@pytest.mark.parametrize("nothing", [False, [], ""])
def test_an_empty_suffix_or_continuation_asks_for_nothing(server, nothing):
    plain = asking("Hi")
    body = plain | {"suffix": nothing, "continue_final_message": nothing}
    assert server.call("/tokenize", body) == server.call("/tokenize", plain)
    assert server.call(PATH, body)["choices"] == server.call(PATH, plain)["choices"]


REFUSED = {
    "audio": {"voice": "alloy", "format": "wav"},
    "modalities": ["audio"],
    "moderation": {"model": "m"},
    "web_search_options": {"search_context_size": "low"},
    "suffix": "x",
    "best_of": 2,
}
HARMLESS = {
    "metadata": {"a": "b"},
    "prediction": {"type": "content", "content": "x"},
    "prompt_cache_key": "k",
    "prompt_cache_options": {"mode": "implicit"},
    "prompt_cache_retention": "24h",
    "safety_identifier": "s",
    "service_tier": "flex",
    "store": True,
    "user": "u",
    "verbosity": "low",
}
HONOURED = """echo frequency_penalty function_call functions logit_bias logprobs max_tokens
max_completion_tokens messages model n parallel_tool_calls presence_penalty prompt reasoning_effort
response_format seed stop stream_options temperature tool_choice tools top_logprobs top_p"""


def test_every_field_of_the_client_is_accounted_for(server):
    modules = (chat_params, completion_params)
    known = {key for module in modules for key in module.CompletionCreateParamsBase.__annotations__}
    assert {*REFUSED, *HARMLESS, *HONOURED.split()} == known
    reply = server.call(PATH, asking("Hi", **HARMLESS))
    assert reply["choices"][0]["message"]["content"] == GREETING


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *(({field: value}, field) for field, value in REFUSED.items()),
        ({"cache_salt": "s" * 1025}, "cache_salt"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tools": [{"function": {"name": "f", "parameters": 7}}]}, "tools[0].function.parameters"),
        ({"tools": TOOLS, "functions": [TIME]}, "functions"),
        ({"functions": [{"name": ""}]}, "functions[0].name"),
        ({"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "custom"}}, "tool_choice.type"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "guided_regex": "a"}, "guided_regex"),
        ({"structured_outputs": {"grammar": "root ::= 'a'"}}, "structured_outputs.grammar"),
        ({"guided_choice": [1]}, "guided_choice"),
    ],
)
def test_a_bad_field_is_named(server, fields, param):
    error = server.refusal(PATH, asking("Hi", stream=True, **fields))
    assert error["param"] == param
    assert error["message"].startswith(param)


@pytest.mark.parametrize("kind", ["image_url", "input_audio", "file"])
def test_only_text_is_taken(server, kind):
    assert "takes text only" in server.refusal(PATH, asking([{"type": kind, kind: {}}]))["message"]


def test_a_plain_prompt_takes_no_tools(server):
    for path in ("/v1/completions", "/tokenize"):
        assert server.refusal(path, {"prompt": "Hi", "tools": TOOLS})["param"] == "tools"
