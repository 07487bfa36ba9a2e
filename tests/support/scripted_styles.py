"""Small chat templates, one for each way of writing tool calls, and calls written in those ways."""

import json
from dataclasses import dataclass
from typing import Any

Call = tuple[str, dict[str, Any]]

END = "<|end|>"
# This marker starts a tool's result in every template here.
AFTER_RESULT = "<|result|>"

_TURNS = """\
{%- if tools %}<|turn|>tools {{ tools | tojson }}<|end|>{% endif %}
{%- for message in messages %}
    {%- if message.role == 'tool' %}
        {{- '<|result|>' ~ message.tool_call_id ~ ' ' ~ message.content ~ '<|end|>' }}
    {%- else %}
        {{- '<|turn|>' ~ message.role ~ '\\n' }}PAST_REASONING
        {{- message.content or '' }}
        {%- for call in message.tool_calls or [] %}CALL{% endfor %}
        {{- '<|end|>' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}OPENING{% endif %}"""

_PAST_REASONING = """\
{%- if message.reasoning_content %}
    {{- '<think>' ~ message.reasoning_content ~ '</think>' }}
{%- endif %}"""

_OPENINGS = {
    None: "",
    "model": "{% if enable_thinking is false %}{{ '<think></think>\\n\\n' }}{% endif %}",
    "template": "{{ '<think></think>\\n\\n' if enable_thinking is false else '<think>\\n' }}",
}

_NINE_CHARACTERS = """\
{%- if call.id | length != 9 %}{{ raise_exception('an id has nine characters') }}{% endif %}"""


@dataclass(frozen=True)
class Style:
    call_template: str
    markers: tuple[str, ...]  # special tokens


STYLES = {
    "hermes": Style(
        "{{ '<tool_call>\\n' ~ call.function | tojson ~ '\\n</tool_call>' }}",
        ("<tool_call>", "</tool_call>"),
    ),
    "qwen-xml": Style(
        """{{ '<tool_call>\\n<function=' ~ call.function.name ~ '>\\n' }}
        {%- for key, value in call.function.arguments.items() %}
            {{- '<parameter=%s>\\n' % key ~ (value if value is string else value | tojson) }}
            {{- '\\n</parameter>\\n' }}
        {%- endfor %}{{ '</function>\\n</tool_call>' }}""",
        ("<tool_call>", "</tool_call>"),
    ),
    "llama": Style(
        """{% if not loop.first %}{{ raise_exception('one call at a time') }}{% endif %}
        {{- {'name': call.function.name, 'parameters': call.function.arguments} | tojson }}""",
        ("<|python_tag|>",),
    ),
    "mistral": Style(
        _NINE_CHARACTERS
        + """{{ '[TOOL_CALLS][' if loop.first else ', ' }}
        {{- dict(call.function, id=call.id) | tojson }}{{ ']' if loop.last }}""",
        ("[TOOL_CALLS]",),
    ),
    "mistral-named": Style(
        _NINE_CHARACTERS
        + "[TOOL_CALLS]{{ call.function.name }}[ARGS]{{ call.function.arguments | tojson }}",
        ("[TOOL_CALLS]", "[ARGS]"),
    ),
}


def chat_template(style: str, reasoning: str | None = None) -> str:
    """`reasoning` says who opens the think block: "model", "template" or None for no block."""
    return (
        _TURNS.replace("PAST_REASONING", _PAST_REASONING if reasoning else "")
        .replace("OPENING", _OPENINGS[reasoning])
        .replace("CALL", STYLES[style].call_template, 1)
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _xml_call(name: str, arguments: dict[str, Any]) -> str:
    parameters = "".join(
        f"<parameter={key}>\n{value if isinstance(value, str) else _json(value)}\n</parameter>\n"
        for key, value in arguments.items()
    )
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def calls_text(style: str, *calls: Call) -> str:
    """What a model of this style writes to make these calls."""
    objects = [{"name": name, "arguments": arguments} for name, arguments in calls]
    match style:
        case "hermes":
            return "\n".join(f"<tool_call>\n{_json(call)}\n</tool_call>" for call in objects)
        case "qwen-xml":
            return "\n".join(_xml_call(*call) for call in calls)
        case "llama":
            return "; ".join(_json({"name": name, "parameters": given}) for name, given in calls)
        case "mistral":
            return "[TOOL_CALLS]" + _json(objects)
        case "mistral-named":
            return "".join(f"[TOOL_CALLS]{name}[ARGS]{_json(given)}" for name, given in calls)
    raise ValueError(f"there is no style called {style}")
