"""Real models' chat templates, as the trl package ships them, and transformers' use of them."""

import importlib.util
import os
from pathlib import Path

import jinja2
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.scripted_styles import END

# Each template, and the style of tool call that it writes.
SHIPPED = {
    "qwen2_5": "hermes",
    "qwen3": "hermes",
    "qwen3_coder": "qwen-xml",
    "qwen3_5_think": "qwen-xml",
    "qwen3_5_nothink": "qwen-xml",
    "qwen3_6": "qwen-xml",
    "llama3": None,
    "llama3_1": "llama",
    "llama3_2": "llama",
    "mistral": None,
    "mistral_v3": None,
    "mistral_medium_3_5": "mistral-named",
    "smollm2": None,
    "lfm2_2_5": None,  # reads past reasoning as `thinking`
    "glm4_7": None,  # its <tool_call> holds a form of its own
}
TOKENS = {"bos_token": "<s>", "eos_token": END}


def shipped_template(name):
    return Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"


def template_files():
    if folder := os.environ.get("CHAT_TEMPLATES"):
        files = sorted(Path(folder).glob("*.jinja"))
        assert files, f"{folder} has no .jinja files"
        return files
    return [shipped_template(name) for name in SHIPPED]


def transformers_prompt(source, chat):
    """The prompt, or None if the template refuses the conversation."""
    try:
        texts, _ = render_jinja_template(
            [chat["messages"]],
            tools=chat["tools"],
            chat_template=source,
            add_generation_prompt=chat["add_generation_prompt"],
            **TOKENS | chat["kwargs"],
        )
    except (jinja2.TemplateError, TypeError, RecursionError):
        return None
    return texts[0]
