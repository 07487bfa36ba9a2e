"""`spillway chat`, on pipes, and on a terminal where it cannot edit lines."""

import json
import os
import pty
import re
import signal

from tests.e2e.cli.commands import (
    ON_CPU,
    fetch,
    read_until,
    run,
    serving,
    started,
)
from tests.support.scripted_model import write_scripted_model
from tests.support.server import TIMEOUT

# Asked to "show", it fails with the history in its message.
HISTORY_TEMPLATE = """
{%- set said = messages | rejectattr("role", "equalto", "assistant") | map(attribute="content") %}
{%- if messages[-1].content == "show" %}{{ raise_exception("[" ~ said | join(",") ~ "]") }}
{%- endif %}
{%- for message in messages %}{{ message.content }}{% endfor %}"""


def test_piped_chat_answers_as_the_server_does_with_the_history(tiny_model):
    messages = [{"role": "system", "content": "Be brief."}]
    with serving("--model", tiny_model) as server:
        for question in ("One?", "Two?"):
            messages.append({"role": "user", "content": question})
            request = {"messages": messages, "temperature": 0, "max_tokens": 8}
            answer = json.load(fetch(server.url + "/v1/chat/completions", request))
            messages.append(answer["choices"][0]["message"])
    options = ("--system", "Be brief.", "--temperature", "0", "--max-tokens", "8")
    code, output, _ = run("chat", "--model", tiny_model, *ON_CPU, *options, feed="One?\n\nTwo?")
    assert (code, output) == (0, f"{messages[2]['content']}\n{messages[4]['content']}\n")


def test_chat_drops_the_oldest_turns_when_the_context_fills(tiny_model, tmp_path):
    (tmp_path / "template").write_text(HISTORY_TEMPLATE)
    options = ("--chat-template", tmp_path / "template", "--max-context", "40", "--max-tokens", "1")
    feed = "".join(f"{number}\n" for number in range(100, 130)) + "show\n"
    code, _, log = run("chat", "--model", tiny_model, *ON_CPU, *options, "--system", "S", feed=feed)
    system, *kept, _ = re.search(r"\[(S,.*)\]", log)[1].split(",")
    assert (code, system) == (1, "S")
    assert 1 < len(kept) < 30
    assert kept == [str(number) for number in range(130 - len(kept), 130)]


def test_piped_chat_obeys_only_the_exact_commands(tiny_model, tmp_path):
    (tmp_path / "template").write_text(HISTORY_TEMPLATE)
    chat = ("chat", tiny_model, *ON_CPU, "--chat-template", tmp_path / "template", "--max-tokens=1")
    assert "[/set x,b\\,show]" in run(*chat, feed="a\n/clear\n/set x\nb\\\nshow\n")[2]
    assert run(*chat, feed="/help\n/exit\nshow\n")[:2] == (0, "")


def test_chat_keeps_reasoning_out_of_its_output(tmp_path):
    model = write_scripted_model(tmp_path, "<think>\nHmm.\n</think>\n\nYes.", reasoning="model")
    code, output, log = run("chat", "--model", model, *ON_CPU, feed="Well?")
    assert (code, output) == (0, "Yes.\n")
    assert "Hmm." in log


def test_chat_continues_raw_text_with_a_base_model(tiny_copy):
    (tiny_copy / "tokenizer_config.json").write_text("{}")
    with serving("--model", tiny_copy) as server:
        request = {"prompt": "Once", "temperature": 0, "max_tokens": 128}
        text = json.load(fetch(server.url + "/v1/completions", request))["choices"][0]["text"]
    code, output, log = run("chat", "--model", tiny_copy, *ON_CPU, "--temperature=0", feed="Once")
    assert (code, output) == (0, text + "\n")
    assert "raw text" in log


def test_ctrl_c_stops_a_reply_and_ctrl_d_leaves(endless):
    keyboard, terminal = pty.openpty()
    with started("chat", "--model", endless, *ON_CPU, stdin=terminal) as chat:
        read_until(chat.stderr, "\n> $")
        for _ in range(2):
            os.write(keyboard, b"Go on\n")
            read_until(chat.stdout, "[^\n]")
            chat.send_signal(signal.SIGINT)
            read_until(chat.stderr, "\n> $")
            assert len(read_until(chat.stdout, "\n$")) < 30000
        os.write(keyboard, b"\x04")
        assert chat.wait(TIMEOUT) == 0
    os.close(keyboard)
    os.close(terminal)


def test_chat_stops_when_nobody_reads_it(endless):
    with started("chat", "--model", endless, *ON_CPU) as chat:
        chat.stdout.close()
        chat.stdin.write(b"Go on\n")
        assert chat.wait(TIMEOUT) == 0
