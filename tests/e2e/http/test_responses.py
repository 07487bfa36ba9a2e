"""/v1/responses, through openai-python and against its types."""

import json

import openai
import pydantic
import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from tests.e2e.http.responses_client import EVENT, PATH, streamed, whole, without_ids
from tests.support.openai_client import openai_client
from tests.support.paused_server import paused_server
from tests.support.weather_server import CALLS, GREETING, THOUGHT, TIME, WEATHER, weather_server

TOOLS = [{"type": "function", **WEATHER}, {"type": "function", **TIME}]
LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}


class Forecast(pydantic.BaseModel):
    city: str
    rain: bool


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with weather_server(tmp_path_factory.mktemp("weather")) as both:
        yield both


@pytest.fixture
def server(served):
    return served[0]


@pytest.fixture
def client(served):
    return served[1]


def test_a_string_gets_a_message(client, server):
    response = client.responses.create(model="any", input="Hi", metadata={"a": "b"})
    assert (response.output_text, response.status) == (GREETING, "completed")
    assert (response.metadata, response.to_dict()["store"]) == ({"a": "b"}, False)
    chat = server.call("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]})
    usage = response.usage
    assert usage.input_tokens == chat["usage"]["prompt_tokens"]
    assert usage.output_tokens == chat["usage"]["completion_tokens"]
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ({"input": "Hi", "temperature": 0, "top_p": 1}, ["message"]),
        ({"input": "Think.", "reasoning": {"effort": "low"}}, ["reasoning", "message"]),
        ({"input": "Think.", **LOGPROBS}, ["reasoning", "message"]),
        ({"input": "Call.", "tools": TOOLS}, ["reasoning", "function_call", "function_call"]),
        ({"input": "Think.", "max_output_tokens": 3}, ["reasoning"]),
        ({"input": "Hi", "max_output_tokens": 0}, []),
        ({"input": "Hi", "stop": "He"}, ["message"]),
    ],
)
def test_events_add_up_to_the_unstreamed_response(server, body, kinds):
    response = whole(server, body)
    assert [item.type for item in response.output] == kinds
    first, second, *middle, last = streamed(server, body)
    assert (first.type, second.type) == ("response.created", "response.in_progress")
    assert (first.response.output, first.response.id) == ([], last.response.id)
    assert (last.type, last.response.status) == (f"response.{response.status}", response.status)
    assert without_ids(last.response) == without_ids(response)

    assert [event.output_index for event in middle] == sorted(e.output_index for e in middle)
    for index, item in enumerate(last.response.output):
        added, *inner, done = (event for event in middle if event.output_index == index)
        assert (added.type, added.item.id) == ("response.output_item.added", item.id)
        assert (done.type, done.item) == ("response.output_item.done", item)
        assert {event.item_id for event in inner} == {item.id}
        joined = "".join(event.delta for event in inner if event.type.endswith(".delta"))
        if item.type == "function_call":
            assert joined == inner[-1].arguments == item.arguments
        else:
            assert inner[0].type == "response.content_part.added"
            assert joined == inner[-2].text == inner[-1].part.text == item.content[0].text


def test_reasoning_is_an_item_and_has_no_logprobs(server):
    response = whole(server, {"input": "Think.", **LOGPROBS})
    reasoning, message = response.output
    assert reasoning.content[0].text.strip() == THOUGHT
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    logprobs = message.content[0].logprobs
    assert b"".join(bytes(entry.bytes) for entry in logprobs).decode().strip() == GREETING
    assert all(entry.top_logprobs[0].logprob == entry.logprob for entry in logprobs)


def test_a_stream_that_was_cut_short_ends_as_incomplete(client):
    with client.responses.stream(model="any", input="Hi", max_output_tokens=2) as stream:
        *earlier, last = stream
    assert last.type == "response.incomplete"
    assert "response.completed" not in {event.type for event in earlier}
    response = last.response
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"
    assert response.output_text == GREETING[:8]


def test_parsed_output(client):
    ask = {"model": "any", "input": "Forecast.", "text_format": Forecast}
    response = client.responses.parse(**ask)
    assert response.output_parsed == Forecast(city="Oslo", rain=True)
    assert response.text.format.name == "Forecast"
    with client.responses.stream(**ask) as stream:
        assert stream.get_final_response().output_parsed == response.output_parsed


def test_the_format_constrains_a_model_that_would_say_something_else(server):
    schema = {"enum": ["yes"]}
    text = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
    body = {"input": "Hi", "text": text, "reasoning": {"effort": "none"}, "temperature": 0}
    response = whole(server, body | {"max_output_tokens": 100})
    assert json.loads(response.output_text) == "yes"
    assert response.text.format.schema_ == schema


def test_a_tool_loop_sends_the_output_back_as_input(client):
    items = [{"role": "user", "content": "Call."}]
    tools = [{"type": "web_search"}, *TOOLS]
    with client.responses.stream(model="any", input=items, tools=tools) as stream:
        first = stream.get_final_response()
    calls = first.output[1:]
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert [tool.name for tool in first.tools] == ["get_weather", "get_time"]
    items += first.output
    items += [{"type": "function_call_output", "call_id": c.call_id, "output": "1"} for c in calls]
    second = client.responses.create(model="any", input=items, tools=tools)
    assert second.output_text == "It rains."
    assert second.usage.input_tokens_details.cached_tokens > 0


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("none", set()),
        ("required", {"get_weather", "get_time"}),
        ({"type": "function", "name": "get_time"}, {"get_time"}),
        (
            {
                "type": "allowed_tools",
                "mode": "required",
                "tools": [{"type": "function", "name": "get_weather"}],
            },
            {"get_weather"},
        ),
    ],
)
def test_tool_choice(server, choice, names):
    body = {"input": "Call.", "tools": TOOLS, "tool_choice": choice, "temperature": 0}
    response = whole(server, body | {"max_output_tokens": 200})
    assert {item.name for item in response.output if item.type == "function_call"} == names
    assert response.model_dump()["tool_choice"] == choice


