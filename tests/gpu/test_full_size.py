"""A model of Qwen2-7B's size on a GPU. Writes 6 GB to the temporary folder."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import bounds
from tests.support.sequences import (
    assert_rescored,
    generate,
    random_model,
    random_prompt,
    rescoring_errors,
)
from tests.support.server import Server, token_ids, wait_until


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with random_model(tmp_path_factory, "qwen2-7b", "--format", "gptq-act-order") as folder:
        yield folder


@pytest.mark.parametrize(("prompt_length", "count"), [(32_000, 16), (16, 4096)])
def test_the_cache_grows_for_a_long_sequence_and_shrinks_after_it(model, prompt_length, count):
    with Server(model) as server:
        assert "cuda" in server.log() and server.pool_bytes("kv") == 0
        prompt = random_prompt(prompt_length)
        tokens, logprobs = generate(server, prompt, count)
        token_bytes = 28 * 2 * 4 * 128 * 2
        assert server.pool_bytes("kv", "prefix") >= (prompt_length + count - 1) * token_bytes
        assert len(set(tokens)) > count / 2
        assert_rescored(server, prompt, tokens, logprobs)
        wait_until(lambda: server.pool_bytes("kv", "scratch") == 0)


def test_outputs_after_a_cached_prefix_agree_with_lone_ones(model):
    prefix = random_prompt(4096)
    prompts = [prefix + random_prompt(1 + 5 * index, seed=1 + index) for index in range(16)]
    with Server(model) as server:
        generate(server, prefix, 2)
        with ThreadPoolExecutor(len(prompts)) as pool:
            outputs = list(pool.map(lambda prompt: generate(server, prompt, 128), prompts))
        assert server.metric("spillway_cached_prompt_tokens_total") == len(prompts) * 4096
        pairs = zip(prompts, outputs, strict=True)
        errors = [rescoring_errors(server, prompt, *output) for prompt, output in pairs]
        bounds.RESCORED.check(server, max(errors, key=sum))
        bounds.RESCORED.check(server, max(errors, key=max))


def test_constrained_streams_keep_their_pattern_beside_free_ones(model):
    """Also prints their speeds."""
    pattern = "( [a-m]+ [n-z]+)+"  # the mask changes with every word
    settings = {"max_tokens": 256, "temperature": 1, "ignore_eos": True, "logprobs": 0}
    settings["return_tokens_as_token_ids"] = True

    def run(seed, constrained):
        prompt = random_prompt(32, seed)
        extra = {"guided_regex": pattern} if constrained else {}
        started = time.monotonic()
        choice = server.complete(prompt=prompt, seed=seed, **settings, **extra)
        rate = settings["max_tokens"] / (time.monotonic() - started)
        kept = re.fullmatch("( [a-m]+ [n-z]+)*( [a-m]*| [a-m]+ )?", choice["text"])
        assert bool(kept) == constrained and choice["finish_reason"] == "length"
        return rate, (prompt, token_ids(choice), choice["logprobs"]["token_logprobs"])

    with Server(model, "--no-prefix-cache") as server, ThreadPoolExecutor(16) as pool:
        for free, constrained in [(0, 1), (1, 0), (16, 0), (8, 8), (0, 16)]:
            kinds = [False] * free + [True] * constrained
            for _ in range(2):  # the first round records graphs and compiles the grammar
                late = server.metric("spillway_late_masks_total")
                rates, outputs = zip(*pool.map(run, range(len(kinds)), kinds), strict=True)
            late = server.metric("spillway_late_masks_total") - late
            print(f"{free} free, {constrained} constrained: {late:.0f} late masks;", end=" ")
            print(f"first {rates[0]:.0f} tokens/s, last {rates[-1]:.0f}")
            assert_rescored(server, *outputs[-1])


def test_preempted_sequences_agree_with_lone_ones(model):
    prompts = [random_prompt(20 + 3 * index, seed=index) for index in range(64)]
    with Server(model, "--memory-budget", "6GiB") as server:
        with ThreadPoolExecutor(len(prompts)) as pool:
            outputs = list(pool.map(lambda prompt: generate(server, prompt, 256), prompts))
        print(f"{server.metric('spillway_preemptions_total'):.0f} preemptions")
        assert server.metric("spillway_preemptions_total") > 0
        pairs = zip(prompts, outputs, strict=True)
        errors = [rescoring_errors(server, prompt, *output) for prompt, output in pairs]
        bounds.RESCORED.check(server, max(errors, key=sum))
        bounds.RESCORED.check(server, max(errors, key=max))
