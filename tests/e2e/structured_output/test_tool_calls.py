"""Tool calls and reasoning in every style, as openai-python sees them, streamed and not."""

import json
import re

import openai
import pytest

from tests.support.chat_client import ChatClient, tool
from tests.support.scripted_model import (
    AFTER_RESULT,
    STYLES,
    calls_text,
    pieces_of,
    write_scripted_model,
)
from tests.support.server import Server

WEATHER = ("get_weather", {"city": 'Köln 😀 "</tool_call>}', "zip": "50667", "days": 2})
PLAIN = ("get_weather", {"city": "Köln", "days": 2})
TIME = ("get_time", {})
TYPES = {"city": {"type": "string"}, "zip": {"type": "string"}, "days": {"type": "integer"}}
THOUGHT = ["<think>", "\n", "STOP", " and", " think.", "\n", "</think>", "\n\n"]


TOOLS = [tool("get_weather", parameters={"type": "object", "properties": TYPES}), tool("get_time")]
LOOK_ALIKE = '{"name": "get_time", "parameters": {}}'
UNMARKED = json.dumps({"name": PLAIN[0], "arguments": PLAIN[1]})
FENCED = f"```json\n{UNMARKED}\n```"


def past_call(arguments, count=1):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [{"role": "assistant", "tool_calls": [call] * count}]}


def pieces(style, text):
    return pieces_of(text, STYLES[style].markers)


@pytest.fixture(scope="module", params=STYLES)
def model(request, tmp_path_factory):
    style = request.param
    tag = "<|python_tag|>" if style == "llama" else ""
    folder = write_scripted_model(
        tmp_path_factory.mktemp(style),
        calls_text(style, WEATHER, TIME),
        cues={
            "Think.": [*THOUGHT, "Yes.", " STOP", " No."],
            "Explain.": "<think>\nHm.\n</think>\n\nOne moment.\n" + tag + calls_text(style, TIME),
            "Stray.": "See " + calls_text(style, ("unheard_of", {})),
            "Give up.": calls_text(style, WEATHER).partition("Köln")[0],
            "Plainly.": calls_text(style, PLAIN, TIME),
            "Just one.": calls_text(style, PLAIN),
            "In JSON.": LOOK_ALIKE,
            "Forget.": [*THOUGHT[:6], *pieces(style, tag + calls_text(style, PLAIN, TIME))],
            "Draft.": "<think>So " + tag + calls_text(style, TIME) + " ?</think>No.",
            "Bare.": UNMARKED,
            "Fenced.": "<think>Hm.</think>" + FENCED,
            "Show me.": FENCED + " is how.",
            AFTER_RESULT: "It rains.",
        },
        style=style,
        reasoning="model",
    )
    with Server(folder, "--threads", 1) as server:
        yield ChatClient(server, style, TOOLS)


@pytest.fixture(scope="module")
def reasoning_model(tmp_path_factory):
    """Its template opens the think block."""
    script = ["Hm", ".", "\n", "</think>", "\n\n", "Yes."]
    folder = write_scripted_model(
        tmp_path_factory.mktemp("reasoning_model"),
        script,
        cues={"Quick.": "Yes."},
        reasoning="template",
    )
    with Server(folder, "--threads", 1) as server:
        yield ChatClient(server, "hermes", TOOLS)


def test_parallel_calls_and_their_results(model):
    reply = model.ask("Weather?")
    assert (reply.called(), reply.content, reply.finish) == ([WEATHER, TIME], "", "tool_calls")
    ids = {call["id"] for call in reply.calls}
    form = "[a-zA-Z0-9]{9}" if "mistral" in model.style else r"call_\w+"
    assert len(ids) == 2 and all(re.fullmatch(form, id) for id in ids)

    results = [{"role": "tool", "tool_call_id": id, "content": "wet"} for id in ids]
    past = {"role": "assistant", "content": None, "tool_calls": reply.calls}
    answer = model.ask("Weather?", past, *results)
    assert (answer.content, answer.calls, answer.finish) == ("It rains.", [], "stop")


def test_the_name_comes_first_and_the_arguments_in_pieces(model):
    chunks = model.create("Weather?", stream=True)
    pieces = [piece for chunk in chunks for piece in chunk.choices[0].delta.tool_calls or []]
    first = [piece.function for piece in pieces if piece.index == 0]
    assert first[0].name == "get_weather"
    assert len(first) > 8 and max(len(function.arguments) for function in first) < 16


