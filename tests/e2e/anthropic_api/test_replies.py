"""The Messages API's replies and streams, as Anthropic's SDK reads them."""

import json
import re
import secrets

import pytest
from anthropic import beta_tool
from pydantic import BaseModel

from tests.e2e.anthropic_api.cues import (
    CITIES,
    FORECAST,
    GREETING,
    MAX_CONTEXT,
    NAME,
    THOUGHT,
    WEATHER,
    asking,
    user,
)

THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    """Returns the message, which the SDK's helper puts together if it was streamed."""

    def send(*messages, **fields):
        if request.param == "whole":
            return client.messages.create(**asking(*messages, **fields))
        with client.messages.stream(**asking(*messages, **fields)) as stream:
            return stream.get_final_message()

    return send


def contents(message):
    keys = {"text": "text", "thinking": "thinking", "tool_use": "input"}
    return [getattr(block, keys[block.type]) for block in message.content]


def test_text(ask):
    message = ask("Hi", system="Be brief.")
    assert contents(message) == [GREETING]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)
    assert message.id.startswith("msg_") and (message.role, message.model) == ("assistant", NAME)


def test_a_name_of_claude_means_the_served_model_and_is_repeated(ask):
    assert ask("Hi", model="claude-local").model == "claude-local"


def test_a_stop_sequence_is_named(ask):
    message = ask("Hi", stop_sequences=["Bye", "elt."])
    assert contents(message) == ["Grüß dich, W"]
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "elt.")
    message = ask("Think.", thinking=THINKING, stop_sequences=["</think>\n"])
    assert (contents(message), message.stop_sequence) == ([THOUGHT], "</think>\n")
    assert ask("Hi", stop_sequences=["Never"]).stop_reason == "end_turn"


def test_the_two_limits_are_told_apart(ask, client):
    message = ask("Hi", max_tokens=2)
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 2)
    framing = client.messages.count_tokens(model=NAME, messages=[user("a")]).input_tokens - 1
    message = ask("a" * (MAX_CONTEXT - framing - 2), max_tokens=128_000)
    assert (message.stop_reason, message.usage.output_tokens) == (
        "model_context_window_exceeded",
        2,
    )
    # This only fills the cache.
    message = ask("Hi", max_tokens=0)
    assert (message.content, message.stop_reason) == ([], "max_tokens")


def test_usage_adds_up_to_the_count(ask, client):
    prompt = {"system": secrets.token_hex(40), "tools": [WEATHER], "thinking": THINKING}
    count = client.messages.count_tokens(model=NAME, messages=[user("Think.")], **prompt)
    first, again = (ask("Think.", **prompt).usage for _ in range(2))
    assert again.cache_read_input_tokens == (count.input_tokens - 1) // 16 * 16
    assert again.cache_read_input_tokens > first.cache_read_input_tokens
    for usage in (first, again):
        cached = usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        assert usage.input_tokens + cached == count.input_tokens
        assert 0 < usage.output_tokens_details.thinking_tokens < usage.output_tokens


def test_thinking_and_calls_go_round(ask):
    message = ask("Think.", tools=[WEATHER], thinking=THINKING)
    assert contents(message) == [THOUGHT, "One moment.", *CITIES]
    assert message.stop_reason == "tool_use" and message.content[0].signature
    ids = [block.id for block in message.content[2:]]
    assert len(set(ids)) == 2 and all(re.fullmatch(r"toolu_\w+", each) for each in ids)
    results = [{"type": "tool_result", "tool_use_id": each, "content": "Rain"} for each in ids]
    reply = {"role": "assistant", "content": message.content}
    answer = ask("Think.", reply, user(results), tools=[WEATHER], thinking=THINKING)
    assert (contents(answer), answer.stop_reason) == ([FORECAST], "end_turn")


def test_a_budget_ends_the_thinking(ask):
    budget = {"type": "enabled", "budget_tokens": 4}
    thinking = ask("Think.", thinking=budget, max_tokens=12).content[0].thinking
    assert THOUGHT.startswith(thinking) and 0 < len(thinking) < len(THOUGHT)


