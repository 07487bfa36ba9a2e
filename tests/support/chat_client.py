"""Chats through openai-python, both streamed and not, and checks that the two replies agree."""

import json
from dataclasses import dataclass

import openai

from tests.support.openai_client import openai_client


def tool(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


@dataclass
class Reply:
    content: str
    reasoning: str
    calls: list[dict]
    finish: str
    usage: openai.types.CompletionUsage

    def called(self):
        functions = [call["function"] for call in self.calls]
        return [(function["name"], json.loads(function["arguments"])) for function in functions]


def joined(chunks):
    """Puts a stream's chunks together as a client would."""
    reply = Reply("", "", [], "", chunks[-1].usage)
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        assert not reply.finish
        reply.content += choice.delta.content or ""
        reply.reasoning += getattr(choice.delta, "reasoning_content", None) or ""
        reply.finish = choice.finish_reason
        for piece in choice.delta.tool_calls or []:
            if piece.index == len(reply.calls):
                function = {"name": piece.function.name, "arguments": ""}
                reply.calls.append({"id": piece.id, "type": piece.type, "function": function})
            else:
                assert (piece.index, piece.id) == (len(reply.calls) - 1, None)
            reply.calls[-1]["function"]["arguments"] += piece.function.arguments or ""
    return reply


class ChatClient:
    """`tools` are offered unless a request says otherwise."""

    def __init__(self, server, style=None, tools=None):
        self.server, self.style, self.tools = server, style, tools
        self.client = openai_client(server)

    def create(self, question, *history, **fields):
        messages = [{"role": "user", "content": question}, *history]
        fields = {"tools": self.tools, "max_tokens": 300} | fields
        return self.client.chat.completions.create(model="m", messages=messages, **fields)

    def ask(self, *messages, **fields):
        """Asks with and without streaming, and checks that the replies agree."""
        whole = self.create(*messages, **fields)
        message = whole.choices[0].message
        reply = Reply(
            message.content or "",
            getattr(message, "reasoning_content", None) or "",
            [
                call.model_dump(include={"id", "type", "function"})
                for call in message.tool_calls or []
            ],
            whole.choices[0].finish_reason,
            whole.usage,
        )
        options = {"stream": True, "stream_options": {"include_usage": True}}
        streamed = joined(list(self.create(*messages, **fields, **options)))
        for side in ("content", "reasoning", "finish"):
            assert getattr(streamed, side) == getattr(reply, side)
        assert [call["function"] for call in streamed.calls] == [c["function"] for c in reply.calls]
        assert streamed.usage.completion_tokens_details == reply.usage.completion_tokens_details
        return reply
