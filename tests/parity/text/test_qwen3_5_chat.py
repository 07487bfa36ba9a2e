"""Qwen3.5's own templates, as trl ships them, between openai-python and a scripted model."""

import json

import pytest

from tests.parity.text.real_templates import shipped_template, transformers_prompt
from tests.support.chat_client import ChatClient, tool
from tests.support.grpc_client import connect, fails_with, pb
from tests.support.scripted_model import calls_text, write_scripted_model
from tests.support.server import Server

CHAT = "/v1/chat/completions"
THOUGHT = "Hm.\n\nSo.\n</think>\n\n"
CLOSED = "<think>\n\n</think>\n\n"
STOP = {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}
TRIP = {
    "type": "object",
    "properties": {
        "zip": {"type": "string"},
        "days": {"type": "integer"},
        "fast": {"type": "boolean"},
        "stops": {"type": "array", "items": STOP},
    },
    "required": ["zip", "days"],
}
TOOLS = [tool("plan", parameters=TRIP), tool("now")]
PLAN = ("plan", {"zip": "007", "days": 2, "fast": True, "stops": [{"at": "Köln"}]})
NOW = ("now", {})
CALLS = calls_text("qwen-xml", PLAN, NOW)
NAMED = {"type": "function", "function": {"name": "plan"}}
ONLY_A_RESULT = [{"role": "user", "content": "<tool_response>1</tool_response>"}]
CUES = {
    "Call.": THOUGHT + CALLS,
    "Plan.": THOUGHT + calls_text("qwen-xml", PLAN),
    # The template writes a past call's booleans as Python does, and the model may too.
    "Explain.": THOUGHT + "One moment.\n\n" + CALLS.replace("true", "True"),
    "In JSON.": THOUGHT + '{"at": "Oslo"}',
    "At once.": CALLS,
    "<tool_response>": THOUGHT + "Planned.",
}


@pytest.fixture(scope="module", params=["qwen3_5_think", "qwen3_5_nothink"])
def qwen(request, tmp_path_factory):
    """The large models think unless told not to, and the small ones only if told to."""
    folder = tmp_path_factory.mktemp(request.param)
    write_scripted_model(folder, THOUGHT + "Yes.", cues=CUES, style="qwen-xml")
    source = shipped_template(request.param).read_text()
    thinks = request.param == "qwen3_5_think"
    if thinks:
        (folder / "chat_template.jinja").write_text(source)
    else:
        (folder / "chat_template.json").write_text(json.dumps({"chat_template": source}))
    # In the real tokenizer, the markers of reasoning and of calls are not special.
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token["special"] = token["content"].startswith("<|")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(folder, "--threads", 1) as server:
        model = ChatClient(server, "qwen-xml", TOOLS)
        model.source, model.thinks, model.tokens = source, thinks, len(tokenizer["model"]["vocab"])
        yield model


def switch(thinking):
    return {"chat_template_kwargs": {"enable_thinking": thinking}}


def think(qwen, *messages, **fields):
    reply = qwen.ask(*messages, **{"extra_body": switch(True)} | fields)
    assert reply.reasoning == "Hm.\n\nSo."
    return reply


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, None),
        (switch(True), True),
        (switch(False), False),
        ({"reasoning_effort": "low"}, True),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "high"} | switch(False), False),
    ],
)
def test_the_thinking_switch(qwen, fields, thinks):
    thinks = qwen.thinks if thinks is None else thinks
    prompt = qwen.server.render([{"role": "user", "content": "Hi."}], **fields)
    assert prompt.endswith("assistant\n" + ("<think>\n" if thinks else CLOSED))
    reply = qwen.ask("Hi.", tools=None, extra_body=fields)
    expected = ("Hm.\n\nSo.", "Yes.") if thinks else ("", THOUGHT + "Yes.")
    assert (reply.reasoning, reply.content) == expected
    assert bool(reply.usage.completion_tokens_details.reasoning_tokens) == thinks


def test_reasoning_that_is_cut_short_is_no_answer(qwen):
    reply = qwen.ask("Hi.", max_tokens=1, extra_body=switch(True))
    assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", "", "length")


@pytest.mark.parametrize(
    ("question", "fields", "calls"),
    [
        ("Call.", {}, [PLAN, NOW]),
        ("Call.", {"tool_choice": "required"}, [PLAN, NOW]),
        ("Call.", {"parallel_tool_calls": False}, [PLAN]),
        ("Plan.", {"tool_choice": NAMED}, [PLAN]),
        ("Plan.", {"tools": [tool("plan", parameters=TRIP, strict=True)]}, [PLAN]),
        ("Call.", {"response_format": {"type": "json_object"}}, [PLAN, NOW]),
    ],
)
def test_calls_follow_reasoning(qwen, question, fields, calls):
    reply = think(qwen, question, **fields)
    assert (reply.called(), reply.content, reply.finish) == (calls, "", "tool_calls")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_without_reasoning(qwen, choice):
    reply = qwen.ask("At once.", tools=TOOLS, tool_choice=choice, reasoning_effort="none")
    assert (reply.called(), reply.reasoning, reply.content) == ([PLAN, NOW], "", "")