@pytest.mark.parametrize(
    ("choice", "calls"),
    [
        ({"type": "auto"}, 2),
        ({"type": "auto", "disable_parallel_tool_use": True}, 1),
        ({"type": "any"}, 2),
        ({"type": "any", "disable_parallel_tool_use": True}, 1),
        ({"type": "tool", "name": "weather"}, 1),
    ],
)
def test_tool_choice_limits_the_calls(ask, choice, calls):
    message = ask("Call.", tools=[WEATHER], tool_choice=choice)
    assert (contents(message), message.stop_reason) == (CITIES[:calls], "tool_use")


def test_tool_choice_forbids_and_forces_calls(ask):
    message = ask("Call.", tools=[WEATHER], tool_choice={"type": "none"})
    assert [block.type for block in message.content] == ["text"]
    schema = {"type": "object", "properties": {"city": {"const": "Rome"}}, "required": ["city"]}
    strict = WEATHER | {"input_schema": schema | {"additionalProperties": False}, "strict": True}
    for question, kind in [("Hi", "any"), ("Call.", "auto")]:
        choice = {"type": kind, "disable_parallel_tool_use": True}
        assert contents(ask(question, tools=[strict], tool_choice=choice)) == [{"city": "Rome"}]


def test_a_call_that_is_cut_short_has_an_object_as_input(ask):
    message = ask("Call.", tools=[WEATHER], max_tokens=12)
    assert (contents(message), message.stop_reason) == ([{}], "max_tokens")


def test_malformed_arguments_do_not_pass_for_none(client):
    message = client.messages.create(**asking("Slip.", tools=[WEATHER]))
    assert contents(message) == [{"INVALID_JSON": '{"city": Oslo}'}]


def test_one_token_ends_a_call_and_begins_text(ask):
    blocks = {block.type: block for block in ask("Interleave.", tools=[WEATHER]).content}
    assert (blocks["tool_use"].input, blocks["text"].text) == (CITIES[0], "So")


def test_a_final_assistant_message_is_continued(ask):
    assert contents(ask("Hi", {"role": "assistant", "content": "It is, in short,"})) == [
        " raining."
    ]
    assert contents(ask("Hi", {"role": "assistant", "content": ""})) == [GREETING]


def test_an_answer_follows_its_format(ask, client):
    class Place(BaseModel):
        city: str

    parsed = client.messages.parse(**asking("In JSON."), output_format=Place).parsed_output
    assert parsed == Place(city="Oslo")
    config = {"format": {"type": "json_schema", "schema": {"const": 7}}}
    assert json.loads(contents(ask("Hi", output_config=config))[0]) == 7


def test_the_tool_runner_finishes(client):
    """It asks for a stored thread first, and goes on without one."""
    asked = []

    @beta_tool
    def weather(city: str) -> str:
        """Gives the weather."""
        asked.append({"city": city})
        return "Rain"

    last = client.beta.messages.tool_runner(**asking("Call."), tools=[weather]).until_done()
    assert (contents(last), asked) == ([FORECAST], CITIES)


def test_the_events_come_in_order(server):
    body = asking("Think.", tools=[WEATHER], thinking=THINKING, stream=True)
    for _ in range(2):
        status, stream = server.request("/v1/messages?beta=true", body)
    assert status == 200 and re.fullmatch(r"(event: \w+\ndata: .*\n\n)+", stream)
    named = [
        (name, json.loads(data)) for name, data in re.findall(r"event: (.*)\ndata: (.*)", stream)
    ]
    assert all(name == event["type"] for name, event in named)
    events = [event for _, event in named]

    def label(event):
        inner = event.get("content_block") or event.get("delta") or {}
        return f"{inner.get('type', event['type'])}{event.get('index', '')} "

    order = (
        "message_start ping "
        "thinking0 (thinking_delta0 )+signature_delta0 content_block_stop0 "
        "text1 (text_delta1 )+content_block_stop1 "
        "tool_use2 (input_json_delta2 )+content_block_stop2 "
        "tool_use3 (input_json_delta3 )+content_block_stop3 "
        "message_delta message_stop "
    )
    assert re.fullmatch(order, "".join(map(label, events)))
    # Many clients read these from the first event alone.
    first, last = events[0]["message"]["usage"], events[-2]["usage"]
    assert first["cache_read_input_tokens"] == last["cache_read_input_tokens"] > 0
    assert first["input_tokens"] == last["input_tokens"]


def test_the_model_is_listed(client):
    (model,) = client.models.list()
    assert (model.id, model.max_input_tokens) == (NAME, MAX_CONTEXT)
    assert client.models.retrieve(NAME) == model and model.created_at.year >= 2025
