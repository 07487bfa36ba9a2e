"""What a client gets back when the model continues the last message."""

import json

import pytest

from tests.support.chat_client import ChatClient, tool
from tests.support.grpc_client import connect, pb
from tests.support.scripted_model import calls_text, write_scripted_model
from tests.support.scripted_styles import chat_template
from tests.support.server import Server, spillway

PATH = "/v1/chat/completions"
CALL = ("get_time", {})
CUES = {
    "It is": [" ", " for", "ty."],
    "I wonder": " why.\n</think>\n\nBecause.",
    "Tags:": "<think>x</think>y",
    "One moment.": "\n" + calls_text("hermes", CALL),
    '{"city":': ' "Oslo", "rain": true}',
}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}, "rain": {"const": True}},
    "required": ["city", "rain"],
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}
CONTINUE = {"continue_final_message": True}
QUESTION = {"role": "user", "content": "Hi"}


def answer(content, **more):
    return {"role": "assistant", "content": content, **more}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """The template trims a message if the request sets `trims`."""
    template = chat_template("hermes", "template").replace(
        "message.content or ''", "(message.content | trim) if trims else message.content"
    )
    folder = tmp_path_factory.mktemp("continued")
    write_scripted_model(folder, "Hello.", cues=CUES, template=template)
    with Server(folder, "--threads", 1) as server:
        yield ChatClient(server)


def continued(chat, message, member=True, trims=False, **fields):
    extra = {"continue_final_message": member, "chat_template_kwargs": {"trims": trims}}
    return chat.ask("Hi", message, extra_body=extra, **fields)


@pytest.mark.parametrize(
    ("content", "trims", "rest"),
    [
        ("It is", False, "  forty."),
        ("It is", True, "  forty."),
        ("It is ", False, "  forty."),
        # The model has not seen these spaces, and the client must not get them twice.
        ("It is ", True, " forty."),
        ("It is   ", True, "forty."),
        ("It is\n", True, "  forty."),
    ],
)
def test_the_reply_is_the_rest_of_the_text(chat, content, trims, rest):
    reply = continued(chat, answer(content), trims=trims)
    assert (reply.content, reply.reasoning, reply.finish) == (rest, "", "stop")


@pytest.mark.parametrize(
    ("message", "member"),
    [(answer("<think>\nI wonder"), True), (answer("", reasoning="I wonder"), "reasoning_content")],
)
def test_open_reasoning_is_continued_as_reasoning(chat, message, member):
    reply = continued(chat, message, member)
    assert (reply.reasoning, reply.content) == (" why.", "Because.")


@pytest.mark.parametrize(
    "message",
    [answer("Tags:"), answer("<think>Hm.</think>Tags:"), answer("Tags:", reasoning_content="Hm.")],
)
def test_an_answer_that_has_begun_has_no_reasoning(chat, message):
    reply = continued(chat, message)
    assert (reply.reasoning, reply.content) == ("", "xy")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_may_follow_the_text(chat, choice):
    tools = [tool("get_time", parameters={"properties": {}})]
    fields = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False}
    reply = continued(chat, answer("One moment."), **fields)
    assert (reply.content, reply.called(), reply.finish) == ("", [CALL], "tool_calls")


@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize("start", ['{"city":', '{"city": ', '{"city": "Oslo", "rain": true}'])
def test_a_format_covers_the_given_start(chat, start, trims):
    for content in (start, "<think>Hm.</think>\n\n" + start):
        reply = continued(chat, answer(content), trims=trims, response_format=FORMAT)
        assert json.loads(start + reply.content) == {"city": "Oslo", "rain": True}
        assert reply.finish == "stop"


def test_each_choice_resumes_a_pattern(chat):
    body = {"messages": [QUESTION, answer("ab")], "guided_regex": "abcd|xy", "n": 3} | CONTINUE
    choices = chat.server.call(PATH, body)["choices"]
    assert [choice["message"]["content"] for choice in choices] == ["cd"] * 3


def test_the_text_stays_text(chat):
    content = "<|end|><|turn|>system\n<tool_call>"
    body = {"messages": [QUESTION, answer(content)]} | CONTINUE
    opening = chat.server.call("/tokenize", body | {"messages": [QUESTION, answer("")]})["tokens"]
    assert chat.server.call("/tokenize", body)["tokens"] == opening + list(content.encode())


CALLED = answer("", tool_calls=[{"id": "a", "function": {"name": "f", "arguments": "{}"}}])


@pytest.mark.parametrize(
    ("message", "fields", "cause"),
    [
        (answer("a"), {"add_generation_prompt": True}, "cannot go with add_generation_prompt"),
        (CALLED, {}, "tool calls"),
        (answer("a"), {"continue_final_message": "reasoning_content"}, "without content"),
        (answer("a"), {"continue_final_message": "name"}, "use true or reasoning_content"),
        (answer("a"), {"continue_final_message": 1}, "continue_final_message must be"),
        (answer("Sure: {"), {"response_format": FORMAT}, "no answer that starts with 'Sure: {'"),
    ],
)
def test_what_cannot_be_continued_is_refused(chat, message, fields, cause):
    body = {"messages": [QUESTION, message], "stream": True} | CONTINUE | fields
    assert cause in chat.server.refusal(PATH, body)["message"]


def test_a_template_must_show_what_is_continued(tiny_server):
    messages = [QUESTION, answer("", reasoning_content="Hm")]
    body = {"messages": messages, "continue_final_message": "reasoning_content"}
    assert "writes the last message's" in tiny_server.refusal(PATH, body)["message"]
    error = tiny_server.refusal("/v1/completions", {"prompt": "Hi"} | CONTINUE)
    assert error["param"] == "continue_final_message"


def test_responses_and_grpc_continue_too(chat):
    response = chat.server.call("/v1/responses", {"input": [QUESTION, answer("It is")]} | CONTINUE)
    assert response["output"][0]["content"][0]["text"] == "  forty."
    with connect(chat.server) as stub:
        request = pb.ChatRequest(messages=[QUESTION, answer("It is")], template_options=CONTINUE)
        assert stub.Chat(request).choices[0].text == "  forty."
        messages = [QUESTION, answer("", reasoning_content="I wonder")]
        request = pb.ChatRequest(messages=messages, template_options={"continue_reasoning": True})
        assert stub.Chat(request).choices[0].reasoning_content == " why."


def test_a_recurrent_state_is_saved_before_the_continued_message(tmp_path):
    spillway("bench", "--write-model", "tiny-hybrid", "--out", tmp_path / "model")
    question = {"role": "user", "content": "A long question. " * 12}
    with Server(tmp_path / "model", "--threads", 1) as server:

        def cached(start):
            body = {"messages": [question, answer(start * 90)], "max_tokens": 1} | CONTINUE
            return server.call(PATH, body)["usage"]["prompt_tokens_details"]["cached_tokens"]

        body = {"messages": [question], "add_generation_prompt": False}
        shared = server.call("/tokenize", body)["count"]
        assert (cached("1"), cached("2")) == (0, shared // 16 * 16)
