"""The Responses API's tools that are not plain functions, in the shapes that Codex sends."""

import json
import re

import pytest

from tests.e2e.http.responses_client import PATH, streamed, whole, without_ids
from tests.support.scripted_model import AFTER_RESULT, calls_text, write_scripted_model
from tests.support.scripted_styles import chat_template
from tests.support.server import Server

PORT = {"type": "object", "properties": {"port": {"type": "string"}}}
TIDE = {"type": "function", "name": "tide", "strict": False, "parameters": PORT}
SEA = {"type": "namespace", "name": "mcp__sea__", "description": "Of the sea.", "tools": [TIDE]}
LARK = 'start: "*** Begin Patch" /(.|\\n)+/'
EDIT = {
    "type": "custom",
    "name": "edit",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": LARK},
}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Seeks.", "parameters": PORT}
PATCH = '*** Begin Patch\n+say("é\\n")\n*** End Patch'
AT_7 = {"port": "7"}
# The tool's type, the member of its call's item, and the arguments.
BUILTIN = [
    ("shell", "action", {"commands": ["ls"]}),
    ("local_shell", "action", {"type": "exec", "command": ["ls"], "env": {}}),
    ("apply_patch", "operation", {"type": "create_file", "path": "a", "diff": "+b"}),
]
SCRIPTS = {
    "Joined.": ("mcp__sea__tide", AT_7),
    "Dotted.": ("mcp__sea__.tide", AT_7),
    "Short.": ("tide", AT_7),
    "Edit.": ("edit", {"input": PATCH}),
    "Misname.": ("edit", {"patch": PATCH}),
    "Count.": ("edit", {"input": "123"}),
    "Seek.": ("tool_search", AT_7),
    **{f"Use {kind}.": (kind, arguments) for kind, _, arguments in BUILTIN},
}
# With `show`, the request fails with what the template was given: as much as a message holds.
SHOW = """{% if show %}{% set text = {'tools': tools, 'messages': messages}[show] | tojson %}
{{ raise_exception('<<' ~ text[start : start + 400] ~ '>>') }}{% endif %}"""


@pytest.fixture(scope="module", params=["hermes", "qwen-xml"])
def server(request, tmp_path_factory):
    style = request.param
    cues = {cue: calls_text(style, call) for cue, call in SCRIPTS.items()} | {AFTER_RESULT: "Done."}
    template = SHOW + chat_template(style)
    folder = tmp_path_factory.mktemp(style)
    write_scripted_model(folder, "Hello.", cues=cues, style=style, template=template)
    with Server(folder, "--threads", 1) as server:
        yield server


def respond(server, question, tools, **fields):
    """Asks with and without streaming, and checks that the replies agree."""
    body = {"input": question, "tools": tools, "max_output_tokens": 200} | fields
    response, events = whole(server, body), streamed(server, body)
    assert without_ids(events[-1].response) == without_ids(response)
    for kind in ("added", "done"):
        items = [event.item for event in events if event.type == f"response.output_item.{kind}"]
        assert [item.id for item in items] == [item.id for item in events[-1].response.output]
    assert items == events[-1].response.output
    return response, events


def shown(server, what, **body):
    text = ""
    while True:
        kwargs = {"chat_template_kwargs": {"show": what, "start": len(text)}}
        message = server.refusal(PATH, {"input": "Hi"} | body | kwargs)["message"]
        if not (more := re.search("<<(.+)>>", message)):
            return json.loads(text)
        text += more[1]


def offered(server, **body):
    return {tool["function"]["name"]: tool["function"] for tool in shown(server, "tools", **body)}


def asked(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("cue", ["Joined.", "Dotted.", "Short."])
def test_a_namespaces_function_is_called_with_its_namespace(server, cue):
    response, events = respond(server, cue, [{"type": "web_search"}, SEA])
    (call,) = response.output
    assert (call.type, call.namespace, call.name) == ("function_call", "mcp__sea__", "tide")
    assert json.loads(call.arguments) == AT_7
    assert (events[2].item.namespace, events[2].item.name) == ("mcp__sea__", "tide")
    assert [tool.to_dict() for tool in response.tools] == [SEA]


def test_tools_of_one_name_stay_apart(server):
    tools = [SEA, SEA | {"name": "lake"}, SEA | {"name": "functions"}, TIDE]
    functions = offered(server, tools=[tool | {"description": ""} for tool in tools])
    assert list(functions) == ["mcp__sea__tide", "lake__tide", "tide_2", "tide"]
    assert respond(server, "Short.", tools)[0].output[0].namespace is None
    assert respond(server, "Short.", tools[:2])[0].output[0].type == "message"


def test_the_model_sees_descriptions_and_grammars(server):
    assert "Of the sea." in offered(server, tools=[SEA])["mcp__sea__tide"]["description"]
    description = offered(server, tools=[EDIT])["edit"]["description"]
    assert description.startswith("Edits files.") and description.endswith(LARK)


@pytest.mark.parametrize("cue", ["Edit.", "Misname."])
def test_a_custom_tool_is_called_with_raw_text(server, cue):
    response, events = respond(server, cue, [EDIT])
    (call,) = response.output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "edit", PATCH)
    added, *deltas, done, _ = events[2:-1]
    assert (added.item.input, done.type) == ("", "response.custom_tool_call_input.done")
    assert {event.type for event in deltas} == {"response.custom_tool_call_input.delta"}
    assert "".join(event.delta for event in deltas) == done.input == PATCH


