"""A Pydantic AI agent does one task with tools through each of the three APIs."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ThinkingPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.scripted_model import calls_text, write_scripted_model
from tests.support.server import Server

THOUGHT = "I need both prices."
# Each later cue is part of a tool's result, so the task ends only if the results reach the model.
SCRIPT = f"<think>{THOUGHT}</think>\n\n" + calls_text(
    "hermes", ("price", {"item": "tea"}), ("price", {"item": "bröd"})
)
CUES = {
    "Call it bread.": calls_text("hermes", ("price", {"item": "bread"})),
    "bread costs 4": calls_text("hermes", ("final_result", {"total": 7})),
}


class Bill(BaseModel):
    total: int


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    model = write_scripted_model(folder, SCRIPT, cues=CUES, reasoning="model")
    with Server(
        model, "--threads", 1, "--max-output-tokens", 100, "--api-key", "sesame"
    ) as started:
        yield started


def model_of(api, server):
    if api == "messages":
        provider = AnthropicProvider(base_url=server.url, api_key="sesame")
        settings = {"anthropic_thinking": {"type": "adaptive"}}
        return AnthropicModel("any", provider=provider, settings=settings)
    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="sesame")
    return (OpenAIChatModel if api == "chat" else OpenAIResponsesModel)("any", provider=provider)


async def read_events(_context, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("handler", [None, read_events], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_an_agent_finishes_its_task(server, api, handler, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    agent = Agent(model_of(api, server), instructions="You add up bills.", output_type=Bill)
    agent.instrument = False
    asked = []

    @agent.tool_plain
    def price(item: str) -> str:
        """Looks up what an item costs."""
        asked.append(item)
        if item == "bröd":
            raise ModelRetry("Call it bread.")
        return f"{item} costs {3 if item == 'tea' else 4}"

    async def run():
        async with agent:
            return await agent.run("Tea and bröd, please.", event_stream_handler=handler)

    result = asyncio.run(run())
    assert result.output == Bill(total=7)
    assert sorted(asked) == ["bread", "bröd", "tea"]
    parts = [part for message in result.all_messages() for part in message.parts]
    assert sum(isinstance(part, ThinkingPart) for part in parts) == 1
    assert result.usage.requests == 3 and result.usage.cache_read_tokens > 0
