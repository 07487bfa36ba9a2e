"""A trained mixture of experts, whose routing and tool calls no random model has."""

import json
import os

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.parity.models.model_cases import token_logprobs
from tests.parity.models.model_serving import served_logprobs
from tests.parity.models.test_models import passages, real_model
from tests.support import bounds
from tests.support.server import Server

pytestmark = pytest.mark.skipif(
    not os.environ.get("SPILLWAY_TEST_LARGE_MODELS"),
    reason="SPILLWAY_TEST_LARGE_MODELS is not set",
)

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Gives a city's weather.", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]


@pytest.fixture(scope="module")
def granite():
    return real_model("ibm-granite/granite-3.1-1b-a400m-instruct")


def test_matches_transformers_resident_and_offloaded(granite, tmp_path):
    prompt = passages(granite, 1, 96)[0]
    runs = []
    for flags in [(), ("--expert-cache", "1GiB", "--host-memory", "1GiB")]:
        with Server(granite, "--expert-folder", tmp_path, *flags) as server:
            runs.append((server.on_cpu(), *served_logprobs(server, prompt, max_tokens=16)))
            assert (server.metric("spillway_expert_cache_misses_total") > 0) == bool(flags)
    model = AutoModelForCausalLM.from_pretrained(granite, dtype=torch.float32)
    for on_cpu, tokens, served in runs:
        errors = np.abs(served - token_logprobs(model, tokens))
        print(f"mean error {errors.mean():.2g}, largest {errors.max():.2g}")
        assert (bounds.EXPERTS.cpu if on_cpu else bounds.EXPERTS.gpu).holds(errors)


def test_calls_a_tool_and_reads_its_result(granite):
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    expected = AutoTokenizer.from_pretrained(granite).apply_chat_template(
        messages, tools=TOOLS, add_generation_prompt=True, return_dict=False
    )
    body = {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 40}
    with Server(granite) as server:
        assert (
            server.call("/tokenize", {"messages": messages, "tools": TOOLS})["tokens"] == expected
        )
        reply = server.call("/v1/chat/completions", body)["choices"][0]["message"]
        [call] = reply["tool_calls"]
        assert call["function"]["name"] == "get_weather"
        assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Snow, 17 below zero."}
        messages += [reply, result]
        answer = server.call("/v1/chat/completions", body)["choices"][0]["message"]
        assert "17" in answer["content"]
