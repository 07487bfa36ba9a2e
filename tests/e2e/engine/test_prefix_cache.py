"""The prefix cache, as a client and an operator see it."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.sequences import assert_within_bounds, generate, rescoring_errors
from tests.support.server import Server, wait_until


def prompt_of(length, seed):
    return [(seed * 31 + index * index) % 251 for index in range(length)]


def cached_tokens(server, prompt, **fields):
    reply = server.call("/v1/completions", {"prompt": prompt, "max_tokens": 1, **fields})
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def held(server, pool):
    return server.metric("spillway_memory_bytes", pool=pool)


def test_a_prefix_is_reported_and_outlasts_idleness(tiny_model):
    with Server(tiny_model, "--threads", 1) as server:
        prompt = prompt_of(200, seed=1)
        assert cached_tokens(server, prompt) == 0
        wait_until(lambda: held(server, "kv") + held(server, "scratch") == 0)
        assert held(server, "prefix") > 0
        assert cached_tokens(server, prompt) == 192
        assert cached_tokens(server, prompt[:100] + prompt_of(50, seed=2), n=2) == 96
        assert cached_tokens(server, prompt[1:]) == 0
        assert cached_tokens(server, prompt, echo=True, logprobs=1) == 0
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


def test_it_can_be_switched_off(tiny_model):
    with Server(tiny_model, "--threads", 1, "--no-prefix-cache") as server:
        assert [cached_tokens(server, prompt_of(200, seed=1)) for _ in range(2)] == [0, 0]
        assert held(server, "prefix") == 0


def test_outputs_after_a_hit_agree_with_a_rescoring(chat_server):
    story = "The dam above the village was built in a dry year, and nobody thought of floods. " * 8
    cached_tokens(chat_server, story)
    before = chat_server.metric("spillway_cached_prompt_tokens_total")
    prompts = [chat_server.tokenize(story + end) for end in ("Then", "One night in May", "But")]
    with ThreadPoolExecutor(len(prompts)) as pool:
        outputs = list(pool.map(lambda prompt: generate(chat_server, prompt, 16), prompts))
    assert chat_server.metric("spillway_cached_prompt_tokens_total") - before >= 3 * 128
    for prompt, output in zip(prompts, outputs, strict=True):
        assert_within_bounds(rescoring_errors(chat_server, prompt, *output))


def test_prefixes_give_way_before_any_sequence_does(tiny_model, tiny_server):
    budget = int(held(tiny_server, "weights")) + 3 * 2**20
    flags = ("--memory-budget", budget, "--prefix-cache-size", budget, "--device", "cpu")
    with Server(tiny_model, "--threads", 1, *flags) as server:
        longest = server.call("/v1/models")["data"][0]["max_model_len"]
        first = prompt_of(longest // 2, seed=1)
        assert [cached_tokens(server, first) > 0 for _ in range(2)] == [False, True]
        prompt = prompt_of(longest - 8, seed=2)
        assert_within_bounds(rescoring_errors(server, prompt, *generate(server, prompt, 8)))
        assert sum(held(server, pool) for pool in ("weights", "kv", "prefix", "scratch")) <= budget
        assert server.metric("spillway_preemptions_total") == 0
        assert cached_tokens(server, first) == 0


def test_prefixes_give_way_before_experts_do(tiny_moe_model, tmp_path):
    flags = ("--threads", 1, "--device", "cpu", "--expert-folder", tmp_path)
    with Server(tiny_moe_model, *flags) as server:
        budget = int(held(server, "weights") + held(server, "experts"))
    with Server(tiny_moe_model, *flags, "--memory-budget", budget) as server:
        assert cached_tokens(server, prompt_of(300, seed=0)) == 0
        slots = held(server, "experts")
        for seed in range(1, 9):
            cached_tokens(server, prompt_of(300, seed))
        assert held(server, "experts") >= slots > 0
        assert cached_tokens(server, prompt_of(300, seed=8)) > 0
