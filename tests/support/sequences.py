"""Random models and prompts, and ways to generate from them and to score the result again."""

import json
import math
import random
import shutil
from contextlib import ExitStack, closing, contextmanager

from tests.support import bounds
from tests.support.server import spillway, token_ids

SCORED = {"logprobs": 0, "return_tokens_as_token_ids": True}


@contextmanager
def random_model(tmp_path_factory, shape, *flags):
    folder = tmp_path_factory.mktemp("full-size") / shape
    spillway("bench", "--write-model", shape, "--out", folder, *flags)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def random_prompt(length, seed=0):
    """Token ids for a model with a real vocabulary's size."""
    return random.Random(seed).choices(range(300, 31_000), k=length)


def byte_prompt(length, seed):
    """Token ids for a tiny model, whose first 256 ids are the bytes."""
    return random.Random(seed).choices(range(256), k=length)


def periodic_prompt(length, seed):
    """The same, but prompts of different seeds already differ in their first token."""
    return [(seed * 31 + index * index) % 251 for index in range(length)]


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


def complete_together(server, bodies):
    """Yields the replies. No request is whole until all but the last byte of each has been sent."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(server.connect())) for _ in bodies]
        for connection, body in zip(connections, bodies, strict=True):
            data = json.dumps(body).encode()
            connection.request("POST", "/v1/completions", data[:-1], {"Content-Length": len(data)})
        for connection in connections:
            connection.send(b"}")
        for connection in connections:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            yield json.load(response)


def rescoring_errors(server, prompt, tokens, logprobs):
    """How far each generated token's log-probability is from the one that it gets as a prompt."""
    scored = server.complete(prompt=prompt + tokens, max_tokens=0, echo=True, logprobs=0)
    rescored = scored["logprobs"]["token_logprobs"][len(prompt) :]
    return [abs(first - second) for first, second in zip(logprobs, rescored, strict=True)]


def assert_rescored(server, prompt, tokens, logprobs, within=bounds.RESCORED):
    within.check(server, rescoring_errors(server, prompt, tokens, logprobs))
