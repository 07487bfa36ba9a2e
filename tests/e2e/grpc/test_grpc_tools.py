"""Tool calls and reasoning over gRPC, from a model that follows a script. HTTP is the reference."""

import json

import pytest

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.scripted_model import AFTER_RESULT, calls_text, write_scripted_model
from tests.support.server import Server

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
FUNCTIONS = [
    {"name": "weather", "description": "Looks outside.", "parameters": CITY, "strict": True},
    {"name": "time", "parameters": CITY | {"additionalProperties": False}},
]
HTTP_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
TOOLS = [
    pb.Tool(
        parameters_json=json.dumps(function["parameters"]),
        **{key: value for key, value in function.items() if key != "parameters"},
    )
    for function in FUNCTIONS
]
ASKING = [{"role": "user", "content": "How is Oslo?"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    calls = calls_text("hermes", ("weather", {"city": "Oslo"}), ("time", {"city": "Oslo"}))
    model = write_scripted_model(
        tmp_path_factory.mktemp("scripted"),
        f"<think>\nLet me look.\n</think>\n\n{calls}",
        cues={
            "Forget.": f"<think>\nLet me look.\n{calls}",
            "Fenced.": '```json\n{"name": "time", "arguments": {"city": "Oslo"}}\n```',
            AFTER_RESULT: "It rains.",
        },
        reasoning="model",
    )
    with Server(model, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def stub(server):
    with connect(server) as stub:
        yield stub


def joined(responses):
    """The text, the reasoning, the calls and the finish, put together as a client would."""
    pieces = [response.choices[0] for response in responses]
    calls, ids = [], set()
    for delta in (delta for piece in pieces for delta in piece.tool_calls):
        opens = delta.index == len(calls)
        assert bool(delta.id) == bool(delta.name) == opens and delta.id not in ids
        if opens:
            calls.append({"name": delta.name, "arguments": ""})
            ids.add(delta.id)
        calls[delta.index]["arguments"] += delta.arguments_json
    return (
        "".join(piece.text for piece in pieces),
        "".join(piece.reasoning_content for piece in pieces),
        calls,
        pb.FinishReason.Name(pieces[-1].finish_reason).removeprefix("FINISH_REASON_").lower(),
    )


@pytest.mark.parametrize(
    ("choice", "fields", "called"),
    [
        ({}, {}, ["weather", "time"]),
        ({"mode": "MODE_AUTO", "parallel": False}, {"parallel_tool_calls": False}, ["weather"]),
        ({"mode": "MODE_NONE"}, {"tool_choice": "none"}, []),
        ({"mode": "MODE_REQUIRED"}, {"tool_choice": "required"}, ["weather", "time"]),
        (
            {"mode": "MODE_REQUIRED", "names": ["time"], "parallel": False},
            {"tool_choice": {"type": "function", "function": {"name": "time"}}},
            ["time"],
        ),
    ],
)
def test_each_tool_choice_matches_http(server, stub, choice, fields, called):
    body = {"messages": ASKING, "tools": HTTP_TOOLS, "temperature": 0, "max_tokens": 300}
    reply = server.call("/v1/chat/completions", body | fields)
    message, finish = reply["choices"][0]["message"], reply["choices"][0]["finish_reason"]
    calls = [call["function"] for call in message.get("tool_calls") or []]
    expected = (message["content"] or "", message["reasoning_content"], calls, finish)
    assert [call["name"] for call in calls] == called

    request = pb.ChatRequest(
        messages=ASKING,
        tools=TOOLS,
        tool_choice=choice,
        sampling={"temperature": 0},
        stopping={"max_tokens": 300},
    )
    for responses in ([stub.Chat(request)], list(stub.ChatStream(request))):
        assert joined(responses) == expected
        usage, details = responses[-1].usage, reply["usage"]["completion_tokens_details"]
        assert usage.prompt_tokens == reply["usage"]["prompt_tokens"]
        assert usage.reasoning_tokens == details["reasoning_tokens"] > 0


@pytest.mark.parametrize(
    ("cue", "reasoning", "called"),
    [("Forget.", "Let me look.", ["weather", "time"]), ("Fenced.", "", ["time"])],
)
def test_calls_that_lack_a_marker_are_found(stub, cue, reasoning, called):
    tools = [{"name": "weather"}, {"name": "time"}]
    request = pb.ChatRequest(messages=[{"role": "user", "content": cue}], tools=tools)
    calls = [{"name": name, "arguments": '{"city": "Oslo"}'} for name in called]
    for responses in ([stub.Chat(request)], list(stub.ChatStream(request))):
        assert joined(responses) == ("", reasoning, calls, "tool_calls")


def test_half_a_surrogate_pair_is_replaced_in_each_json_text(stub):
    def tokens(text):
        cut = json.dumps({"title": text})
        request = pb.TokenizeRequest(
            messages=[{"role": "assistant", "tool_calls": [{"name": "f", "arguments_json": cut}]}],
            tools=[{"name": "f", "parameters_json": cut}],
            template_options={"kwargs_json": cut},
        )
        return stub.Tokenize(request).token_ids

    assert tokens("a\ud83d") == tokens("a\ufffd")


def test_a_result_goes_back_to_the_model(server, stub):
    call = stub.Chat(pb.ChatRequest(messages=ASKING, tools=TOOLS)).choices[0].tool_calls[0]
    past = {"id": call.id, "name": call.name, "arguments_json": call.arguments_json}
    result = {"role": "tool", "tool_call_id": call.id, "content": "rain"}
    messages = [*ASKING, {"role": "assistant", "tool_calls": [past]}, result]
    assert stub.Chat(pb.ChatRequest(messages=messages, tools=TOOLS)).choices[0].text == "It rains."

    ids = stub.Tokenize(pb.TokenizeRequest(messages=messages, tools=TOOLS)).token_ids
    function = {"name": call.name, "arguments": call.arguments_json}
    messages[1]["tool_calls"] = [{"id": call.id, "type": "function", "function": function}]
    assert ids == server.call("/tokenize", {"messages": messages, "tools": HTTP_TOOLS})["tokens"]
    assert "Looks outside." in stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text


def test_bad_tools_are_refused(stub):
    with fails_with("INVALID_ARGUMENT", "parameters"):
        stub.Chat(pb.ChatRequest(messages=ASKING, tools=[{"name": "f", "parameters_json": "{"}]))
    with fails_with("INVALID_ARGUMENT", "tool_choice"):
        stub.Chat(pb.ChatRequest(messages=ASKING, tools=TOOLS, tool_choice={"names": ["other"]}))