def test_each_choice_has_its_own_calls(model):
    choices = model.create("Weather?", n=2).choices
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 4


def test_reasoning_text_and_a_call_are_separated(model):
    reply = model.ask("Explain.")
    assert (reply.reasoning, reply.content, reply.called()) == ("Hm.", "One moment.", [TIME])


def test_calls_end_reasoning_that_is_never_closed(model):
    reply = model.ask("Forget.")
    assert (reply.reasoning, reply.content) == ("STOP and think.", "")
    assert (reply.called(), reply.finish) == ([PLAIN, TIME], "tool_calls")
    assert reply.usage.completion_tokens_details.reasoning_tokens == THOUGHT.index(" think.") + 1
    assert model.ask("Forget.", parallel_tool_calls=False).called() == [PLAIN]
    strict = [TOOLS[0], tool("get_time", strict=True)]
    for fields in ({"tool_choice": "required"}, {"tools": strict}):
        held = model.ask("Forget.", **fields)
        assert (held.called(), held.finish) == ([PLAIN, TIME], "tool_calls")

    cut = model.ask("Forget.", max_tokens=reply.usage.completion_tokens - 1)
    assert (cut.calls, cut.finish) == ([], "length")
    assert cut.reasoning.endswith(calls_text(model.style, PLAIN, TIME))


def test_a_call_in_closed_reasoning_stays_reasoning(model):
    reply = model.ask("Draft.")
    assert reply.reasoning.endswith(calls_text(model.style, TIME) + " ?")
    assert (reply.content, reply.calls, reply.finish) == ("No.", [], "stop")


@pytest.mark.parametrize(("cue", "text"), [("Bare.", UNMARKED), ("Fenced.", FENCED)])
def test_an_answer_that_is_only_a_calls_json_is_that_call(model, cue, text):
    reply = model.ask(cue)
    assert (reply.called(), reply.content, reply.finish) == ([PLAIN], "", "tool_calls")
    for fields in ({"tools": TOOLS[1:]}, {"tool_choice": "none"}):
        other = model.ask(cue, **fields)
        assert (other.calls, other.content, other.finish) == ([], text, "stop")


def test_json_is_no_call_beside_text_or_where_no_grammar_held_a_strict_tool(model):
    reply = model.ask("Show me.")
    assert (reply.calls, reply.content) == ([], FENCED + " is how.")
    reply = model.ask("Fenced.", tools=[tool("get_weather", strict=True)])
    assert (reply.calls, reply.content) == ([], FENCED)


def test_one_call_unless_parallel(model):
    reply = model.ask("Weather?", parallel_tool_calls=False)
    assert (reply.called(), reply.content, reply.finish) == ([WEATHER], "", "tool_calls")


def test_forced_calls_are_read_like_free_ones(model):
    required = model.ask("Plainly.", tool_choice="required")
    assert (required.called(), required.finish) == ([PLAIN, TIME], "tool_calls")
    named = model.ask("Just one.", tool_choice=tool("get_weather"))
    assert (named.called(), named.content, named.finish) == ([PLAIN], "", "tool_calls")


def test_no_calls_with_tool_choice_none(model):
    reply = model.ask("Weather?", tool_choice="none")
    assert (reply.calls, reply.finish) == ([], "stop")
    assert "get_weather" in reply.content


def test_only_allowed_tools_are_called(model):
    allowed = {"mode": "auto", "tools": [tool("get_weather")]}
    reply = model.ask("Weather?", tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    assert reply.called() == [WEATHER]


def test_a_call_of_no_tool_stays_text(model):
    reply = model.ask("Stray.")
    assert reply.content == "See " + calls_text(model.style, ("unheard_of", {}))
    assert (reply.calls, reply.finish) == ([], "stop")


def test_a_call_that_is_cut_off_finishes_as_length(model):
    reply = model.ask("Weather?", max_tokens=15)
    (call,) = reply.calls
    assert (reply.finish, call["function"]["name"]) == ("length", "get_weather")
    written = call["function"]["arguments"].removesuffix("\ufffd")
    assert written and json.dumps(WEATHER[1], ensure_ascii=False).startswith(written)

    abandoned = model.ask("Give up.")
    assert (abandoned.finish, len(abandoned.calls)) == ("length", 1)
    assert abandoned.calls[0]["function"]["arguments"] == '{"city": "'


def test_a_chat_goes_on_after_a_call_that_was_cut_off(model):
    calls = model.ask("Give up.").calls
    past = {"role": "assistant", "content": None, "tool_calls": calls}
    result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "That is no JSON."}
    assert model.ask("Weather?", past, result).content == "It rains."