def test_items_reach_the_template_as_a_chat(server):
    def parts(kind, *texts):
        return [{"type": kind, "text": text} for text in texts]

    def call(name):
        function = {"name": name, "arguments": {"a": 1}}
        return {"id": name * 9, "type": "function", "function": function}

    items = [
        {"role": "system", "content": "Be kind."},
        {"type": "message", "role": "user", "content": parts("input_text", "a", "b")},
        {"type": "reasoning", "summary": [], "content": parts("reasoning_text", "Hm.")},
        {"role": "assistant", "content": parts("output_text", "Wait.")},
        *(
            {"type": "function_call", "call_id": name * 9, "name": name, "arguments": '{"a": 1}'}
            for name in "fg"
        ),
        {"type": "function_call_output", "call_id": "f" * 9, "output": parts("input_text", "1")},
        {"type": "reasoning", "summary": parts("summary_text", "Unanswered.")},
        {"role": "user", "content": "So?"},
    ]
    turn = {"content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [call("f"), call("g")]}
    expected = [
        {"role": "system", "content": "Be brief.\n\nBe kind."},
        {"role": "user", "content": "a\nb"},
        {"role": "assistant", "thinking": "Hm.", **turn},
        {"role": "tool", "content": "1", "tool_call_id": "f" * 9},
        {"role": "user", "content": "So?"},
    ]
    body = {"instructions": "Be brief.", "input": items}
    whole(server, body | {"chat_template_kwargs": {"expected": expected}})
    error = server.refusal(PATH, body | {"chat_template_kwargs": {"expected": expected[1:]}})
    assert error["param"] == "input"


REFUSED = {
    "previous_response_id": "resp_1",
    "conversation": {"id": "conv_1"},
    "background": True,
    "background_options": {"completion_window": "2h"},
    "context_management": [{"type": "compaction"}],
    "moderation": {"model": "m"},
    "prompt": {"id": "pmpt_1"},
}
HARMLESS = {
    "access_programs": {"cyber": "standard"},
    "image": {"context_compression": "auto"},
    "max_tool_calls": 1,
    "prompt_cache_key": "k",
    "prompt_cache_options": {"mode": "implicit"},
    "prompt_cache_retention": "24h",
    "safety_identifier": "s",
    "service_tier": "flex",
    "storage_routing": {"routing_key": "k"},
    "store": True,
    "stream_options": {"include_obfuscation": False},
    "truncation": "auto",
    "user": "u",
}
HONOURED = """include input instructions max_output_tokens metadata model parallel_tool_calls
reasoning temperature text tool_choice tools top_logprobs top_p"""


def test_every_field_of_the_client_is_accounted_for(server):
    assert {*REFUSED, *HARMLESS, *HONOURED.split()} == set(ResponseCreateParamsBase.__annotations__)
    assert whole(server, {"input": "Hi", **HARMLESS}).output_text == GREETING
    assert whole(server, {"input": "Hi", **dict.fromkeys(REFUSED)}).output_text == GREETING


@pytest.mark.parametrize(
    ("change", "param"),
    [
        *(({field: value}, field) for field, value in REFUSED.items()),
        ({"input": None}, "input"),
        ({"input": 7}, "input"),
        ({"input": [{"id": "msg_1"}]}, "input[0].type"),
        ({"input": [{"role": "wizard", "content": ""}]}, "input[0].role"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].type",
        ),
        ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice.type"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "mcp"}, {"type": "function", "name": ""}]}, "tools[1].name"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format"),
        ({"n": 2}, "n"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_a_bad_field_is_named_before_the_stream(server, change, param):
    error = server.refusal(PATH, {"input": "Hi", "stream": True} | change)
    assert error["param"] == param
    assert error["message"].startswith(param)


def test_nothing_is_truncated_or_stored(client):
    with pytest.raises(openai.BadRequestError, match=r"maximum context length is.*truncation"):
        client.responses.create(model="any", input="a" * 40_000, truncation="auto")
    with pytest.raises(openai.NotFoundError, match="stores no responses"):
        client.responses.retrieve("resp_1")


def test_a_failure_in_mid_stream_raises_in_the_client(tiny_moe_model, tmp_path):
    with paused_server(tiny_moe_model, tmp_path / "pipe", "--drain-timeout", 0) as server:
        body = {"input": "Hi", "ignore_eos": True, "stream": True}
        client = openai_client(server)
        with client, server.open(PATH, body) as raw:
            stream = client.responses.create(model="any", input="Hi", stream=True, extra_body=body)
            server.process.terminate()
            last_lines = raw.read().decode().split("\ndata: ")[-2:]
            with pytest.raises(openai.APIError, match="shutting down"):
                list(stream)
    error, failed = (EVENT.validate_json(line.split("\n")[0], strict=True) for line in last_lines)
    assert (error.type, failed.type) == ("error", "response.failed")
    assert (failed.response.status, failed.response.error.message) == ("failed", error.message)


def test_a_stop_string_can_be_kept(server):
    body = {"input": "Hi", "stop": GREETING[2:4]}
    assert whole(server, body).output_text == GREETING[:2]
    assert whole(server, body | {"include_stop_str_in_output": True}).output_text == GREETING[:4]
