"""Random prompts for full-size random models, and checks on what they generate."""

import math
import random
import shutil
from contextlib import contextmanager

from tests.support.server import spillway, token_ids


@contextmanager
def random_model(tmp_path_factory, shape, *flags):
    folder = tmp_path_factory.mktemp("full-size") / shape
    spillway("bench", "--write-model", shape, "--out", folder, *flags)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(300, 31_000), k=length)


def generate(server, prompt, count):
    choice = server.complete(
        prompt=prompt,
        max_tokens=count,
        temperature=1,
        seed=len(prompt),
        ignore_eos=True,
        logprobs=0,
        return_tokens_as_token_ids=True,
    )
    logprobs = choice["logprobs"]["token_logprobs"]
    assert len(logprobs) == count and all(map(math.isfinite, logprobs))
    return token_ids(choice), logprobs


def rescoring_errors(server, prompt, tokens, logprobs):
    """How far each generated token's log-probability is from the one that it gets as a prompt."""
    scored = server.complete(prompt=prompt + tokens, max_tokens=0, echo=True, logprobs=0)
    rescored = scored["logprobs"]["token_logprobs"][len(prompt) :]
    return [abs(first - second) for first, second in zip(logprobs, rescored, strict=True)]


def assert_within_bounds(errors, share=1.0):
    """The bounds set for served checkpoints. With experts, rounding may flip a few choices."""
    print(f"mean error {sum(errors) / len(errors):.4f}, largest {max(errors):.4f}")
    assert sum(errors) / len(errors) <= 0.06
    assert sum(error <= 0.2 for error in errors) >= share * len(errors)
