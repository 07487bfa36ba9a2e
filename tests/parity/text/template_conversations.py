"""Random conversations with tools, in the form that transformers gives to a template."""

import json
import random
from typing import Any

Json = dict[str, Any]

TEXTS = [
    "Hello.",
    "  Wetter in Köln? 😀\n",
    "two\n\nparagraphs",
    'It\'s "<b>" & \\ \t\u00a0\u2028',
    "{{ 7 * 7 }} {% if true %}x{% endif %}",
    '{"temperature": 21.5}',
    "<think>\nhm\n</think>\n\nYes.",
    "<tool_response>\n1\n</tool_response>",
]
PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "place": {"type": "string", "description": ' A "city" <or> Köln. '},
        "days": {"type": "integer", "minimum": 1, "default": 3, "description": "How many."},
        "unit": {"type": "string", "enum": ["°C", "°F"], "description": "Which."},
        "hourly": {"type": ["boolean", "null"], "default": None, "description": "Finer."},
        "near": {"type": "array", "items": {"type": "number"}, "description": "Where."},
        "extra": {
            "type": "object",
            "properties": {"z": {"type": "string"}},
            "description": "More.",
        },
    },
    "required": ["place"],
    "additionalProperties": False,
}
FUNCTIONS: list[Json] = [
    {"name": "weather", "description": "Gives it.\nÜberall & <now>.", "parameters": PARAMETERS},
    {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}},
    {"name": "exact", "description": "Strict.", "parameters": PARAMETERS, "strict": True},
    {"name": "bare"},
]
ARGUMENTS: list[Json] = [
    {},
    {"place": "Köln"},
    {"place": 'a "b"\nc', "days": 2, "hourly": True},
    {"near": [1.5, -2, 1e-7], "hourly": None, "extra": {"z": "é", "a": [{}]}, "place": ""},
]


def _calls(rng: random.Random, most: int) -> list[Json]:
    return [
        {
            "id": f"id{rng.randrange(10**7):07}",
            "type": "function",
            "function": {"name": "weather", "arguments": rng.choice(ARGUMENTS)},
        }
        for _ in range(rng.randint(1, most))
    ]


def conversation(rng: random.Random, most_calls: int = 3) -> Json:
    """Has `messages`, `tools`, `add_generation_prompt` and `kwargs`. A few break the turns."""

    def said(role: str) -> Json:
        message = {"role": role, "content": rng.choice(TEXTS)}
        if role == "assistant" and rng.random() < 0.3:
            reasoning = rng.choice(TEXTS)
            return {"thinking": reasoning} | message | {"reasoning_content": reasoning}
        return message

    with_tools = rng.random() < 0.6
    messages = [said("system")] if rng.random() < 0.5 else []
    for _ in range(rng.randint(1, 3)):
        messages.append(said("user"))
        while with_tools and rng.random() < 0.5:
            calls = _calls(rng, most_calls)
            content = rng.choice(["", "", "Checking."])
            messages.append(said("assistant") | {"content": content, "tool_calls": calls})
            messages += [said("tool") | {"tool_call_id": call["id"]} for call in calls]
        messages.append(said("assistant" if rng.random() < 0.95 else "user"))
    if rng.random() < 0.8:
        messages.pop()
    functions = rng.sample(FUNCTIONS, rng.randint(1, 2))
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": f} for f in functions] if with_tools else None,
        "add_generation_prompt": rng.random() < 0.8,
        "kwargs": rng.choice([{}, {}, {"enable_thinking": False}, {"enable_thinking": True}]),
    }


def on_the_wire(message: Json, rng: random.Random) -> Json:
    """The same message as an OpenAI client may send it."""
    message = {key: value for key, value in message.items() if key != "thinking"}
    if message["role"] == "system":
        return message | {"role": rng.choice(["system", "developer"])}
    if "tool_calls" not in message:
        parts = [{"type": "text", "text": message["content"]}]
        return message | {"content": rng.choice([message["content"], parts])}
    calls = [
        call | {"function": function | {"arguments": json.dumps(function["arguments"])}}
        for call in message["tool_calls"]
        for function in [call["function"]]
    ]
    return message | {"content": message["content"] or None, "tool_calls": calls}