def test_a_custom_call_that_is_cut_short_holds_the_start_of_its_text(server):
    length = respond(server, "Edit.", [EDIT])[0].usage.output_tokens
    inputs = set()
    for tokens in range(length):
        response = whole(server, {"input": "Edit.", "tools": [EDIT], "max_output_tokens": tokens})
        assert response.status == "incomplete"
        inputs |= {item.input for item in response.output if item.type == "custom_tool_call"}
    assert len(inputs) > 5
    assert all(PATCH.startswith(text.removesuffix("\ufffd")) for text in inputs), inputs


def test_a_custom_tools_pattern_is_enforced(server):
    def counted(pattern):
        tool = EDIT | {"format": {"type": "grammar", "syntax": "regex", "definition": pattern}}
        fields = {"tool_choice": {"type": "custom", "name": "edit"}, "temperature": 0}
        response = whole(server, {"input": "Count.", "tools": [tool], **fields})
        assert response.tool_choice.type == "custom"
        return response.output[0].input

    assert counted(r"\d{3}|x") == "123"
    assert counted("456") == "456"


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "tide"},
        {"type": "allowed_tools", "mode": "required", "tools": [SEA]},
    ],
)
def test_a_choice_reaches_into_a_namespace(server, choice):
    response, _ = respond(server, "Joined.", [EDIT, SEA], tool_choice=choice)
    assert (response.output[0].name, response.to_dict()["tool_choice"]) == ("tide", choice)


@pytest.mark.parametrize(
    ("cue", "result"),
    [
        ("Joined.", {"type": "function_call_output", "output": "high"}),
        ("Edit.", {"type": "custom_tool_call_output", "output": "high"}),
        ("Use shell.", {"type": "shell_call_output", "output": [{"stdout": "high"}]}),
        ("Use local_shell.", {"type": "local_shell_call_output", "output": "high"}),
        ("Use apply_patch.", {"type": "apply_patch_call_output", "status": "high"}),
    ],
)
def test_a_past_call_reaches_the_template_as_the_model_wrote_it(server, cue, result):
    tools = [SEA, EDIT, *({"type": kind} for kind, *_ in BUILTIN)]
    (call,) = whole(server, {"input": cue, "tools": tools}).output
    items = [asked(cue), call.to_dict(), result | {"call_id": call.call_id}]
    for still_offered in (tools, []):
        _, turn, answer = shown(server, "messages", input=items, tools=still_offered)
        function = turn["tool_calls"][0]["function"]
        assert (function["name"], function["arguments"]) == SCRIPTS[cue]
        assert answer["tool_call_id"] == call.call_id and "high" in answer["content"]
    assert whole(server, {"input": items, "tools": tools}).output_text == "Done."


@pytest.mark.parametrize(("kind", "member", "arguments"), BUILTIN)
def test_a_builtin_tool_is_called_in_its_own_item(server, kind, member, arguments):
    response, _ = respond(server, f"Use {kind}.", [{"type": kind}])
    (call,) = response.to_dict()["output"]
    assert (call["type"], call[member]) == (f"{kind}_call", arguments)
    tokens = response.usage.output_tokens - 6
    cut, _ = respond(server, f"Use {kind}.", [{"type": kind}], max_output_tokens=tokens)
    assert (cut.status, cut.output) == ("incomplete", [])


def test_tools_that_a_search_finds_are_offered(server):
    (call,) = respond(server, "Seek.", [SEARCH])[0].output
    assert (call.type, call.execution, call.arguments) == ("tool_search_call", "client", AT_7)
    found = {"type": "tool_search_output", "call_id": call.call_id, "tools": [SEA]}
    items = [asked("Seek."), call.to_dict(), found, call.to_dict(), found]
    assert list(offered(server, input=items, tools=[SEARCH])) == ["tool_search", "mcp__sea__tide"]
    assert "mcp__sea__tide" in shown(server, "messages", input=items)[2]["content"]


def test_an_item_may_bring_tools(server):
    added = {"type": "additional_tools", "role": "developer", "tools": [SEA]}
    searched = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    assert respond(server, [added, searched, asked("Joined.")], [])[0].output[0].name == "tide"


@pytest.mark.parametrize(
    ("tool", "param"),
    [
        ({"type": "computer"}, "tools[1].type"),
        (SEA | {"name": ""}, "tools[1].name"),
        (SEA | {"tools": [SEA]}, "tools[1].tools[0].type"),
        (SEA | {"tools": [TIDE, TIDE]}, "tools[1].tools[1].name"),
        (SEA | {"tools": [TIDE, TIDE | {"name": "a b"}]}, "tools[1].tools[1].name"),
        (EDIT | {"format": EDIT["format"] | {"syntax": "peg"}}, "tools[1].format.syntax"),
    ],
)
def test_a_tool_that_cannot_be_offered_is_named(server, tool, param):
    error = server.refusal(PATH, {"input": "Hi", "tools": [{"type": "file_search"}, tool]})
    assert error["param"] == param and error["message"].startswith(param)
