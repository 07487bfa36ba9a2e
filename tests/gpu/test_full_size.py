"""A model of Qwen2-7B's size on a GPU. Writes 6 GB to the temporary folder."""

import math
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Server, spillway, token_ids, wait_until

# Prefill and decode round differently; these are the bounds set for served checkpoints.
MEAN_ERROR, LARGEST_ERROR = 0.06, 0.2


def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    return "GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full-size") / "qwen2-7b"
    spillway("bench", "--write-model", "qwen2-7b", "--format", "gptq-act-order", "--out", folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def server(model):
    with Server(model) as running:
        assert "cuda" in running.log()
        yield running


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(300, 150_000), k=length)


def generate(server, prompt, count):
    choice = server.complete(
        prompt=prompt,
        max_tokens=count,
        temperature=1,
        seed=1,
        ignore_eos=True,
        logprobs=0,
        return_tokens_as_token_ids=True,
    )
    logprobs = choice["logprobs"]["token_logprobs"]
    assert len(logprobs) == count and all(map(math.isfinite, logprobs))
    return token_ids(choice), logprobs


def assert_rescoring_agrees(server, prompt, tokens, logprobs):
    scored = server.complete(prompt=prompt + tokens, max_tokens=0, echo=True, logprobs=0)
    rescored = scored["logprobs"]["token_logprobs"][len(prompt) :]
    errors = [abs(first - second) for first, second in zip(logprobs, rescored, strict=True)]
    print(f"mean error {sum(errors) / len(errors):.4f}, largest {max(errors):.4f}")
    assert sum(errors) / len(errors) <= MEAN_ERROR and max(errors) <= LARGEST_ERROR


@pytest.mark.parametrize(("prompt_length", "count"), [(32_000, 16), (16, 4096)])
def test_the_cache_grows_for_a_long_sequence_and_shrinks_after_it(server, prompt_length, count):
    def held(pool):
        return server.metric("spillway_memory_bytes", pool=pool)

    wait_until(lambda: held("kv") == 0)
    prompt = random_prompt(prompt_length)
    tokens, logprobs = generate(server, prompt, count)
    token_bytes = 28 * 2 * 4 * 128 * 2
    assert held("kv") >= prompt_length * token_bytes + (count - 1) * token_bytes
    print(f"kv {held('kv') / 2**20:.0f} MiB, scratch {held('scratch') / 2**20:.0f} MiB")
    assert len(set(tokens)) > count / 2
    assert_rescoring_agrees(server, prompt, tokens, logprobs)
    wait_until(lambda: held("kv") + held("scratch") == 0, patience=10)


def test_preempted_sequences_agree_with_lone_ones(model):
    prompts = [random_prompt(20 + 3 * index, seed=index) for index in range(64)]
    with Server(model, "--memory-budget", "6GiB") as server:
        with ThreadPoolExecutor(len(prompts)) as pool:
            outputs = list(pool.map(lambda prompt: generate(server, prompt, 256), prompts))
        print(f"{server.metric('spillway_preemptions_total'):.0f} preemptions")
        assert server.metric("spillway_preemptions_total") > 0
        for prompt, output in zip(prompts, outputs, strict=True):
            assert_rescoring_agrees(server, prompt, *output)
