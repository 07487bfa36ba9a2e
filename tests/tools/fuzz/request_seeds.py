"""Seeds and dictionary words for fuzz_requests.cc."""

import json
import re

from tests.support.server import ROOT

SCHEMA = {"type": "object", "properties": {"b": {"type": "string"}, "a": {"enum": [1.5, None]}}}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
CALL = {"name": "f", "arguments": '{"b": "é"}'}
USER = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
NAMED = {"type": "function", "function": {"name": "f"}}
ALLOWED = {"mode": "required", "tools": [NAMED]}
TEXT = {"type": "text", "text": "Hi"}
DOCUMENT = {"type": "document", "title": "t", "source": {"type": "content", "content": [TEXT]}}
ADDED_TOOL = {"type": "tool_definition", "definition": {"name": "h", "input_schema": SCHEMA}}
THINKING = {"type": "thinking", "thinking": "r", "signature": "s"}
TOOL_USE = {"type": "tool_use", "id": "1", "name": "f", "input": {"b": "é"}}
RETURNED = [TEXT, {"type": "image"}, {"type": "tool_reference", "tool_name": "g"}]
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": RETURNED}
BODIES: list[dict[str, object]] = [
    {"prompt": [[1, 2], [3]], "echo": True, "logprobs": 1, "n": 2, "logit_bias": {"5": -1.5}},
    {"prompt": "Hi", "stop": ["a"], "seed": 2**63, "guided_json": SCHEMA, "stop_token_ids": [1]},
    {"prompt": ["a", "b"], "structured_outputs": {"choice": ["x", "y"]}, "guided_regex": ""},
    {"prompt": "a", "suffix": "b", "n_predict": -1, "stop": []},
    {"messages": [USER], "continue_final_message": "content", "thinking": {"budget_tokens": 3}},
    {"tokens": [1, 2], "skip_special_tokens": True},
    {
        "messages": [
            USER,
            {"role": "assistant", "reasoning": "r", "tool_calls": [{"id": "1", "function": CALL}]},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": ALLOWED},
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "logprobs": True,
    },
    {
        "messages": [USER, {"role": "assistant", "function_call": CALL}, {"role": "function"}],
        "functions": [FUNCTION],
        "function_call": {"name": "f"},
        "chat_template_kwargs": {"enable_thinking": False},
        "reasoning_effort": "low",
    },
    {"input": "Hi", "instructions": "i", "include": ["message.output_text.logprobs"]},
    {
        "input": [
            USER,
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "r"}]},
            {"type": "function_call", "call_id": "1", **CALL},
            {"type": "function_call_output", "call_id": "1", "output": "ok"},
        ],
        "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
        "tool_choice": {"type": "allowed_tools", **ALLOWED},
        "text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}},
        "reasoning": {"effort": "none"},
        "metadata": {"k": "v"},
        "temperature": 0.5,
    },
    {
        "system": [TEXT],
        "messages": [
            {"role": "user", "content": [TEXT, DOCUMENT]},
            {"role": "system", "content": [{"type": "tool_addition", "tool": ADDED_TOOL}]},
            {"role": "assistant", "content": [THINKING, TOOL_USE]},
            {"role": "user", "content": [TOOL_RESULT]},
            {"role": "assistant", "content": "So"},
        ],
        "tools": [
            {"name": "f", "input_schema": SCHEMA, "strict": True},
            {"name": "g", "input_schema": SCHEMA, "defer_loading": True},
            {"name": "web_search", "type": "web_search_20250305"},
        ],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 8},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "stop_sequences": ["a"],
        "max_tokens": 9,
    },
]
CONNECTIONS = [
    b"POST /tokenize?a HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n{}",
    b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\n{}\r\n0\r\nA: b\r\n\r\n",
    b"GET /health HTTP/1.0\r\nAuthorization: Bearer k\r\n\r\n" * 2,
]


def request_seeds() -> list[bytes]:
    bodies = [body | {"stream": stream} for body in BODIES for stream in (False, True)]
    return [json.dumps(body).encode() for body in bodies] + CONNECTIONS


def request_words() -> list[str]:
    """Every name that the readers spell out, in its quotes."""
    sources = [path for layer in ("api", "http") for path in ROOT.glob(f"server/{layer}/**/*.cc")]
    return sorted({word for path in sources for word in re.findall(r'"[a-z_]+"', path.read_text())})
