"""Stop strings that spell special tokens, which are otherwise left out of the text."""

import pytest

from tests.support.scripted_model import write_scripted_model
from tests.support.scripted_styles import END
from tests.support.server import Server

TURN = "<|turn|>"
TOOLS = [{"type": "function", "function": {"name": "f"}}]
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    cues = {"Think.": f"<think>a{TURN}b</think>{TURN}c"}
    folder = tmp_path_factory.mktemp("stops")
    write_scripted_model(folder, f"one\n{TURN}two{TURN}six\n", cues=cues, reasoning="model")
    with Server(folder, "--threads", 1) as running:
        yield running


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"stop": [TURN]}, "one\n"),
        ({"stop": [f"\n{TURN}"]}, "one"),
        ({"stop": [f"{TURN}s"]}, "one\ntwo"),
        ({"stop": [f"{TURN}two{TURN}", "six"]}, "one\n"),
        ({"stop": [f"\n{END}"]}, "one\ntwosix"),
        ({"stop": [TURN], "min_tokens": 3}, "one\ntwo"),
        ({"stop": [f"{TURN}s"], "include_stop_str_in_output": True}, f"one\ntwo{TURN}s"),
        ({"stop": [f"{TURN}s"], "skip_special_tokens": False}, f"one\n{TURN}two"),
        ({"stop": [f"{TURN}x", "turn", "|"]}, "one\ntwosix\n"),
        ({"stop": [f"{TURN}x", "osi"]}, "one\ntw"),
    ],
)
def test_the_text_ends_before_the_stop(server, fields, text):
    choice = server.complete(prompt="Hi", **fields)
    assert (choice["text"], choice["finish_reason"]) == (text, "stop")
    # With tools, a parser holds back white space as well.
    chunks = server.stream("/v1/chat/completions", {"messages": HI, "tools": TOOLS} | fields)
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == text


def test_reasoning_is_not_cut(server):
    body = {"messages": [{"role": "user", "content": "Think."}], "stop": TURN}
    message = server.call("/v1/chat/completions", body)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"] or "") == ("ab", "")
