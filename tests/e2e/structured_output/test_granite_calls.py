"""Granite's template only describes its calls, and ignores those of past messages."""

import json

from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server

TEMPLATE = """\
{%- if tools %}To call, write <|tool_call|> followed by a JSON list. {{ tools | tojson }}{% endif %}
{%- for message in messages %}<|turn|>{{ message.role }} {{ message.content }}<|end|>{% endfor %}
{{- '<|turn|>assistant\\n' }}"""
CALLS = [
    {"name": "f", "arguments": {"a": 1}},
    {"name": "f", "arguments": {"a": 'x\\",:\\', "b": [2, {}]}},
]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def test_a_list_after_the_marker_is_read_as_calls(tmp_path):
    script = ["<tool_call>", json.dumps(CALLS)]
    messages = [{"role": "user", "content": "Go."}]
    with Server(write_scripted_model(tmp_path, script, template=TEMPLATE)) as server:
        body = {"messages": messages, "tools": TOOLS, "temperature": 0}
        reply = server.call("/v1/chat/completions", body)["choices"][0]["message"]
        assert not reply["content"]
        arguments = [json.loads(call["function"]["arguments"]) for call in reply["tool_calls"]]
        assert arguments == [call["arguments"] for call in CALLS]
        history = server.render([*messages, reply, *messages], tools=TOOLS)
        assert f"assistant {''.join(script)}<|end|>" in history
