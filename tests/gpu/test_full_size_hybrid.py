"""A model of Qwen3.5-35B-A3B's size on a GPU. Writes 20 GB to the temporary folder.

Rescoring goes through the scan of a prompt, and so checks it against the kernel that decodes.
"""

import pytest

from tests.support import bounds
from tests.support.sequences import (
    assert_rescored,
    generate,
    random_model,
    random_prompt,
)
from tests.support.server import Server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with random_model(tmp_path_factory, "qwen3.5-35b-a3b", "--skew", 1) as folder:
        yield folder


@pytest.mark.parametrize("budget", [(), ("--memory-budget", "11GiB")], ids=["whole", "11GiB"])
def test_a_long_prompt_is_resumed_from_its_snapshot(model, budget, tmp_path):
    first = random_prompt(20_000)
    with Server(model, "--expert-folder", tmp_path, *budget) as server:
        answer, _ = generate(server, first, 8)
        prompt = first + answer + random_prompt(40, seed=1)
        output = generate(server, prompt, 256)
        assert server.metric("spillway_cached_prompt_tokens_total") > 19_900
        assert (server.metric("spillway_expert_cache_misses_total") > 0) == bool(budget)
        assert_rescored(server, prompt, *output, bounds.RESCORED_EXPERTS)
