"""Saves a transformers model, serves it, and compares the log-probabilities of the two."""

import json

import numpy as np
from safetensors.numpy import save_file

from tests.parity.models.model_cases import VOCABULARY, token_logprobs
from tests.support import bounds
from tests.support.server import Server, token_ids

PROMPT = np.random.default_rng(0).integers(VOCABULARY - 2, size=150).tolist()
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
# It holds so few experts that every model here misses.
EXPERT_CACHE_BYTES = 256 << 10


def served_logprobs(server, prompt, max_tokens=1):
    """Returns the prompt with its continuation, and their log-probabilities but the first."""
    choice = server.complete(
        prompt=prompt,
        max_tokens=max_tokens,
        echo=True,
        logprobs=1,
        ignore_eos=True,
        return_tokens_as_token_ids=True,
    )
    tokens = token_ids(choice)
    assert tokens[: len(prompt)] == prompt and len(tokens) == len(prompt) + max_tokens
    return tokens, np.array(choice["logprobs"]["token_logprobs"][1:])


def assert_matches(server, model, within=bounds.DENSE, prompt=PROMPT, max_tokens=20):
    """Covers prefill with the prompt, and decoding with the tokens that follow it."""
    tokens, served = served_logprobs(server, prompt, max_tokens)
    within.check(server, np.abs(served - token_logprobs(model, tokens)))


def assert_serves_as(model, folder, *flags, within=bounds.DENSE):
    """Returns the server's log."""
    with Server(folder, "--threads", 2, *flags) as server:
        assert_matches(server, model, within)
        return server.log()


def assert_experts_serve_as(model, folder, *flags, within=bounds.EXPERTS):
    """Serves the model with resident experts and then with offloaded ones. Returns the last log."""
    flags = ("--threads", 2, "--expert-folder", folder / "experts", *flags)
    with Server(folder, *flags) as server:
        assert_matches(server, model, within, max_tokens=50)
        assert server.metric("spillway_expert_cache_misses_total") == 0
    with Server(folder, *flags, "--expert-cache", EXPERT_CACHE_BYTES) as server:
        assert_matches(server, model, within, max_tokens=50)
        assert server.metric("spillway_expert_cache_misses_total") > 0
        assert server.pool_bytes("experts") <= EXPERT_CACHE_BYTES
        return server.log()


def save(model, tensors, folder, **config_changes):
    save_file(tensors, folder / "model.safetensors")
    model.config.save_pretrained(folder)
    edit_config(folder, lambda config: config.update(config_changes))


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


def as_transformers_4(config):
    config["torch_dtype"] = config.pop("dtype")
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    config["rope_scaling"]["type"] = config["rope_scaling"].pop("rope_type")
    config.pop("layer_types", None)
