"""The prefix cache, as a client and an operator see it."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import bounds
from tests.support.sequences import assert_rescored, generate, periodic_prompt
from tests.support.server import Server, wait_until


def test_a_prefix_is_reported_and_outlasts_idleness(tiny_model):
    with Server(tiny_model, "--threads", 1) as server:
        prompt = periodic_prompt(200, seed=1)
        assert server.cached_tokens(prompt) == 0
        wait_until(lambda: server.pool_bytes("kv", "scratch") == 0)
        assert server.pool_bytes("prefix") > 0
        assert server.cached_tokens(prompt) == 192
        assert server.cached_tokens(prompt[:100] + periodic_prompt(50, seed=2), n=2) == 96
        assert server.cached_tokens(prompt[1:]) == 0
        assert server.cached_tokens(prompt, echo=True, logprobs=1) == 0
        assert server.metric("spillway_cached_prompt_tokens_total") >= 192 + 2 * 96


def test_a_salt_keeps_every_route_s_prefixes_apart(tiny_server):
    text = "A secret that is longer than a page: 417."
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 1}
    for path, body, details in (
        ("/v1/chat/completions", chat, "prompt_tokens_details"),
        ("/v1/responses", {"input": text, "max_output_tokens": 1}, "input_tokens_details"),
    ):
        salts = (path, path, path + "other")
        replies = [tiny_server.call(path, body | {"cache_salt": salt}) for salt in salts]
        hits = [reply["usage"][details]["cached_tokens"] > 0 for reply in replies]
        assert hits == [False, True, False]


def test_the_prefix_cache_can_be_switched_off(tiny_model):
    with Server(tiny_model, "--threads", 1, "--no-prefix-cache") as server:
        assert [server.cached_tokens(periodic_prompt(200, seed=1)) for _ in range(2)] == [0, 0]
        assert server.pool_bytes("prefix") == 0


def test_outputs_after_a_hit_agree_with_a_rescoring(chat_server):
    story = "The dam above the village was built in a dry year, and nobody thought of floods. " * 8
    chat_server.cached_tokens(story)
    before = chat_server.metric("spillway_cached_prompt_tokens_total")
    prompts = [chat_server.tokenize(story + end) for end in ("Then", "One night in May", "But")]
    with ThreadPoolExecutor(len(prompts)) as pool:
        outputs = list(pool.map(lambda prompt: generate(chat_server, prompt, 16), prompts))
    assert chat_server.metric("spillway_cached_prompt_tokens_total") - before >= 3 * 128
    for prompt, output in zip(prompts, outputs, strict=True):
        assert_rescored(chat_server, prompt, *output, bounds.RESCORED_TRAINED)


def test_prefixes_are_evicted_before_any_sequence_is_preempted(tiny_model, tiny_server):
    budget = tiny_server.pool_bytes("weights") + 3 * 2**20
    flags = ("--memory-budget", budget, "--prefix-cache-size", budget, "--device", "cpu")
    with Server(tiny_model, "--threads", 1, *flags) as server:
        longest = server.call("/v1/models")["data"][0]["max_model_len"]
        first = periodic_prompt(longest // 2, seed=1)
        assert [server.cached_tokens(first) > 0 for _ in range(2)] == [False, True]
        prompt = periodic_prompt(longest - 8, seed=2)
        assert_rescored(server, prompt, *generate(server, prompt, 8))
        assert server.pool_bytes() <= budget
        assert server.metric("spillway_preemptions_total") == 0
        assert server.cached_tokens(first) == 0


def test_prefixes_are_evicted_before_experts_are(tiny_moe_model, tmp_path):
    flags = ("--threads", 1, "--device", "cpu", "--expert-folder", tmp_path)
    with Server(tiny_moe_model, *flags) as server:
        budget = server.pool_bytes("weights", "experts")
    with Server(tiny_moe_model, *flags, "--memory-budget", budget) as server:
        assert server.cached_tokens(periodic_prompt(300, seed=0)) == 0
        slots = server.pool_bytes("experts")
        for seed in range(1, 9):
            server.cached_tokens(periodic_prompt(300, seed))
        assert server.pool_bytes("experts") >= slots > 0
        assert server.cached_tokens(periodic_prompt(300, seed=8)) > 0
