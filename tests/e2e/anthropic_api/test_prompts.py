"""What the model sees of a request in the Messages API, compared with a chat that says the same."""

import secrets

import pytest

from tests.e2e.anthropic_api.cues import CITY, GREETING, WEATHER, asking, text, user
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server

HEADER = "x-anthropic-billing-header: cc_version=2.1.9; cc_entrypoint=cli; cch=0a1b2;"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
FUNCTION = {"name": "weather", "description": WEATHER["description"], "parameters": CITY}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
USE = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"z": 1, "city": "Oslo"}}
CALL = {"id": "toolu_1", "function": {"name": "weather", "arguments": '{"z":1,"city":"Oslo"}'}}
DEFERRED = {"name": "now", "description": "Tells the time.", "input_schema": {}}
DEFINITION = (
    'This tool can now be called: {"name": "now", "description": "Tells the time.", '
    '"parameters": {}}'
)


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def assert_same_prompt(server, body, chat, **chat_fields):
    """Two prompts of one length are the same if the second finds all of the first in the cache."""
    salt = {"cache_salt": secrets.token_hex(), "max_tokens": 1}
    thinks = body.get("thinking", {}).get("type", "disabled") != "disabled"
    chat_body = {"messages": chat, "enable_thinking": thinks} | chat_fields | salt
    length = server.call("/v1/chat/completions", chat_body)["usage"]["prompt_tokens"]
    usage = server.call("/v1/messages", body | salt)["usage"]
    assert server.call("/v1/messages/count_tokens?beta=true", body) == {"input_tokens": length}
    assert usage["cache_read_input_tokens"] == (length - 1) // 16 * 16


@pytest.mark.parametrize(
    "system",
    [
        "Be brief.\nBe kind.",
        [text("Be brief."), text("Be kind.") | {"cache_control": {"type": "ephemeral"}}],
        [text(HEADER), text("Be brief."), text(""), text("Be kind.")],
        f"{HEADER}\nBe brief.\n{HEADER}\nBe kind.",
        f"{HEADER}Be brief.\n{HEADER} Be kind.",
        f"{HEADER.rstrip(';')}\r\nBe brief.\nBe kind.",
    ],
)
def test_system_text_loses_only_the_billing_header(server, system):
    chat = [said("system", "Be brief.\nBe kind."), user(HEADER)]
    assert_same_prompt(server, asking(HEADER, system=system), chat)
    assert HEADER in server.render(chat)


def test_instructions_that_speak_of_the_header_stay(server):
    for words in ("x-anthropic-billing-header: never log it; a=b;", f"Send {HEADER}"):
        assert words in server.render([said("system", words), user("Hi")])


@pytest.mark.parametrize(
    "switch",
    [
        {"enable_thinking": True},
        {"reasoning_effort": "high"},
        {"chat_template_kwargs": {"reasoning_effort": "high"}},
    ],
)
def test_the_switches_of_a_chat_turn_thinking_on(server, switch):
    assert_same_prompt(server, asking("Hi", **switch), [user("Hi")], enable_thinking=True)


