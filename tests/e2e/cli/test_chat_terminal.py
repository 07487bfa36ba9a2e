"""`spillway chat` in a terminal emulator."""

import json
import os
import random
import re
import shlex
import signal
import stat
from contextlib import contextmanager

import pyte
import pytest

from tests.e2e.cli.commands import ON_CPU, run
from tests.support.scripted_model import write_scripted_model
from tests.support.server import COMMAND
from tests.support.terminal import (
    BACKSPACE,
    DELETE,
    DOWN,
    END,
    HOME,
    LEFT,
    PASTE_MODE,
    RIGHT,
    UP,
    Terminal,
    ctrl,
    pasted,
    text_on,
)

# It answers a statement. A question fails with what the user has said, as the model would see it.
ECHO_TEMPLATE = """
{%- set said = messages | rejectattr("role", "equalto", "assistant") | map(attribute="content") %}
{%- set last = messages[-1].content %}
{%- if last | length > 200 %}
{{- raise_exception("<" ~ [last[:9], last | length, last[-9:]] | tojson(ensure_ascii=true) ~ ">") }}
{%- elif last.endswith("?") %}
{{- raise_exception("<" ~ said | list | tojson(ensure_ascii=true) ~ ">") }}
{%- endif %}
{%- for message in messages %}{{ message.content }}{% endfor %}"""
HOSTILE = "a\x1b]0;title\x07b\x1b[2Jc\rd\x9b2Je\x08"


@pytest.fixture(scope="module")
def echo_flags(tiny_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "echo.jinja"
    template.write_text(ECHO_TEMPLATE)
    return tiny_model, "--chat-template", template, "--max-tokens", 1


@contextmanager
def chatting(home, *flags, **env):
    with Terminal([*COMMAND, "chat", *ON_CPU, *flags], {"HOME": str(home)} | env) as terminal:
        terminal.wait_for("\n>")
        yield terminal


@pytest.fixture(scope="module")
def shared_chat(echo_flags, tmp_path_factory):
    with chatting(tmp_path_factory.mktemp("home"), *echo_flags, LC_ALL="C") as terminal:
        yield terminal


@pytest.fixture
def chat(shared_chat):
    start = len(shared_chat.output)
    shared_chat.type("/clear\r" + ctrl("L"))
    shared_chat.wait_until(lambda: b"forgotten" in shared_chat.output[start:])
    shared_chat.wait_until(lambda: shared_chat.text() == ">")
    return shared_chat


def ask(terminal, keys):
    """Returns what the template got."""
    start = len(terminal.output)
    terminal.type(keys)
    pattern = rb"error: [^\n]*<(\[.*\])>.*\n> "
    terminal.wait_until(lambda: re.search(pattern, terminal.output[start:], re.DOTALL))
    return json.loads(re.search(pattern, terminal.output[start:], re.DOTALL)[1])


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (f"ac?{LEFT}{LEFT}b", "abc?"),
        (f"bc{HOME}a{END}?", "abc?"),
        ("bc\x1b[1~a\x1bOF?", "abc?"),
        (f"axbc?{HOME}{RIGHT}{DELETE}{END}{DELETE}", "abc?"),
        (f"one two{ctrl('W')}three?", "one three?"),
        (f"wrong{ctrl('U')}right?", "right?"),
        ("one three?\x1b[1;5Dtwo ", "one two three?"),
        ("one three?\x1bbtwo ", "one two three?"),
        (f"ab?{LEFT}{LEFT}{ctrl('D')}", "a?"),
        ("a\x1b[5~\x1b[15~\x1bOP\x1b[1;2Hb?", "ab?"),
        (f"café 水水{BACKSPACE}🌊?{LEFT}{LEFT}{LEFT}ß", "café ß水🌊?"),
        (b"a\xff\xe6b?", "ab?"),
        ("/etc/hosts is what?", "/etc/hosts is what?"),
        ("/tmp is what?", "/tmp is what?"),
    ],
)
def test_a_line_is_edited_and_sent_as_it_is_shown(chat, keys, shown):
    chat.type(keys)
    chat.wait_for(f"> {shown}")
    assert ask(chat, "\r") == [shown]