def test_tools_that_are_ruled_out_are_not_called(qwen):
    assert think(qwen, "Call.", tool_choice="none").content == CALLS
    only_plan = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}
    assert think(qwen, "Call.", tool_choice=only_plan).called() == [PLAN]


def test_a_format_holds_the_answer_and_not_the_reasoning(qwen):
    def formatted(schema):
        form = {"type": "json_schema", "json_schema": {"name": "stop", "schema": schema}}
        return json.loads(think(qwen, "In JSON.", tools=None, response_format=form).content)

    assert formatted(STOP) == {"at": "Oslo"}
    assert formatted({"const": {"at": "Bern"}}) == {"at": "Bern"}


def test_a_round_of_calls_reaches_the_template_as_in_transformers(qwen):
    reply = think(qwen, "Explain.")
    assert (reply.content, reply.called()) == ("One moment.", [PLAN, NOW])

    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    def messages(calls):
        return [
            {"role": "system", "content": parts("Be ", "brief.")},
            {"role": "user", "content": "Explain."},
            {"role": "assistant", "content": reply.content, "tool_calls": calls}
            | {"reasoning_content": reply.reasoning},
            *({"role": "tool", "content": parts("4", "2"), "tool_call_id": c["id"]} for c in calls),
        ]

    parsed = [
        call | {"function": {"name": name, "arguments": arguments}}
        for call, (name, arguments) in zip(reply.calls, reply.called(), strict=True)
    ]
    chat = {"messages": messages(parsed), "tools": TOOLS, "add_generation_prompt": True}
    expected = transformers_prompt(qwen.source, chat | {"kwargs": {}})
    assert qwen.server.render(messages(reply.calls), tools=TOOLS) == expected
    assert think(qwen, "Explain.", *messages(reply.calls)[2:]).content == "Planned."


def test_responses_and_grpc_separate_the_reasoning_too(qwen):
    tools = [{"type": "function", **entry["function"]} for entry in TOOLS]
    response = qwen.client.responses.create(
        model="m", input="Call.", instructions="Go.", tools=tools, reasoning={"effort": "low"}
    )
    reasoning, *calls = response.output
    assert reasoning.content[0].text == "Hm.\n\nSo."
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [PLAN, NOW]

    with connect(qwen.server) as stub:
        options = pb.TemplateOptions(kwargs_json='{"enable_thinking": true}')
        request = pb.ChatRequest(
            messages=[{"role": "user", "content": "Hi."}], template_options=options
        )
        (choice,) = stub.Chat(request).choices
        assert (choice.reasoning_content, choice.text) == ("Hm.\n\nSo.", "Yes.")
        with fails_with("INVALID_ARGUMENT", "No user query"):
            stub.Chat(pb.ChatRequest(messages=ONLY_A_RESULT))


def test_what_the_template_refuses_is_the_clients_fault(qwen):
    for path in (CHAT, "/tokenize"):
        error = qwen.server.refusal(path, {"messages": ONLY_A_RESULT})
        assert error["param"] == "messages" and "No user query" in error["message"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
        {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}},
        {"type": "video", "video": ["AAAA"]},
        {"image": "AAAA"},
    ],
)
def test_images_and_videos_are_refused(qwen, part):
    content = [{"type": "text", "text": "See."}, part]
    asked = {"role": "user", "content": content}
    for path, body in [
        (CHAT, {"messages": [asked], "stream": True}),
        (CHAT, {"messages": [{"role": "user", "content": "See.", "images": ["AAAA"]}]}),
        ("/tokenize", {"messages": [asked]}),
        ("/v1/responses", {"input": [asked]}),
    ]:
        assert "this server takes text only" in qwen.server.refusal(path, body)["message"]
    # In a tool's result they become a note, and never reach the template's branch for images.
    result = {"role": "tool", "content": content, "tool_call_id": "1"}
    messages = [{"role": "user", "content": "Look."}, result]
    tokens = qwen.server.call("/tokenize", {"messages": messages})["tokens"]
    prompt = qwen.server.call("/detokenize", {"tokens": tokens})["prompt"]
    assert "See." in prompt and "only text" in prompt and "<|vision_start|>" not in prompt


def test_rows_of_the_head_beyond_the_tokenizer_say_nothing(qwen):
    spare = {"logit_bias": {str(qwen.tokens): 100}, "logprobs": True, "top_logprobs": 5}
    assert qwen.server.call("/detokenize", {"tokens": [qwen.tokens]})["prompt"] == ""
    assert qwen.ask("Hi.", max_tokens=1, **spare).usage.completion_tokens == 1
