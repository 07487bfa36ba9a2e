"""Scoring a prompt computes its logits in chunks, so a large vocabulary fits a small budget."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.server import Server, wait_until


def write_embedding_model(folder, embedding):
    """Its layer adds nothing, so a token's logits are its normed embedding times all of them."""
    vocabulary, width = embedding.shape
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"]
    matrices += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    tensors = {f"layers.0.{name}": np.zeros((width, width), np.float16) for name in matrices}
    tensors |= {name: np.ones(width, np.float16) for name in norms} | {"embed_tokens": embedding}
    save_file({f"model.{k}.weight": v for k, v in tensors.items()}, folder / "model.safetensors")
    config = {"model_type": "llama", "vocab_size": vocabulary, "tie_word_embeddings": True}
    config |= {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 1}
    config |= {"num_hidden_layers": 1, "max_position_embeddings": 8192}
    (folder / "config.json").write_text(json.dumps(config))


def test_scoring_4096_tokens_of_a_large_vocabulary_stays_within_the_budget(tiny_model, tmp_path):
    vocabulary, budget = 151936, 96 << 20  # all the logits would take 2.3 GiB
    generator = np.random.default_rng(0)
    embedding = generator.normal(0, 0.2, (vocabulary, 32)).astype(np.float16)
    write_embedding_model(tmp_path, embedding)
    prompt = generator.integers(vocabulary, size=4096).tolist()
    body = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1}
    body["return_tokens_as_token_ids"] = True

    with Server(tmp_path, "--base", tiny_model, "--memory-budget", budget) as server:
        idle = server.process_bytes("VmRSS")
        on_cpu = server.on_cpu()

        def finished():
            now = server.metrics()
            assert sum(now[name] for name in now if "spillway_memory_bytes" in name) <= budget
            assert not on_cpu or server.process_bytes("VmRSS") - idle <= budget
            return now['spillway_requests_total{outcome="completed"}'] == 1

        with server.sending("/v1/completions", body) as connection:
            wait_until(finished)
            scores = json.load(connection.getresponse())["choices"][0]["logprobs"]["token_logprobs"]

    assert len(scores) == 4097
    weights = embedding.astype(np.float32)
    for position in range(1, 4096, 91):
        state = weights[prompt[position - 1]]
        logits = weights @ (state / np.sqrt(np.mean(state**2)))
        expected = logits[prompt[position]] - np.log(np.exp(logits).sum())
        assert scores[position] == pytest.approx(expected, abs=3e-4 if on_cpu else 0.06)