@pytest.mark.parametrize(
    "keys",
    [
        pasted("one\r\r  two?"),
        pasted("one\r\n\r\n  two?\r\n"),
        "on" + pasted("e\n\n  t") + "wo?",
        "one\x1b\r\x1b\r  two?",
        "one\\\r\\\r  two?",
        '"""one\r\r  two?"""',
        '"""\rone\r\r  two?\r"""',
        pasted("ne\n\n  two") + UP + UP + HOME + "o" + DOWN + DOWN + END + "?",
    ],
)
def test_several_lines_are_one_message(chat, keys):
    assert ask(chat, keys + "\r") == ["one\n\n  two?"]
    assert "one\n\n  two?" in chat.text()


def drawn(text):
    """The screen after this text is simply printed, at a prompt."""
    screen = pyte.Screen(80, 24)
    screen.draw("> ")
    for letter in text:
        # A wide character that does not fit moves to the next row whole.
        if letter == "水" and screen.cursor.x == 79:
            screen.carriage_return()
            screen.linefeed()
        screen.draw(letter)
        if screen.cursor.x == 80:
            screen.carriage_return()
            screen.linefeed()
    return text_on(screen)


@pytest.mark.parametrize("seed", range(3))
def test_the_screen_follows_random_edits_of_a_wrapped_message(chat, seed):
    rng = random.Random(seed)
    letters = "abcdefgh  é" + "水" * seed
    text = "".join(rng.choices(letters, k=150))
    chat.type(text)
    for _ in range(30):
        place, count = rng.randrange(len(text)), rng.randrange(4)
        new = "".join(rng.choices(letters, k=rng.randrange(5)))
        chat.type(HOME + RIGHT * place + DELETE * min(count, len(text) - place))
        chat.type(rng.choice([new, pasted(new)]))
        text = text[:place] + new + text[place + count :]
        expected = drawn(text)
        chat.wait_until(lambda expected=expected: chat.text() == expected)
    chat.type(END + ctrl("U"))
    chat.wait_until(lambda: chat.text() == ">")


def test_a_paste_waits_for_enter_and_runs_no_command(chat):
    assert PASTE_MODE in chat.screen.mode
    chat.type(pasted("/exit\r\tb\x1b[2J\x04\r"))
    assert ask(chat, "?\r") == ["/exit\n\tb\x1b[2J\x04\n?"]


def test_a_paste_may_be_larger_than_the_screen(chat):
    text = "".join(f"{number}\r" for number in range(2000))
    chat.type("Sum: " + pasted(text))
    chat.wait_for("1998\n1999\n...")
    assert ask(chat, "ok?\r") == ["Sum: 0\n1\n", len(text) + 8, "\n1999\nok?"]


def test_the_conversation_lasts_until_it_is_cleared(chat):
    assert ask(chat, "One.\rTwo?\r") == ["One.", "Two?"]
    assert ask(chat, "/clear\rThree?\r") == ["Three?"]


def test_help_and_unknown_commands_stay_out_of_the_conversation(chat):
    chat.type("/help\r/set parameter\r")
    chat.wait_for("send it to the model.\n\n>")
    assert all(command in chat.text() for command in ("/clear ", "/exit ", "Alt-Enter"))
    assert ask(chat, " /set it?\r") == [" /set it?"]


def test_ctrl_c_discards_a_message(chat):
    chat.type(pasted("one\rtwo") + HOME)
    chat.wait_for("> one\ntwo")
    chat.type(ctrl("C"))
    chat.wait_for("> one\ntwo\n\n>")
    assert ask(chat, "Next?\r") == ["Next?"]


