"""A budget's masks arrive while a GPU has the next step queued, beside streams without masks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.grpc_client import connect, pb
from tests.support.reasoning import OPEN_REASONING, assert_closed_at
from tests.support.sequences import assert_rescored, random_model
from tests.support.server import Server


@pytest.mark.parametrize("shape", ["tiny", "tiny-hybrid"])
def test_reasoning_is_closed_at_its_budget_beside_other_streams(shape, tmp_path_factory, tmp_path):
    """A tiny model's steps are so short that masks are likely to be late."""
    template = tmp_path / "template.jinja"
    template.write_text(OPEN_REASONING)

    def run(budget, pattern):
        request = pb.ChatRequest(
            messages=[{"role": "user", "content": "Hi"}],
            sampling={"seed": budget + 1, "temperature": 1},
            stopping={"max_tokens": 96, "ignore_eos": True},
            output={"logprobs": 0},
            response_format={"regex": pattern} if pattern else None,
            reasoning_budget=budget,
        )
        return stub.Chat(request).choices[0]

    budgets = [-1, 0, 1, 2, 17, -1, 40, 41, 3, 42]
    patterns = [None] * 8 + ["yes"] * 2
    with (
        random_model(tmp_path_factory, shape) as model,
        Server(model, "--chat-template", template) as server,
        connect(server) as stub,
        ThreadPoolExecutor(len(budgets)) as pool,
    ):
        choices = list(pool.map(run, budgets, patterns))
        print(f"{server.metric('spillway_late_masks_total'):.0f} late masks")
        for budget, pattern, choice in zip(budgets, patterns, choices, strict=True):
            if budget >= 0:
                assert_closed_at(budget, choice)
            if pattern:
                assert choice.text == pattern
            else:
                assert len(choice.logprobs) == 96 and bool(choice.text) == (budget >= 0)
            # A token that was run twice, or skipped, would change the scores that follow it.
            tokens = [entry.token.id for entry in choice.logprobs]
            logprobs = [entry.token.logprob for entry in choice.logprobs]
            assert_rescored(server, server.tokenize("Hi<think>"), tokens, logprobs)
