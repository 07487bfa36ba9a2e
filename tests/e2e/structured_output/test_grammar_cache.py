"""Cached grammars stay within their limit at a real vocabulary's size, where masks are large."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.server import MIB, Server, spillway
from tests.support.weights import edit_tensors


@pytest.fixture
def wide_model(tiny_model, tmp_path):
    """The tiny model with a vocabulary of Qwen's size."""
    donor, folder = tmp_path / "donor", shutil.copytree(tiny_model, tmp_path / "wide")
    spillway("bench", "--write-model", "qwen2.5-1.5b", "--out", donor)
    size = json.loads((donor / "config.json").read_text())["vocab_size"]
    for file in donor.glob("tokenizer*"):
        shutil.copy(file, folder)
    shutil.rmtree(donor)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": size}))

    def widen(weights):
        for name in weights.keys() & {"lm_head.weight", "model.embed_tokens.weight"}:
            weights[name] = np.resize(weights[name], (size, config["hidden_size"]))
        return weights

    edit_tensors(folder, widen)
    return folder


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="ASan keeps what is freed")
def test_schemas_that_never_repeat_stay_within_the_caches_limits(wide_model):
    def ask(number):
        word = {"enum": [f"w{number}"]}
        schema = {"type": "object", "properties": {"word": word}, "required": ["word"]}
        server.complete(prompt="Hi", guided_json=schema, max_tokens=40, temperature=1, seed=number)

    with Server(wide_model, "--threads", 1, "--device", "cpu") as server:
        ask(0)
        before = server.process_bytes("RssAnon")
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(ask, range(1, 97)))
        assert server.process_bytes("RssAnon") - before < 192 * MIB
