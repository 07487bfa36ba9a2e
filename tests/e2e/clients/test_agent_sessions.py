"""An agent's session of ten turns, in each API, computes only what is new in each turn."""

import json
import secrets
from dataclasses import dataclass

import pytest

from tests.parity.text.real_templates import shipped_template
from tests.support.chain_model import END, write_chain_model
from tests.support.server import Server

SLACK = 2 * 16  # two pages
# The reasoning, the argument and the answer are each too long to hide in the slack.
THOUGHT, ARGUMENT, ANSWER = ([f"{kind}{i};" for i in range(2 * SLACK)] for kind in "τπω")
CALL_OPENINGS = {
    "hermes": '\n{"name": "write", "arguments": {"path": "é", "mode": 6, "text": "',
    "xml": "\n<function=write>\n<parameter=path>\né\n</parameter>\n<parameter=text>\n",
}
CALL_CLOSINGS = {"hermes": 'φ"}}\n', "xml": "φ\n</parameter>\n</function>\n"}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "path": {"type": "string"}}}
# The agent makes three calls for the first question, one for the second and three for the third.
TURNS = "CCCACACCCA"


def system_lines():
    """Claude Code's first line, which other clients' proxies pass on, and the instructions."""
    header = f"x-anthropic-billing-header: cc_version=2.1.9; cch={secrets.token_hex(3)};"
    return [header, "You write files. " * 8]


def respelled(arguments):
    """Agents in JavaScript parse a call's arguments, and write them again without spaces."""
    return json.dumps(json.loads(arguments), separators=(",", ":"))


@dataclass
class Turn:
    prompt: int
    cached: int
    output: int
    call_id: str | None


class ChatAgent:
    def __init__(self):
        self.history = []

    def send(self, server, fields):
        system = {"role": "system", "content": "\n".join(system_lines())}
        tools = [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}]
        body = {"messages": [system, *self.history], "tools": tools, "max_tokens": 999}
        reply = server.call("/v1/chat/completions", body | fields)
        message, usage = reply["choices"][0]["message"], reply["usage"]
        self.history.append(message)
        call_id = None
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = respelled(call["function"]["arguments"])
            call_id = call["id"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return Turn(usage["prompt_tokens"], cached, usage["completion_tokens"], call_id)

    def add_result(self, call_id, text):
        self.history.append({"role": "tool", "tool_call_id": call_id, "content": text})


class ResponsesAgent(ChatAgent):
    def send(self, server, fields):
        body = {"instructions": "\n".join(system_lines()), "input": self.history}
        body["tools"] = [{"type": "function", "name": "write", "parameters": SCHEMA}]
        reply = server.call("/v1/responses", body | {"max_output_tokens": 999} | fields)
        self.history += reply["output"]
        last, usage = self.history[-1], reply["usage"]
        if "arguments" in last:
            last["arguments"] = respelled(last["arguments"])
        cached = usage["input_tokens_details"]["cached_tokens"]
        return Turn(usage["input_tokens"], cached, usage["output_tokens"], last.get("call_id"))

    def add_result(self, call_id, text):
        self.history.append({"type": "function_call_output", "call_id": call_id, "output": text})


class MessagesAgent(ChatAgent):
    def send(self, server, fields):
        tools = [{"name": "write", "input_schema": SCHEMA}]
        # The agent loads another tool in the middle of the session.
        if len(self.history) > 4:
            tools.append({"name": "read", "input_schema": SCHEMA, "defer_loading": True})
        system = [{"type": "text", "text": line} for line in system_lines()]
        body = {"system": system, "messages": self.history, "tools": tools, "max_tokens": 999}
        reply = server.call("/v1/messages", body | {"thinking": {"type": "adaptive"}} | fields)
        self.history.append({"role": "assistant", "content": reply["content"]})
        usage, call_id = reply["usage"], reply["content"][-1].get("id")
        cached = usage["cache_read_input_tokens"]
        return Turn(usage["input_tokens"] + cached, cached, usage["output_tokens"], call_id)

    def add_result(self, call_id, text):
        content = [{"type": "text", "text": text}]
        if len(self.history) == 4:
            content.append({"type": "tool_reference", "tool_name": "read"})
        result = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        self.history.append({"role": "user", "content": [result]})


# Qwen3's templates drop the reasoning of all earlier turns at a new question. Qwen3.6's keeps it if
# it is told to.
@pytest.fixture(
    scope="module",
    params=[
        ("tiny", "qwen3", "hermes"),
        ("tiny", "qwen3_6", "xml"),
        ("tiny-hybrid", "qwen3_6", "xml"),
    ],
    ids=lambda case: "-".join(case[:2]),
)
def server(request, tmp_path_factory):
    shape, template, style = request.param
    thinking = ["assistant\n", "<think>", "\n", *THOUGHT, "φ\n", "</think>", "\n\n"]
    call = ["<tool_call>", CALL_OPENINGS[style], *ARGUMENT, CALL_CLOSINGS[style], "</tool_call>"]
    chains = [[*thinking, *call, END], [*thinking, *ANSWER, END]]
    folder = tmp_path_factory.mktemp("chain") / shape
    ids = write_chain_model(folder, shape, chains, shipped_template(template).read_text())
    with Server(folder, "--threads", 1) as started:
        started.forks = {"C": ids["<tool_call>"], "A": ids[ANSWER[0]]}
        started.can_keep_reasoning = template == "qwen3_6"
        yield started


def check_session(server, agent, keeps_reasoning):
    fields = {"temperature": 0, "cache_salt": secrets.token_hex()}
    fields["chat_template_kwargs"] = {"preserve_thinking": keeps_reasoning}
    reusable = 0
    asks = True
    for number, kind in enumerate(TURNS):
        if asks:
            agent.history.append({"role": "user", "content": f"Write file {number}. " * 4})
        turn = agent.send(server, fields | {"logit_bias": {server.forks[kind]: 20}})
        assert (turn.call_id is not None) == (kind == "C") and turn.output > 4 * SLACK
        assert reusable - SLACK <= turn.cached < turn.prompt, f"turn {number}"
        if asks:
            up_to_question = turn.prompt
        asks = kind == "A"
        reusable = turn.prompt + turn.output if keeps_reasoning or not asks else up_to_question
        if not asks:
            agent.add_result(turn.call_id, f"Wrote {number} bytes. " * 4)


@pytest.mark.parametrize("agent", [ChatAgent, ResponsesAgent, MessagesAgent])
def test_each_turn_reuses_all_that_the_template_keeps(server, agent):
    check_session(server, agent(), keeps_reasoning=False)
    if server.can_keep_reasoning:
        check_session(server, agent(), keeps_reasoning=True)
