"""LangChain's OpenAI classes, given nothing but the server's address."""

import asyncio
from functools import reduce
from operator import add
from typing import Literal

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAI
from pydantic import BaseModel

from tests.e2e.clients.manual import OFFLINE, example
from tests.support.scripted_model import AFTER_RESULT, calls_text, write_scripted_model
from tests.support.server import TIMEOUT, Server

pytestmark = [
    # The client library marks the completions route as deprecated.
    pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning"),
    # LangChain dumps the object that openai-python has parsed.
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
]

GREETING, FORECAST = "Grüß dich, Welt.", "It rains in both."
CITIES = ("Oslo", "Tromsø")
CUES = {
    "Say goodbye.": "Goodbye.",
    "What is the weather?": calls_text("hermes", *(("weather", {"city": c}) for c in CITIES)),
    "Reply in JSON.": '{"city": "Oslo", "raining": true}',
    AFTER_RESULT: FORECAST,
}


class Report(BaseModel):
    """The weather in one city."""

    city: Literal["Oslo", "Bergen"]
    raining: bool


@tool
def weather(city: str) -> str:
    """Tells a city's weather."""
    return f"rain in {city}"


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name, value in OFFLINE.items():
        if not name.startswith("HF_"):
            monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = write_scripted_model(tmp_path_factory.mktemp("scripted"), GREETING, cues=CUES)
    with Server(folder, "--threads", 1) as server:
        address = {"base_url": f"{server.url}/v1", "api_key": "unused", "model": "any"}
        yield address | {"max_retries": 0, "timeout": TIMEOUT}


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def chat(request, settings):
    return ChatOpenAI(**settings, use_responses_api=request.param, stream_usage=True)


def whole(runnable, messages, streamed):
    return reduce(add, runnable.stream(messages)) if streamed else runnable.invoke(messages)


def test_the_manuals_example_gets_a_sensible_answer(chat_server, capsys):
    exec(example("from langchain_openai", chat_server), {})
    assert "Paris" in capsys.readouterr().out


def test_a_stream_adds_up_to_the_whole_answer(chat):
    messages = [SystemMessage("Be brief."), HumanMessage("Hi")]
    answer, chunks = chat.invoke(messages), list(chat.stream(messages))
    streamed = reduce(add, chunks)
    assert answer.text == streamed.text == GREETING and len(chunks) > 3
    for count in ("input_tokens", "output_tokens", "total_tokens"):
        assert answer.usage_metadata[count] == streamed.usage_metadata[count] > 0


def test_a_batch_keeps_its_order(chat):
    questions, expected = ["Hi", "Say goodbye."] * 3, [GREETING, "Goodbye."] * 3
    assert [answer.text for answer in chat.batch(questions)] == expected


def test_the_asynchronous_calls_agree(settings):
    async def ask(chat):
        pieces = [chunk.text async for chunk in chat.astream("Hi")]
        return "".join(pieces), (await chat.ainvoke("Hi")).text

    assert asyncio.run(ask(ChatOpenAI(**settings))) == (GREETING, GREETING)


@pytest.mark.parametrize("streamed", [False, True])
def test_tools_are_called_and_their_results_answered(chat, streamed):
    bound = chat.bind_tools([weather])
    question = HumanMessage("What is the weather?")
    request = whole(bound, [question], streamed)
    calls = request.tool_calls
    assert [(call["name"], call["args"]) for call in calls] == [
        ("weather", {"city": city}) for city in CITIES
    ]
    assert len({call["id"] for call in calls}) == 2 and request.text == ""
    answer = whole(bound, [question, request, *map(weather.invoke, calls)], streamed)
    assert (answer.text, answer.tool_calls) == (FORECAST, [])


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_a_schema_binds_a_model_that_would_write_prose(chat, method):
    structured = chat.with_structured_output(Report, method=method)
    assert isinstance(structured.invoke("Hi"), Report)
    *_, last = structured.stream("Hi")
    assert isinstance(last, Report)


def test_json_mode_is_parsed(chat):
    structured = chat.with_structured_output(Report, method="json_mode")
    assert structured.invoke("Reply in JSON.") == Report(city="Oslo", raining=True)


def test_plain_completions(settings):
    model = OpenAI(**settings)
    assert model.invoke("Hi") == "".join(model.stream("Hi")) == GREETING
    assert model.invoke("Hi", stop=[", W"]) == "Grüß dich"
    assert model.batch(["Say goodbye.", "Hi"]) == ["Goodbye.", GREETING]
    result = OpenAI(**settings, n=2, best_of=2).generate(["Say goodbye.", "Hi"])
    texts = [[choice.text for choice in choices] for choices in result.generations]
    assert texts == [["Goodbye."] * 2, [GREETING] * 2]
