"""continue_final_message gives the prompt that transformers gives, with real models' templates."""

import json

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.parity.text.real_templates import SHIPPED, TOKENS, shipped_template
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server

# Between them, these trim a message, wrap it, take it as parts, and rewrite its reasoning.
TEMPLATES = [
    *("qwen2_5", "qwen3", "qwen3_5_think", "llama3_1", "mistral", "mistral_v3"),
    *("mistral_medium_3_5", "gemma", "deepseek_r1_distill", "glm4_7"),
]
REASONING_TEMPLATES = {"qwen3", "qwen3_5_think", "glm4_7"}
TEXTS = ["Sure", "It is ", "  two\nlines \n\n", '{"a": "é', "a　", "Hi."]
TOOLS = [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": {}}}]
QUESTION = {"role": "user", "content": "Hi."}


def answer(content, **more):
    return {"role": "assistant", "content": content, **more}


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_prompt_is_that_of_transformers(name, tmp_path):
    source = shipped_template(name).read_text()
    write_scripted_model(tmp_path, "Hi.")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(TOKENS | {"chat_template": source}))

    def check(messages, member=True, tools=None):
        fields = {"continue_final_message": member, "tools": tools}
        (expected,), _ = render_jinja_template([messages], chat_template=source, **fields, **TOKENS)
        assert server.render(messages, chat_template_kwargs=TOKENS, **fields) == expected

    with Server(tmp_path, "--threads", 1) as server:
        for text in TEXTS:
            check([QUESTION, answer(text)])
            check([QUESTION, answer(text), QUESTION, answer(text)], "content")
            check([{"role": "user", "content": text}])
            if SHIPPED.get(name):
                check([QUESTION, answer(text)], tools=TOOLS)
            if name in REASONING_TEMPLATES:
                check([QUESTION, answer(text, reasoning_content="Hm.")])
                check([QUESTION, answer("", reasoning_content=text)], "reasoning_content")

        if name == "llama3_1":
            # transformers trims the line breaks that end the header here.
            empty = server.render([QUESTION, answer("")], continue_final_message=True)
            assert empty == server.render([QUESTION])
