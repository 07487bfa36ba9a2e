"""Calls that a grammar enforces, in each style, from random models and from scripted ones."""

import json
import shutil

import jsonschema
import pytest

from tests.support.scripted_model import STYLES, calls_text, write_scripted_model
from tests.support.scripted_styles import chat_template
from tests.support.server import Server

PLAN = {
    "type": "object",
    "$defs": {"day": {"type": "integer", "minimum": 1, "maximum": 7}},
    "properties": {
        "unit": {"enum": ["c", "f", 0]},
        "code": {"type": "string", "pattern": "^[a-z]{2}$"},
        "id": {"type": "string", "format": "uuid"},
        "note": {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}, "maxItems": 2},
    },
    "required": ["unit", "days"],
    "additionalProperties": False,
}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "enum": [1]}},
    "required": ["city", "days"],
}


def tool(name, parameters=None, **fields):
    given = {"parameters": parameters} if parameters else {}
    return {"type": "function", "function": {"name": name, **given, **fields}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def chat(server, text="Go.", **fields):
    body = {"messages": [{"role": "user", "content": text}], "seed": 1, "max_tokens": 3000}
    return server.call("/v1/chat/completions", body | fields)["choices"]


def calls_in(choice):
    assert choice["finish_reason"] == "tool_calls", choice
    functions = [call["function"] for call in choice["message"]["tool_calls"]]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


@pytest.fixture(scope="module", params=STYLES)
def random_server(request, tiny_model, tmp_path_factory):
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("styled") / "model")
    (folder / "template").write_text(chat_template(request.param))
    with Server(folder, "--chat-template", folder / "template", "--threads", 1) as server:
        yield server


def test_a_random_model_makes_the_required_calls(random_server):
    tools = [tool("plan", PLAN), tool("ping")]
    choices = chat(random_server, tools=tools, tool_choice="required", n=8, temperature=1)
    calls = [call for choice in choices for call in calls_in(choice)]
    assert {name for name, _ in calls} == {"plan", "ping"}
    for name, arguments in calls:
        jsonschema.validate(arguments, PLAN if name == "plan" else {"const": {}})
    assert not any(choice["message"]["content"] for choice in choices)

    for choice in chat(random_server, tools=tools, tool_choice=named("plan"), n=4, temperature=1):
        ((name, arguments),) = calls_in(choice)
        assert name == "plan"
        jsonschema.validate(arguments, PLAN)


def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(random_server):
    parameters = {"properties": {"a": {"const": 1, "not": {"const": 2}}}, "required": ["a"]}
    (choice,) = chat(random_server, tools=[tool("f", parameters)], tool_choice=named("f"))
    assert calls_in(choice) == [("f", {"a": 1})]

    tools = [tool("f", parameters, strict=True)]
    body = {"messages": [{"role": "user", "content": "Go."}], "tools": tools}
    for more in [{}, {"response_format": {"type": "json_object"}}]:
        error = random_server.refusal("/v1/chat/completions", body | more)
        assert error["param"] == "tools"
        assert "'f'" in error["message"]
        assert "'not'" in error["message"]


@pytest.mark.parametrize("style", STYLES)
def test_a_grammar_lets_good_calls_through_and_corrects_bad_ones(tmp_path, style):
    good = [("visit", {"city": "Oslo", "days": 1}), ("visit", {"city": "Rome", "days": 1})]
    marker = "<|python_tag|>" if style == "llama" else ""
    cues = {
        "Say hello.": "Hello.",
        "Say it in JSON.": '{"a": 1}',
        "Stay long.": calls_text(style, ("visit", {"city": "Oslo", "days": 9})),
        "Mark it.": marker + calls_text(style, good[0]),
    }
    script = "<think>\nHmm.\n</think>\n\n" + calls_text(style, *good)
    write_scripted_model(tmp_path, script, cues=cues, style=style, reasoning="model")
    with Server(tmp_path, "--threads", 1) as server:

        def ask(text, **fields):
            tools = [tool("visit", CITY, strict=True)]
            return chat(server, text, tools=tools, temperature=0, **fields)[0]

        for tool_choice in ["auto", "required"]:
            choice = ask("Go.", tool_choice=tool_choice)
            assert calls_in(choice) == good
            assert choice["message"]["reasoning_content"].strip() == "Hmm."
        assert calls_in(ask("Go.", parallel_tool_calls=False)) == good[:1]
        assert ask("Say hello.")["message"]["content"] == "Hello."
        assert calls_in(ask("Stay long.", parallel_tool_calls=False)) == good[:1]

        either = {"response_format": {"type": "json_object"}}
        assert ask("Say it in JSON.", **either)["message"]["content"] == '{"a": 1}'
        assert calls_in(ask("Mark it.", **either)) == good[:1]


@pytest.mark.parametrize(("opener", "start"), [("model", "<think>\n"), ("template", "")])
def test_the_format_applies_once_reasoning_ends(tmp_path, opener, start):
    write_scripted_model(tmp_path, start + "Not {JSON}.\n</think>\n\nPerhaps.", reasoning=opener)
    with Server(tmp_path, "--threads", 1) as server:
        (choice,) = chat(server, guided_choice=["yes", "no"], temperature=0)
    assert choice["message"]["reasoning_content"].strip() == "Not {JSON}."
    assert choice["message"]["content"] in ["yes", "no"]
    assert choice["finish_reason"] == "stop"
