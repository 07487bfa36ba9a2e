"""Whatever OpenAI accepts as a conversation reaches the model, whatever its template expects."""

import itertools
import json
import os
import random
import subprocess

import pytest

from tests.parity.text.real_templates import (
    TOKENS,
    shipped_template,
    template_files,
    transformers_prompt,
)
from tests.support.scripted_model import write_scripted_model
from tests.support.server import COMMAND, TIMEOUT, Server

ROLES = {"S": "system", "D": "developer", "U": "user", "A": "assistant", "F": "function"}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": {}}}]
HI = [{"role": "user", "content": "Hi."}]
# Each of these templates has a rule of its own about order, roles or parts.
TEMPLATES = [
    *("qwen2_5", "qwen3_5_think", "llama3_1", "mistral", "mistral_v3", "mistral_medium_3_5"),
    *("gemma", "phi3", "deepseekv3", "llava_next", "smolvlm"),
]
FILES = template_files() if "CHAT_TEMPLATES" in os.environ else [*map(shipped_template, TEMPLATES)]


def messages_of(shape):
    """A letter is a message, except that C is a call and its result. Also returns their texts."""
    messages, texts = [], []
    for i, letter in enumerate(shape):
        texts.append(f"Text{i}.")
        if letter != "C":
            messages.append({"role": ROLES[letter], "content": texts[-1]})
            continue
        texts.append(f"Result{i}.")
        function = {"name": "f", "arguments": {"key": texts[-2]}}
        call = {"id": f"call{i:05}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": texts[-1], "tool_call_id": call["id"]})
    return messages, texts


def serve(folder, source):
    write_scripted_model(folder, "Hi.")
    (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS | {"chat_template": source}))
    return Server(folder, "--threads", 1)


def as_transformers(source, messages, tools=None, **kwargs):
    chat = {"messages": messages, "tools": tools, "add_generation_prompt": True, "kwargs": kwargs}
    return transformers_prompt(source, chat)


@pytest.fixture(scope="module", params=FILES, ids=lambda file: file.stem)
def server(request, tmp_path_factory):
    source = request.param.read_text()
    with serve(tmp_path_factory.mktemp("shapes"), source) as running:
        running.source = source
        yield running


def test_any_order_of_roles_is_served_with_every_text(server):
    rng = random.Random(1)
    shapes = [shape for n in (1, 2, 3) for shape in itertools.product("SDUACF", repeat=n)]
    shapes += [rng.choices("SDUUAACF", k=rng.randint(4, 9)) for _ in range(60)]
    takes_tools = server.request("/tokenize", {"messages": HI, "tools": TOOLS})[0] == 200
    for shape in shapes:
        messages, texts = messages_of(shape)
        tools = TOOLS if takes_tools and rng.random() < 0.5 else None
        prompt = server.render(messages, tools=tools)
        assert [text for text in texts if text not in prompt] == [], (shape, tools)


@pytest.mark.parametrize("shape", ["U", "SU", "SUAU", "SSU", "UU", "UAAU", "AU", "UASU", "UCAU"])
def test_what_a_template_takes_is_left_alone(server, shape):
    messages, texts = messages_of(shape)
    expected = as_transformers(server.source, messages) or ""
    prompt = server.render(messages)
    assert prompt == expected or not all(text in expected for text in texts)


@pytest.mark.parametrize("shape", ["SUADU", "SUAUD", "UADU", "DUAUDAUADU"])
def test_a_developer_message_stays_in_its_place(server, shape):
    messages, texts = messages_of(shape)
    prompt = server.render(messages)
    assert texts == sorted(texts, key=prompt.index)
    place = shape.rindex("D")
    before = server.render(messages[:place])
    # Some templates write the last answer in another way than earlier ones.
    question = texts[shape.rindex("U", 0, place)]
    assert prompt.startswith(before[: before.index(question)] + question)


def test_a_developer_message_leaves_the_prefix_cached(tmp_path):
    first = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why? " * 64}]
    later = [*first, *messages_of("ADU")[0]]
    with serve(tmp_path, shipped_template("qwen3_5_think").read_text()) as server:
        server.call("/v1/chat/completions", {"messages": first})
        usage = server.call("/v1/chat/completions", {"messages": later})["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 320


def test_empty_messages_and_rules_that_only_long_chats_meet(tmp_path):
    source = """{% for m in messages %}
        {%- if not m.content or m.role == 'system' and loop.index > 5 %}{{ raise_exception('No') }}
        {%- endif %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"""
    with serve(tmp_path, source) as server:
        assert server.render([*HI, {"role": "assistant"}, *HI]) == "u:Hi.;a:...;u:Hi.;"
        assert server.render(messages_of("UAUAUAS")[0]).endswith("a:Text5.;u:Text6.;")


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("qwen3_8", {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}),
        ("mistral_medium_3_5", {"none": "none", "low": "high", "xhigh": "high"}),
        # It takes its highest level for any that it does not know.
        ("glm5_3", {"minimal": "low", "medium": "high", "xhigh": "max"}),
        ("gptoss", {"minimal": "minimal", "high": "high"}),
    ],
)
def test_the_nearest_reasoning_effort(name, nearest, tmp_path):
    source = shipped_template(name).read_text()
    with serve(tmp_path, source) as server:
        for asked, given in nearest.items():
            expected = as_transformers(source, HI, reasoning_effort=given)
            assert server.render(HI, reasoning_effort=asked) == expected, asked


def test_an_effort_is_not_drawn_to_the_only_one_that_a_template_names(tmp_path):
    source = "{{ 'Briefly: ' if reasoning_effort == 'low' }}{{ messages[0].content }}"
    with serve(tmp_path, source) as server:
        assert server.render(HI, reasoning_effort="high") == "Hi."


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "leaves a user's message out"),
        ("chatml\n", "leaves a user's message out"),
        ("{{ conversation[0].content }}", "'conversation' is undefined"),
        ('{"chat_template": "{{ messages[0].content }}"}', "is JSON"),
    ],
)
def test_a_template_file_that_cannot_work_is_refused_at_start(source, cause, tiny_model, tmp_path):
    (tmp_path / "template").write_text(source)
    argv = [*COMMAND, "chat", "--model", tiny_model, "--chat-template", tmp_path / "template"]
    done = subprocess.run(argv, input="", capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode != 0 and "--chat-template" in done.stderr and cause in done.stderr


def test_a_models_own_template_may_not_drop_the_message(tmp_path):
    with serve(tmp_path, "Query: {{ query }}") as server:
        error = server.refusal("/v1/chat/completions", {"messages": HI})
        assert "--chat-template" in error["message"]
        assert server.complete(prompt="Hi")["text"] == "Hi."


def test_a_template_file_as_notepad_saves_it(tiny_model, tmp_path):
    (tmp_path / "template").write_bytes("\ufeffQ:\r\n{{ messages[0].content }}\r\n".encode())
    with Server(tiny_model, "--threads", 1, "--chat-template", tmp_path / "template") as server:
        assert server.render(HI) == "Q:\nHi."