def test_a_json_answer_is_not_taken_for_a_call(model):
    reply = model.ask("In JSON.", response_format={"type": "json_object"})
    assert (reply.content, reply.calls, reply.finish) == (LOOK_ALIKE, [], "stop")


def test_stop_strings_see_only_the_content(model):
    reply = model.ask("Think.", stop=["STOP"])
    assert (reply.reasoning, reply.content, reply.finish) == ("STOP and think.", "Yes. ", "stop")
    assert reply.usage.completion_tokens_details.reasoning_tokens == THOUGHT.index("</think>") + 1
    assert model.ask("Weather?", stop=["\n", "city"]).called() == [WEATHER, TIME]


def test_the_closing_marker_as_a_stop_string_ends_the_reply(model):
    for stop in ("</think>", "\n</think>\n"):
        reply = model.ask("Think.", stop=["never", stop])
        assert (reply.reasoning, reply.content, reply.finish) == ("STOP and think.", "", "stop")
        assert reply.usage.completion_tokens == THOUGHT.index("</think>") + 1
    kept = model.ask("Think.", stop="</think>", extra_body={"include_stop_str_in_output": True})
    assert kept.content == "</think>"
    late = model.ask("Think.", stop="</think>", extra_body={"min_tokens": len(THOUGHT)})
    assert late.content.startswith("Yes.")


def test_a_history_from_elsewhere_is_accepted(model):
    function = {"name": "get_time", "arguments": '{"z": 1, "a": 2, "z": 3}'}
    ids = ["call_from-another_server", "toolu_2"]
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": calls}]
    messages += [{"role": "tool", "tool_call_id": id, "content": f"to {id}"} for id in ids[::-1]]
    prompt = model.server.render(messages, tools=TOOLS)
    assert prompt == model.server.render(messages, tools=TOOLS)
    assert (
        prompt.count("<parameter=z>\n3" if model.style == "qwen-xml" else '{"z": 3, "a": 2}') == 2
    )
    shown = {given: id for id, given in re.findall(r"<\|result\|>(\S+) to ([\w-]+)", prompt)}
    if model.style == "mistral":
        assert re.findall(r'"id": "(\w{9})"', prompt) == [shown[id] for id in ids]
    if model.style == "llama":
        assert re.findall(r"parameters\": \{\"z|to [\w-]+", prompt)[1::2] == [
            f"to {i}" for i in ids
        ]


def test_the_template_may_open_the_reasoning(reasoning_model):
    reply = reasoning_model.ask("Well?", tools=openai.omit)
    assert (reply.reasoning, reply.content) == ("Hm.", "Yes.")
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4
    cut = reasoning_model.ask("Well?", max_tokens=2)
    assert (cut.reasoning, cut.content, cut.finish) == ("Hm.", "", "length")


def test_no_effort_switches_reasoning_off(reasoning_model):
    reply = reasoning_model.ask("Quick.", reasoning_effort="none")
    assert (reply.reasoning, reply.content) == ("", "Yes.")
    assert reasoning_model.ask("Quick.", reasoning_effort="low").reasoning == "Yes."


def test_a_tools_text_is_not_run_as_a_template(reasoning_model):
    tools = [tool("f", description="{{ 6 * 7 }}{% x %}")]
    assert json.dumps(tools) in reasoning_model.server.render(
        [{"role": "user", "content": "Hi"}], tools=tools
    )


def test_half_a_surrogate_pair_in_past_arguments_is_replaced(model):
    messages = past_call(json.dumps({"cut": "a\ud83d"}))["messages"]
    assert "a\ufffd" in model.server.render(messages, tools=TOOLS)


def test_a_strict_call_that_lacks_its_outer_tag_still_follows_its_schema(tmp_path):
    script = calls_text("qwen-xml", ("f", {"n": 1})).removeprefix("<tool_call>\n")
    parameters = {"properties": {"n": {"const": 2}}, "required": ["n"]}
    with Server(write_scripted_model(tmp_path, script, style="qwen-xml"), "--threads", 1) as server:
        tools = [tool("f", parameters=parameters, strict=True)]
        fields = {"tools": tools, "temperature": 0, "parallel_tool_calls": False}
        assert ChatClient(server).ask("Go.", **fields).called() == [("f", {"n": 2})]


