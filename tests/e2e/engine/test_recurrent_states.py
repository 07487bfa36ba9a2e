"""Models with recurrent layers under the batcher: preemption, snapshots, choices and gauges."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.engine.test_memory import SCORED, complete_together, held_bytes, random_prompt
from tests.e2e.engine.test_prefix_cache import cached_tokens, held
from tests.support.sequences import assert_within_bounds, generate, rescoring_errors
from tests.support.server import Server, spillway, token_ids, until_conclusive, wait_until

SAMPLED = {"ignore_eos": True, "temperature": 1, **SCORED}
# With experts, rounding may flip a few choices.
SHARE = 0.98


@pytest.fixture(scope="module", params=["dense", "resident", "offloaded"])
def launch(request, tmp_path_factory):
    """What a server is started with."""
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


def assert_rescored(server, prompts, choices):
    errors = []
    for prompt, choice in zip(prompts, choices, strict=True):
        logprobs = choice["logprobs"]["token_logprobs"]
        errors += rescoring_errors(server, prompt, token_ids(choice), logprobs)
    assert_within_bounds(errors, SHARE if held(server, "experts") else 1)


def test_another_history_would_show(server):
    prompt = random_prompt(1, 60)
    output = generate(server, prompt, 16)
    errors = rescoring_errors(server, random_prompt(2, 56) + prompt[56:], *output)
    with pytest.raises(AssertionError):
        assert_within_bounds(errors, SHARE)


@pytest.mark.parametrize("flags", [(), ("--no-prefix-cache",)])
def test_preempted_sequences_come_out_right(launch, server, flags):
    # With less room or a longer context, resident experts would be offloaded.
    budget = int(held(server, "weights") + held(server, "experts")) + (18 << 20)
    prompts = [random_prompt(seed, 20 + seed // 2) for seed in range(80)]
    # A GPU's cache grows in larger steps, and these must outgrow one.
    tokens = 300 if "cuda" in server.log() else 70
    bodies = [SAMPLED | {"prompt": p, "seed": len(p), "max_tokens": tokens} for p in prompts]
    with Server(*launch, "--memory-budget", budget, "--max-context", 512, *flags) as tight:
        choices = []
        for reply in complete_together(tight, bodies):
            choices += reply["choices"]
            assert held_bytes(tight) <= budget
        assert tight.metric("spillway_preemptions_total") > 0
        offloaded = tight.metric("spillway_expert_cache_misses_total") > 0
        assert offloaded == ("--expert-cache" in launch)
    assert_rescored(server, prompts, choices)


def test_outputs_after_a_hit_agree_with_a_rescoring(server):
    prompt = random_prompt(3, 200)
    answer, _ = generate(server, prompt, 41)
    # The same prompt again, and the next turn, whose snapshot lies in the middle of a page.
    prompts = [prompt, prompt + answer + [5], prompt + answer + [6, 7]]
    bodies = [SAMPLED | {"prompt": each, "max_tokens": 20} for each in prompts]
    replies = list(complete_together(server, bodies))
    hits = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
    assert hits == [192, 240, 240]
    assert_rescored(server, prompts, [reply["choices"][0] for reply in replies])


def test_choices_share_their_prompt_and_then_part(server):
    prompt = random_prompt(4, 150)
    before = server.metric("spillway_cached_prompt_tokens_total")
    body = SAMPLED | {"prompt": prompt, "max_tokens": 20, "n": 4, "seed": 1}
    choices = server.call("/v1/completions", body)["choices"]
    assert server.metric("spillway_cached_prompt_tokens_total") - before == 3 * 144
    assert len({tuple(token_ids(choice)) for choice in choices}) == 4
    assert_rescored(server, [prompt] * 4, choices)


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
    # Another answer than the model's own, as when a template rewrites it.
    _, cached = ask(rules, question, "It scatters.", "And sunsets?")
    assert first - 48 <= cached <= first
    length, cached = ask(rules, "Go.")
    assert length - 48 <= cached < length and cached > 0


def test_a_grammar_holds_beside_free_streams(server):
    prompt = random_prompt(5, 40)
    body = SAMPLED | {"prompt": prompt, "max_tokens": 30, "guided_regex": "[a-m]{200}"}
    with ThreadPoolExecutor(2) as pool:
        free = pool.submit(generate, server, [*prompt, 1], 60)
        (choice,) = server.call("/v1/completions", body | {"ignore_eos": False})["choices"]
    assert set(choice["text"]) <= set("abcdefghijklm")
    assert_rescored(server, [prompt], [choice])
    assert_within_bounds(rescoring_errors(server, [*prompt, 1], *free.result()), SHARE)


def test_states_count_in_the_gauges_and_go_back_when_idle(launch):
    with Server(*launch, "--no-prefix-cache") as server:
        least = 32 * state_bytes(launch)

        def holds_every_state(_margin):
            server.complete(prompt=[[seed] for seed in range(32)], max_tokens=8, ignore_eos=True)
            return held(server, "kv") >= least  # unless they have gone back already

        until_conclusive(holds_every_state)
        wait_until(lambda: held(server, "kv") + held(server, "prefix") == 0)


def test_snapshots_are_bounded_and_outlast_idleness(launch):
    size = 3 * state_bytes(launch)
    with Server(*launch, "--prefix-cache-size", size) as server:
        for seed in range(6):
            assert cached_tokens(server, random_prompt(seed, 70)) == 0
        wait_until(lambda: held(server, "kv") == 0)
        assert held(server, "prefix") >= 2 * state_bytes(launch)
        assert [cached_tokens(server, random_prompt(seed, 70)) for seed in (5, 4, 3)] == [64, 64, 0]