def test_history_is_private_and_outlasts_the_chat(echo_flags, tmp_path):
    with chatting(tmp_path, *echo_flags, "--system", "S") as chat:
        ask(chat, pasted("first\r水 \\n?") + "\r")
        ask(chat, "second?\r")
        assert ask(chat, "/clear\r" + UP + UP + DOWN + UP + "\r") == ["S", "second?"]
    history = tmp_path / ".local/state/spillway/history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    with chatting(tmp_path, *echo_flags, TERM="no-such-terminal") as chat:
        assert ask(chat, ctrl("R") + "first" + END + "\r") == ["first\n水 \\n?"]
        assert "termcap" not in chat.text()
    saved = history.read_bytes()
    with chatting(tmp_path, *echo_flags, "--no-history") as chat:
        assert ask(chat, UP + "secret?\r") == ["secret?"]
        assert ask(chat, UP + "\r") == ["secret?"]
    assert history.read_bytes() == saved


def test_history_goes_neither_to_a_relative_path_nor_to_another_users_file(echo_flags, tmp_path):
    history = tmp_path / ".local/state/spillway/history"
    with chatting(tmp_path, *echo_flags, XDG_STATE_HOME=os.path.relpath(tmp_path / "x")) as chat:
        ask(chat, "mine?\r")
        assert "mine" in history.read_text() and not (tmp_path / "x").exists()
        if os.geteuid() == 0:
            os.chown(history, 12345, 12345)
            ask(chat, "secret?\r")
            assert "secret" not in history.read_text()


@pytest.mark.parametrize("way", [ctrl("D"), "/exit\r", "Ctrl-C", signal.SIGTERM, signal.SIGHUP])
def test_every_way_out_restores_the_terminal(echo_flags, tmp_path, way):
    with chatting(tmp_path, *echo_flags) as chat:
        assert not chat.is_as_found()
        if way == "Ctrl-C":
            chat.type(ctrl("C"))
            chat.wait_for("again to leave.\n\n>")
            chat.type(ctrl("C"))
        elif isinstance(way, str):
            chat.type(way)
        else:
            chat.process.send_signal(way)
        assert chat.wait_for_exit() == (-way if way == signal.SIGHUP else 0)
        assert chat.is_as_found()


def test_ctrl_z_gives_the_terminal_back_and_fg_resumes(echo_flags, tmp_path):
    command = shlex.join(map(str, [*COMMAND, "chat", *ON_CPU, *echo_flags]))
    script = f"set -m; {command}; echo suspended; read line; fg > /dev/null"
    with Terminal(["/bin/sh", "-c", script], {"HOME": str(tmp_path)}) as chat:
        chat.wait_for("\n>")
        chat.type("half")
        chat.wait_for("> half")
        chat.type(ctrl("Z"))
        chat.wait_for("suspended")
        assert chat.is_as_found()
        chat.type("\r")
        chat.wait_for("\n> half")
        assert ask(chat, pasted("\rdone?") + "\r") == ["half\ndone?"]
        chat.type(ctrl("D"))
        assert chat.wait_for_exit() == 0


def test_ctrl_c_stops_a_reply_and_keys_typed_meanwhile_are_not_echoed(endless, tmp_path):
    with chatting(tmp_path, endless) as chat:
        start = len(chat.output)
        chat.type("Go on\r")
        chat.wait_until(lambda: len(chat.output) > start + 100)
        chat.type("typed ahead")
        chat.wait_until(lambda: len(chat.output) > start + 400)
        assert b"typed ahead" not in chat.output
        chat.type(ctrl("C"))
        chat.wait_until(lambda: chat.output.endswith(b"\r\n\r\n> "))
        chat.type(ctrl("D"))
        assert chat.wait_for_exit() == 0
        assert len(chat.output) < 30000 and chat.is_as_found()


def test_a_model_cannot_control_the_terminal(tmp_path):
    script = f"<think>\n{HOSTILE}\n</think>\n\n{HOSTILE}"
    model = write_scripted_model(tmp_path, script, reasoning="model")
    with chatting(tmp_path, model) as chat:
        chat.type("Well?\r")
        shown = "a␛]0;title␇b␛[2Jcd\ufffd2Je␈"
        chat.wait_for(f"> Well?\n{shown}\n\n{shown}\n\n>")
        assert chat.screen.title == ""
    assert run("chat", model, *ON_CPU, feed="Well?")[1] == HOSTILE + "\n"
