"""Templates render as Jinja2 renders them in the environment that transformers sets up."""

import random

import jinja2
import pytest
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tests.parity.text.template_cases import (
    EXPRESSIONS,
    FAILURES,
    MESSAGES,
    STATEMENTS,
    TOOLS,
    VARIABLES,
)
from tests.parity.text.text_probe import Probe, ProbeError, tokenizer_folder
from tests.support.server import CHAT_MODEL


@pytest.fixture(scope="module")
def probe():
    with Probe() as running:
        yield running


def ours(probe, source):
    return probe.render(source, MESSAGES, TOOLS, **VARIABLES)


def theirs(source):
    texts, _ = render_jinja_template(
        [MESSAGES], tools=TOOLS, chat_template=source, add_generation_prompt=True, **VARIABLES
    )
    return texts[0]


@pytest.mark.parametrize("source", [f"{{{{ {line} }}}}" for line in EXPRESSIONS] + STATEMENTS)
def test_constructs(probe, source):
    assert ours(probe, source) == theirs(source)


@pytest.mark.parametrize("source", FAILURES)
def test_failures(probe, source):
    with pytest.raises((jinja2.TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError)):
        theirs(source)
    with pytest.raises(ProbeError):
        ours(probe, source)


def test_white_space_around_random_tags(probe):
    rng = random.Random(5)
    signs = ["", "", "-", "+"]

    def tag():
        left, right = rng.choices(signs, k=2)
        output = f"{{{{{left} 1 {right.strip('+')}}}}}"
        return rng.choice([output, f"{{%{left} set a = 1 {right}%}}", f"{{#{left} c {right}#}}"])

    def gap():
        return "".join(
            rng.choices([" ", "\t", "\n", "\n", "\r\n", "\u00a0", "x"], k=rng.randrange(4))
        )

    for _ in range(1000):
        source = "".join(gap() + tag() for _ in range(4)) + gap()
        assert ours(probe, source) == theirs(source), repr(source)


@pytest.mark.parametrize("add_generation_prompt", [False, True])
@pytest.mark.parametrize("messages", [MESSAGES[:3], MESSAGES[1:2]])
def test_a_real_model_gets_the_same_prompt(messages, add_generation_prompt):
    folder = tokenizer_folder(CHAT_MODEL)
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=add_generation_prompt, return_dict=True
    )
    with Probe(folder) as loaded:
        prompt = loaded.render(None, messages, add_generation_prompt=add_generation_prompt)
        assert loaded.ask(encode=prompt, special=False) == expected["input_ids"]