def nullable(kind):
    return {"anyOf": [{"type": kind}, {"type": "null"}]}


# A parameter's schema, what the model writes, and what that means.
BARE_VALUES = [
    (nullable("string"), '"exact phrase"', '"exact phrase"'),
    (nullable("string"), r'"C:\new"', r'"C:\new"'),
    (nullable("string"), "None", None),
    (nullable("string"), "[1]", "[1]"),
    ({}, '"exact"', '"exact"'),
    ({}, "(1, 2)", "(1, 2)"),
    ({}, "[1, 2]", [1, 2]),
    ({"type": ["string", "integer"]}, "3.10", "3.10"),
    ({"type": ["string", "integer"]}, "3", 3),
    ({"type": ["string", "array"]}, "['a']", ["a"]),
    ({"enum": ["None", "low", None]}, "None", "None"),
    ({"enum": ["1", 2]}, "1", "1"),
    ({"enum": ["1", 2]}, "2", 2),
    ({"type": "string", "enum": ["low"]}, '"low"', "low"),
    ({"type": "STRING"}, "12", "12"),
    ({"maxLength": 5}, "12", "12"),
    ({"type": "integer"}, '"5"', 5),
    ({"type": "integer"}, "5.0", 5),
    ({"type": "integer"}, "007", 7),
    ({"type": "number"}, "-.5", -0.5),
    (nullable("integer"), "", None),
    ({"type": "boolean"}, "TRUE", True),
    ({"type": "array"}, '"[1]"', [1]),
    ({"type": "array"}, '["a\nb",]', ["a\nb"]),
    *(
        ({"type": "object"}, repr(value), value)
        for value in [{"it's": [True, None, 'a "True" \\ \n\x01é'], "'\"": {"b": -1e-09}}]
    ),
]


def test_bare_values_are_read_by_their_schemas(tmp_path):
    schemas, texts, values = (
        {f"p{index}": item for index, item in enumerate(column)}
        for column in zip(*BARE_VALUES, strict=True)
    )
    script = calls_text("qwen-xml", ("f", texts | {"other": "12"}))
    parameters = {"properties": schemas, "additionalProperties": {"type": "string"}}
    with Server(write_scripted_model(tmp_path, script, style="qwen-xml"), "--threads", 1) as server:
        tools = [tool("f", parameters=parameters)]
        ((_, arguments),) = ChatClient(server).ask("Go.", tools=tools, max_tokens=999).called()
    # As text, since 5.0 == 5 and True == 1.
    assert json.dumps(arguments, indent=0) == json.dumps(values | {"other": "12"}, indent=0)


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"tools": [tool("a b")]}, "tools[0].function.name", "letters"),
        ({"tools": [tool("a" * 129)]}, "tools[0].function.name", "128"),
        ({"tools": [tool("a"), tool("a")]}, "tools[1].function.name", "repeats"),
        ({"tools": [tool(f"f{i}") for i in range(1025)]}, "tools", "1024"),
        ({"tools": [tool("a", description="x" * (2**20 + 1))]}, "tools[0]", "1048576"),
        ({"tools": TOOLS, "tool_choice": tool("other")}, "tool_choice", "other"),
        ({"tool_choice": "required"}, "tool_choice", "tools"),
        (past_call(json.dumps({"a": [0] * 2**20})), "messages[0].tool_calls", "1048576"),
    ],
)
def test_bad_tools_are_refused_by_name(reasoning_model, fields, param, cause):
    body = {"messages": [{"role": "user", "content": "Hi"}]} | fields
    error = reasoning_model.server.refusal("/v1/chat/completions", body)
    assert error["param"] == param and cause in error["message"]


def test_a_template_without_tools_refuses_them(tmp_path):
    plain = "{% for message in messages %}{{ message.content }}{% endfor %}"
    with Server(write_scripted_model(tmp_path, "Hello.", template=plain), "--threads", 1) as server:
        model = ChatClient(server, tools=TOOLS)
        with pytest.raises(openai.BadRequestError, match="--chat-template") as refused:
            model.create("Hi")
        assert refused.value.param == "tools"
        assert model.ask("Hi", tool_choice="none").content == "Hello."
