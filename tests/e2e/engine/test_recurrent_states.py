"""Models with recurrent layers under the batcher: preemption, snapshots, choices and gauges."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import bounds
from tests.support.sequences import (
    SCORED,
    assert_rescored,
    byte_prompt,
    complete_together,
    generate,
    rescoring_errors,
)
from tests.support.server import Server, retry_until_conclusive, spillway, token_ids, wait_until

SAMPLED = {"ignore_eos": True, "temperature": 1, **SCORED}


@pytest.fixture(scope="module", params=["dense", "resident", "offloaded"])
def launch(request, tmp_path_factory):
    """The model and the flags to start a server with."""
    folder = tmp_path_factory.mktemp("models")
    shape = "tiny-hybrid" if request.param == "dense" else "tiny-hybrid-moe"
    spillway("bench", "--write-model", shape, "--out", folder / shape)
    offloading = ("--expert-cache", "1MiB", "--expert-folder", folder / "experts")
    return folder / shape, "--threads", 1, *(offloading if request.param == "offloaded" else ())


@pytest.fixture(scope="module")
def server(launch):
    with Server(*launch) as started:
        yield started


def state_bytes(launch):
    report = json.loads(spillway("inspect", launch[0], "--json"))
    return report["memory"]["state_bytes_per_sequence"]


def rescoring_bounds(server):
    return bounds.RESCORED_EXPERTS if server.pool_bytes("experts") else bounds.RESCORED


def assert_choices_rescored(server, prompts, choices):
    errors = []
    for prompt, choice in zip(prompts, choices, strict=True):
        logprobs = choice["logprobs"]["token_logprobs"]
        errors += rescoring_errors(server, prompt, token_ids(choice), logprobs)
    rescoring_bounds(server).check(server, errors)


def test_the_bounds_detect_a_wrong_recurrent_state(server):
    prompt = byte_prompt(60, seed=1)
    output = generate(server, prompt, 16)
    errors = rescoring_errors(server, byte_prompt(56, seed=2) + prompt[56:], *output)
    assert not bounds.GPU_EXPERTS.holds(errors)


@pytest.mark.parametrize("flags", [(), ("--no-prefix-cache",)])
def test_preempted_sequences_come_out_right(launch, server, flags):
    # With less room or a longer context, resident experts would be offloaded.
    budget = server.pool_bytes("weights", "experts") + (18 << 20)
    prompts = [byte_prompt(20 + seed // 2, seed=seed) for seed in range(80)]
    # A GPU's cache grows in larger steps, and these must outgrow one.
    tokens = 300 if "cuda" in server.log() else 70
    bodies = [SAMPLED | {"prompt": p, "seed": len(p), "max_tokens": tokens} for p in prompts]
    with Server(*launch, "--memory-budget", budget, "--max-context", 512, *flags) as tight:
        choices = []
        for reply in complete_together(tight, bodies):
            choices += reply["choices"]
            assert tight.pool_bytes() <= budget
        assert tight.metric("spillway_preemptions_total") > 0
        offloaded = tight.metric("spillway_expert_cache_misses_total") > 0
        assert offloaded == ("--expert-cache" in launch)
    assert_choices_rescored(server, prompts, choices)


def test_outputs_after_a_hit_agree_with_a_rescoring(server):
    prompt = byte_prompt(200, seed=3)
    answer, _ = generate(server, prompt, 41)
    # The same prompt again, and the next turn, whose snapshot lies in the middle of a page.
    prompts = [prompt, prompt + answer + [5], prompt + answer + [6, 7]]
    bodies = [SAMPLED | {"prompt": each, "max_tokens": 20} for each in prompts]
    replies = list(complete_together(server, bodies))
    hits = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
    assert hits == [192, 240, 240]
    assert_choices_rescored(server, prompts, [reply["choices"][0] for reply in replies])


def test_choices_share_their_prompt_and_then_diverge(server):
    prompt = byte_prompt(150, seed=4)
    before = server.metric("spillway_cached_prompt_tokens_total")
    body = SAMPLED | {"prompt": prompt, "max_tokens": 20, "n": 4, "seed": 1}
    choices = server.call("/v1/completions", body)["choices"]
    assert server.metric("spillway_cached_prompt_tokens_total") - before == 3 * 144
    assert len({tuple(token_ids(choice)) for choice in choices}) == 4
    assert_choices_rescored(server, [prompt] * 4, choices)


def test_a_chat_resumes_at_its_message_boundaries(server):
    def ask(*texts):
        roles = ["system", *["user", "assistant"] * len(texts)]
        messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
        usage = server.call("/v1/chat/completions", {"messages": messages, "max_tokens": 2})[
            "usage"
        ]
        return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]

    rules, question = "Answer in rhyme. " * 12, "Why is the sky blue? " * 9
    first, cached = ask(rules, question)
    assert cached == 0
    # The answer is not the model's own, as when a template rewrites it.
    _, cached = ask(rules, question, "It scatters.", "And sunsets?")
    assert first - 48 <= cached <= first
    length, cached = ask(rules, "Go.")
    assert length - 48 <= cached < length and cached > 0


def test_a_grammar_holds_beside_free_streams(server):
    prompt = byte_prompt(40, seed=5)
    body = SAMPLED | {"prompt": prompt, "max_tokens": 30, "guided_regex": "[a-m]{200}"}
    with ThreadPoolExecutor(2) as pool:
        free = pool.submit(generate, server, [*prompt, 1], 60)
        (choice,) = server.call("/v1/completions", body | {"ignore_eos": False})["choices"]
    assert set(choice["text"]) <= set("abcdefghijklm")
    assert_choices_rescored(server, [prompt], [choice])
    assert_rescored(server, [*prompt, 1], *free.result(), bounds.RESCORED_EXPERTS)


def test_states_count_in_the_gauges_and_go_back_when_idle(launch):
    with Server(*launch, "--no-prefix-cache") as server:
        least = 32 * state_bytes(launch)

        def holds_every_state(_margin):
            server.complete(prompt=[[seed] for seed in range(32)], max_tokens=8, ignore_eos=True)
            return server.pool_bytes("kv") >= least  # unless they have gone back already

        retry_until_conclusive(holds_every_state)
        wait_until(lambda: server.pool_bytes("kv", "prefix") == 0)


def test_snapshots_are_bounded_and_outlast_idleness(launch):
    size = 3 * state_bytes(launch)
    with Server(*launch, "--prefix-cache-size", size) as server:
        for seed in range(6):
            assert server.cached_tokens(byte_prompt(70, seed=seed)) == 0
        wait_until(lambda: server.pool_bytes("kv") == 0)
        assert server.pool_bytes("prefix") >= 2 * state_bytes(launch)
        assert [server.cached_tokens(byte_prompt(70, seed=seed)) for seed in (5, 4, 3)] == [
            64,
            64,
            0,
        ]
