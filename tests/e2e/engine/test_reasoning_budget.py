"""A reply that reasons past its budget is made to answer."""

import json

import pytest

from tests.support.chat_client import ChatClient, tool
from tests.support.grpc_client import connect, pb
from tests.support.reasoning import OPEN_REASONING, assert_closed_at
from tests.support.scripted_model import calls_text, write_scripted_model
from tests.support.server import Server, spillway

THOUGHT = ["<think>", "\n", "one ", "two ", "three", "\n", "</think>", "\n\n"]
CALL = ("get_time", {})
CUES = {
    "Think.": [*THOUGHT, "It ", "is ", "so."],
    "Call.": "<think>one two three</think>\n\n" + calls_text("hermes", CALL),
    "Count.": [*THOUGHT, '{"n": 3}'],
}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("budget")
    write_scripted_model(folder, "No need to think at all.", cues=CUES, reasoning="model")
    with Server(folder, "--threads", 1) as server:
        yield ChatClient(server)


def ask(chat, question, budget, **fields):
    return chat.ask(question, extra_body={"thinking_token_budget": budget}, **fields)


@pytest.mark.parametrize(
    ("budget", "reasoning", "tokens"),
    [(0, "", 3), (3, "one ", 5), (5, "one two three", 7), (6, "one two three", 7)]
    + [(budget, "one two three", 7) for budget in (7, 9, -1, 2**62)],
)
def test_the_reasoning_ends_at_the_budget(chat, budget, reasoning, tokens):
    reply = ask(chat, "Think.", budget)
    assert (reply.reasoning, reply.content, reply.finish) == (reasoning, "It is so.", "stop")
    assert reply.usage.completion_tokens_details.reasoning_tokens == tokens


def test_a_reply_without_reasoning_is_left_alone(chat):
    assert ask(chat, "Hi.", 0).content == "No need to think at all."


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_budget_tokens": 3},
        {"thinking_budget_tokens": 3},
        {"reasoning_budget": 3},
        {"thinking_budget": 3},
        {"reasoning": {"max_tokens": 3}},
        {"thinking": {"type": "enabled", "budget_tokens": 3}},
    ],
)
def test_each_spelling_works_in_chat_and_responses(chat, fields):
    assert chat.ask("Think.", extra_body=fields).reasoning == "one "
    thought, message = chat.server.call("/v1/responses", {"input": "Think."} | fields)["output"]
    assert (thought["content"][0]["text"], message["content"][0]["text"]) == ("one ", "It is so.")


def test_a_format_or_a_forced_call_follows_the_closed_reasoning(chat):
    reply = ask(chat, "Count.", 3, response_format={"type": "json_object"})
    assert (reply.reasoning, json.loads(reply.content)) == ("one ", {"n": 3})
    reply = ask(chat, "Call.", 2, tools=[tool("get_time")], tool_choice="required")
    assert (reply.reasoning, reply.called()) == ("one ", [CALL])


def test_a_closing_token_that_min_tokens_bans_is_not_forced(chat):
    extra = {"thinking_token_budget": 3, "min_tokens": 5, "stop_token_ids": [ord("\n")]}
    reply = chat.ask("Think.", extra_body=extra)
    assert (reply.reasoning, reply.finish) == ("one two three", "stop")


def test_a_bad_budget_is_named(chat):
    body = {"messages": [], "thinking_token_budget": "3"}
    assert chat.server.refusal("/v1/chat/completions", body)["param"] == "thinking_token_budget"


def test_a_plain_prompt_ignores_a_budget(chat):
    def text(**fields):
        return chat.server.complete(prompt="<think>", max_tokens=8, temperature=0, **fields)["text"]

    assert text(thinking_token_budget=0) == text()


@pytest.mark.parametrize("shape", ["tiny", "tiny-hybrid"])
def test_random_bytes_are_closed_with_a_marker_of_several_tokens(shape, tmp_path, tiny_server):
    spillway("bench", "--write-model", shape, "--out", tmp_path / "model")
    template = tmp_path / "template.jinja"
    template.write_text(OPEN_REASONING)
    # The model writes little but the first bytes of characters with two, three and four.
    sampling = {"seed": 1, "logit_bias": dict.fromkeys([0xC3, 0xE0, 0xF4, ord("a")], 30)}
    flags = ["--threads", 1, "--chat-template", template]
    if shape == "tiny":
        flags += ["--memory-budget", tiny_server.pool_bytes("weights") + (12 << 20)]

    def choices(budget, n, **fields):
        request = pb.ChatRequest(
            messages=[{"role": "user", "content": "Hi"}],
            sampling=sampling,
            stopping={"max_tokens": budget + 20, "ignore_eos": True},
            output={"logprobs": 0},
            reasoning_budget=budget,
            n=n,
            **fields,
        )
        return stub.Chat(request).choices

    with Server(tmp_path / "model", *flags) as server, connect(server) as stub:
        for budget in (1, 7):
            assert sum(assert_closed_at(budget, choice) for choice in choices(budget, 8)) > 0
            for choice in choices(budget, 8, response_format={"regex": "yes"}):
                assert_closed_at(budget, choice)
                assert choice.text == "yes"
        assert not assert_closed_at(0, choices(0, 1)[0])
        if shape == "tiny":
            for choice in choices(240, 64):
                assert_closed_at(240, choice)
            assert server.metric("spillway_preemptions_total") > 0