@pytest.mark.parametrize("kind", ["adaptive", "enabled", "disabled"])
def test_a_session_of_claude_code(server, kind):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "from another server"}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Rain"}
    body = asking(
        user([text("Note."), text("Weather?")]),
        said("system", [text("It is Monday.")], output_config={"effort": "low"}),
        said("assistant", [thinking, {"type": "redacted_thinking", "data": "AA=="}]),
        said("assistant", [text("Wait."), USE]),
        user([text("Hurry."), result]),
        user("Please."),
        said("system", [], output_config={"effort": "high"}),
        model="claude-haiku-4-5",
        max_tokens=128_000,
        tools=[{"type": "web_search_20250305", "name": "web_search"}, WEATHER],
        thinking={"type": kind, "display": "omitted"},
        metadata={"user_id": "someone"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        output_config={"effort": "medium"},
    )
    chat = [
        user("Note.\nWeather?"),
        said("system", "It is Monday."),
        said("assistant", "Wait.", reasoning_content="Hm.", tool_calls=[CALL]),
        said("tool", "Rain", tool_call_id="toolu_1"),
        user("Hurry.\nPlease."),
    ]
    assert_same_prompt(server, body, chat, tools=CHAT_TOOLS)


def test_the_defaults_of_the_server_fill_in_thinking_and_max_tokens(tmp_path):
    model = write_scripted_model(tmp_path, GREETING, reasoning="model")
    defaults = '{"enable_thinking": true, "max_tokens": 2}'
    with Server(model, "--threads", 1, "--defaults", defaults) as server:
        body = {"messages": [user("Hi " * 20)]}
        assert server.call("/v1/messages", body)["usage"]["output_tokens"] == 2
        assert_same_prompt(server, body, body["messages"], enable_thinking=True)
        assert_same_prompt(server, body | {"thinking": {"type": "disabled"}}, body["messages"])


PAGE = {"type": "search_result", "title": "T", "source": "S", "content": [text("Rain")]}
NOTE = {"type": "document", "title": "T", "source": {"type": "text", "data": "Rain"}}
FOUND = {"type": "tool_reference", "tool_name": "now"}
RESULTS = {
    "none": ({}, ""),
    "blocks": ({"content": [text("Rain"), text("Wind")]}, "Rain\nWind"),
    "error": ({"content": [text("No"), text("city")], "is_error": True}, "Error: No\ncity"),
    "failed": ({"content": "No city", "status": "failed"}, "Error: No city"),
    "image": ({"content": [IMAGE]}, "[image left out: this model reads only text]"),
    "documents": ({"content": [PAGE, NOTE]}, "T\nS\nRain\nT\nRain"),
    "tools": ({"content": [FOUND, FOUND]}, f"{DEFINITION}\nThe tool now can be called."),
}


@pytest.mark.parametrize(("fields", "shown"), RESULTS.values(), ids=RESULTS)
def test_a_result_becomes_text(server, fields, shown):
    result = {"type": "tool_result", "tool_use_id": "toolu_1"} | fields
    tools = [WEATHER, DEFERRED | {"defer_loading": True}]
    body = asking("Hi", said("assistant", [USE]), user([result]), tools=tools)
    chat = [user("Hi"), said("assistant", "", tool_calls=[CALL])]
    chat.append(said("tool", shown, tool_call_id="toolu_1"))
    assert_same_prompt(server, body, chat, tools=CHAT_TOOLS)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"content": [text("Map"), {"type": "image_url", "image_url": {"url": "x"}}]}, "image_url"),
        ({"content": [text("Map"), {"image": "x"}]}, "image"),
        ({"content": "Map", "images": ["AA=="]}, "images"),
    ],
)
def test_an_image_from_a_tool_becomes_a_note_in_a_chat(server, fields, kind):
    history = [user("Hi"), said("assistant", "", tool_calls=[CALL])]
    noted = said("tool", f"Map\n[{kind} left out: this model reads only text]")
    assert server.render([*history, noted | fields]) == server.render([*history, noted])


@pytest.mark.parametrize("item", ["function_call_output", "custom_tool_call_output"])
def test_an_image_from_a_tool_becomes_a_note_in_a_response(server, item):
    salt = secrets.token_hex()

    def usage(output):
        call = {"type": "function_call", "call_id": "1", "name": "view_image", "arguments": "{}"}
        items = [user("Hi"), call, {"type": item, "call_id": "1", "output": output}]
        body = {"input": items, "max_output_tokens": 1, "cache_salt": salt}
        return server.call("/v1/responses", body)["usage"]

    length = usage("[input_image left out: this model reads only text]")["input_tokens"]
    seen = usage([{"type": "input_image", "image_url": "data:image/png;base64,AA=="}])
    assert seen["input_tokens"] == length
    assert seen["input_tokens_details"]["cached_tokens"] == (length - 1) // 16 * 16


def test_a_system_message_adds_and_removes_tools(server):
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": DEFERRED}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}}
    body = asking("Hi", said("system", [added, removed]), tools=[WEATHER])
    chat = [user("Hi"), said("system", f"{DEFINITION}\nThe tool weather can no longer be called.")]
    assert_same_prompt(server, body, chat, tools=CHAT_TOOLS)


def test_a_deferred_tool_is_shown_if_no_search_can_find_it(server):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    deferred = WEATHER | {"defer_loading": True}
    for tools in ([deferred], [search, deferred]):
        assert_same_prompt(server, asking("Hi", tools=tools), [user("Hi")], tools=CHAT_TOOLS)


def test_a_deferred_tool_can_be_called(client):
    tools = [DEFERRED, WEATHER | {"defer_loading": True}]
    assert client.messages.create(**asking("Call.", tools=tools)).stop_reason == "tool_use"
    assert client.messages.create(**asking("Hi", tools=tools)).content[0].text == GREETING
