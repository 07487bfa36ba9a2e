"""What the comparisons of dense models and of those with experts share."""

import json

import numpy as np

from tests.parity.models.model_cases import VOCABULARY
from tests.support.server import token_ids

PROMPT = np.random.default_rng(0).integers(VOCABULARY - 2, size=150).tolist()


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
