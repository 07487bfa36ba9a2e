"""The memory budget under load. These tests need no package but pytest."""

import json
import shutil

import pytest

from tests.support.sequences import SCORED, assert_rescored, byte_prompt, complete_together
from tests.support.server import Server, retry_until_conclusive, token_ids, wait_until

# The bytes left for the KV cache and scratch. The tiny model's cache takes 1 KiB a token.
TIGHT_ROOM = 12 << 20


@pytest.fixture(scope="module")
def tight_server(tiny_model, tiny_server):
    budget = tiny_server.pool_bytes("weights") + TIGHT_ROOM
    with Server(tiny_model, "--threads", 1, "--memory-budget", budget) as server:
        yield server


def test_requests_beyond_the_budget_are_preempted_and_come_out_right(tight_server):
    server = tight_server
    budget = server.metric("spillway_memory_budget_bytes")
    length = 2 * (TIGHT_ROOM >> 10) // 64  # together, twice the room that there is
    prompts = [byte_prompt(8 + seed, seed=seed) for seed in range(64)]

    settings = {"max_tokens": length, "ignore_eos": True, "temperature": 1, **SCORED}
    bodies = [settings | {"prompt": prompt, "seed": seed} for seed, prompt in enumerate(prompts)]
    choices = []
    for reply in complete_together(server, bodies):
        choices += reply["choices"]
        assert server.pool_bytes() <= budget
    assert server.metric("spillway_preemptions_total") > 0

    for prompt, choice in zip(prompts, choices, strict=True):
        output = token_ids(choice)
        assert (len(output), choice["finish_reason"]) == (length, "length")
        assert_rescored(server, prompt, output, choice["logprobs"]["token_logprobs"])


def test_a_prompt_beyond_what_the_budget_holds_is_refused_at_once(tight_server):
    context = tight_server.call("/v1/models")["data"][0]["max_model_len"]
    assert 4096 <= context < 32768
    error = tight_server.refusal("/v1/completions", {"prompt": [1] * (context + 1)})
    assert f"This model's maximum context length is {context} tokens" in error["message"]


def test_scoring_a_long_prompt_stays_within_the_budget(tight_server):
    # All of its logits at once would not fit.
    vocabulary = tight_server.call("/v1/models")["data"][0]["vocab_size"]
    budget = tight_server.metric("spillway_memory_budget_bytes")
    assert 4096 * vocabulary * 4 > TIGHT_ROOM
    choice = tight_server.complete(
        prompt=byte_prompt(4096, seed=1), max_tokens=0, echo=True, logprobs=5
    )
    assert len(choice["logprobs"]["top_logprobs"]) == 4096
    assert tight_server.pool_bytes() <= budget


def test_the_cache_grows_with_a_request_and_shrinks_when_idle(tiny_model):
    with Server(tiny_model, "--threads", 1, "--no-prefix-cache") as server:
        idle = server.pool_bytes("kv")
        growths = server.metric("spillway_buffer_growths_total", pool="kv")
        prompts = [byte_prompt(1000, seed=seed) for seed in range(8)]

        def has_grown(_margin):
            server.complete(prompt=prompts, max_tokens=64, ignore_eos=True)
            return server.pool_bytes("kv") > idle  # unless it has shrunk already

        retry_until_conclusive(has_grown)
        assert server.metric("spillway_buffer_growths_total", pool="kv") > growths
        wait_until(lambda: server.pool_bytes("kv") <= idle)


@pytest.mark.parametrize("damage", ["cut", "overwritten", "removed"])
def test_model_files_do_not_matter_once_ready(tiny_model, tmp_path, damage):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    chat = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 8}

    def answers(server):
        scores = server.complete(prompt=list(range(1000)), max_tokens=8, echo=True, logprobs=1)
        return json.dumps([scores, server.call("/v1/chat/completions", chat)["choices"]])

    with Server(folder, "--threads", 1) as server:
        before = answers(server)
        for path in folder.iterdir():
            if damage == "removed":
                path.unlink()
            else:
                path.write_bytes(b"" if damage == "cut" else b"\x55" * path.stat().st_size)
        assert answers(server) == before
