"""Real models' templates render as Jinja2 renders them under transformers.

The templates are those that the trl package ships. Set CHAT_TEMPLATES to a folder to compare its
.jinja files instead.
"""

import random
import re

import jinja2
import pytest
from jinja2 import nodes

from tests.parity.text.real_templates import (
    SHIPPED,
    TOKENS,
    shipped_template,
    template_files,
    transformers_prompt,
)
from tests.parity.text.template_cases import EXPRESSIONS, STATEMENTS
from tests.parity.text.template_conversations import conversation, on_the_wire
from tests.parity.text.text_probe import Probe, ProbeError
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server

# In the order of ToolStyle.
TOOL_STYLES = [None, "hermes", "qwen-xml", "llama", "mistral", "mistral-named"]


@pytest.fixture(params=template_files(), ids=lambda file: file.stem)
def source(request):
    return request.param.read_text()


@pytest.fixture(scope="module")
def probe():
    with Probe() as running:
        yield running


def test_conversations_render_alike(probe, source):
    rng = random.Random(1)
    rendered = 0
    for _ in range(60):
        chat = conversation(rng)
        if rng.random() < 0.2:
            for message in chat["messages"]:
                message["content"] = message["content"] or None
        given = chat["messages"], chat["tools"], chat["add_generation_prompt"]
        expected = transformers_prompt(source, chat)
        if expected is None:
            with pytest.raises(ProbeError):
                probe.render(source, *given, **TOKENS | chat["kwargs"])
        else:
            assert probe.render(source, *given, **TOKENS | chat["kwargs"]) == expected, chat
            rendered += 1
    assert rendered >= 6


def test_the_server_gives_a_template_what_transformers_would(probe, source, tmp_path):
    style = TOOL_STYLES[probe.ask(style=source)]
    rng = random.Random(2)
    rendered = 0
    with Server(write_scripted_model(tmp_path, "", template=source), "--threads", 1) as server:
        for _ in range(30):
            # The server spreads several calls over messages for Llama, whose template refuses them.
            chat = conversation(rng, most_calls=1 if style == "llama" else 3)
            body = {
                "messages": [on_the_wire(message, rng) for message in chat["messages"]],
                "tools": chat["tools"],
                "add_generation_prompt": chat["add_generation_prompt"],
                "chat_template_kwargs": TOKENS | chat["kwargs"],
            }
            if chat["tools"] and style is None:
                assert server.refusal("/tokenize", body)["param"] == "tools"
            elif (expected := transformers_prompt(source, chat)) is None:
                server.call("/tokenize", body)  # the server puts the turns in order
            else:
                tokens = server.call("/tokenize", body)["tokens"]
                assert server.call("/detokenize", {"tokens": tokens})["prompt"] == expected, body
                rendered += 1
    assert rendered >= 3


@pytest.mark.parametrize("name", ["qwen3_5_think", "mistral_medium_3_5", "glm4_7"])
def test_text_parts_are_joined_as_the_template_would(name, tmp_path):
    source = shipped_template(name).read_text()
    parts = [{"type": "text", "text": text} for text in ("One\ntwo,", "three", "é.")]
    messages = [{"role": "user", "content": parts}]
    chat = {"messages": messages, "tools": None, "add_generation_prompt": True, "kwargs": {}}
    with Server(write_scripted_model(tmp_path, "", template=source), "--threads", 1) as server:
        body = {"messages": messages, "chat_template_kwargs": TOKENS}
        tokens = server.call("/tokenize", body)["tokens"]
        assert server.call("/detokenize", {"tokens": tokens})["prompt"] == transformers_prompt(
            source, chat
        )


@pytest.mark.parametrize(("name", "style"), SHIPPED.items())
def test_the_style_of_calls_is_detected(probe, name, style):
    assert TOOL_STYLES[probe.ask(style=shipped_template(name).read_text())] == style


def constructs(*sources):
    """The kinds of syntax, and the operators, filters, tests and methods, in these templates."""
    environment = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"])
    found = set()
    for source in sources:
        # Only transformers knows this tag, and it leaves the text as it is.
        plain = re.sub(r"\{%-? (end)?generation -?%\}", "", source)
        for node in environment.parse(plain).find_all(nodes.Node):
            is_method = isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr)
            if isinstance(node, nodes.Filter | nodes.Test):
                detail = node.name
            else:
                detail = node.node.attr if is_method else getattr(node, "op", None)
            found.add((type(node).__name__, detail))
    return found


def test_each_construct_has_a_case_of_its_own():
    tried = constructs(*STATEMENTS, *(f"{{{{ {line} }}}}" for line in EXPRESSIONS))
    assert constructs(*(file.read_text() for file in template_files())) - tried == set()
