"""Serves models and compares their log-probabilities with transformers' in float32.

SPILLWAY_* variables reach the server, so SPILLWAY_DEVICE chooses where it runs. The real models
are downloaded, unless SPILLWAY_TEST_MODELS names a folder with `gpt2` and `SmolLM2-135M-Instruct`.
"""

import copy
import json
import os
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests.parity.formats import format_packing as packing
from tests.parity.formats.model_packing import dequantize, quantize
from tests.parity.models.expert_cases import fused_tensors
from tests.parity.models.model_cases import (
    CASES,
    VOCABULARY,
    Case,
    empty_model,
    random_model,
    token_logprobs,
)
from tests.parity.models.model_serving import (
    GPTQ,
    PROMPT,
    as_transformers_4,
    assert_matches,
    assert_serves_as,
    edit_config,
    save,
    served_logprobs,
)
from tests.support import bounds
from tests.support.server import BASE_MODEL, CHAT_MODEL, Server, spillway

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}
# Multiples of 64 that leave a short last group of 128.
UNEVEN = Case("llama", shape={"hidden_size": 192, "intermediate_size": 576, "head_dim": 64})
QUANTIZED = {
    "gptq": (CASES["llama"], GPTQ),
    "gptq-act-order": (Case("qwen2"), GPTQ | {"desc_act": True}),
    "gptq-short-groups": (UNEVEN, GPTQ | {"group_size": 128}),
    "gptq-short-groups-act-order": (UNEVEN, GPTQ | {"group_size": 128, "desc_act": True}),
    "gptq-one-group": (CASES["mistral-window"], GPTQ | {"group_size": -1}),
    "gptq-head-act-order": (CASES["llama-biases"], GPTQ | {"lm_head": True, "desc_act": True}),
    "gptq-gpt2-act-order": (CASES["gpt2"], GPTQ | {"desc_act": True}),
    "gptq-2-bits": (CASES["llama"], GPTQ | {"bits": 2, "group_size": 16}),
    "gptq-3-bits": (CASES["llama"], GPTQ | {"bits": 3}),
    "gptq-8-bits": (CASES["llama"], GPTQ | {"bits": 8, "desc_act": True}),
    "awq": (CASES["qwen3-tied"], AWQ),
    "awq-uneven": (UNEVEN, AWQ),
}


def real_model(name):
    if local := os.environ.get("SPILLWAY_TEST_MODELS"):
        return Path(local) / name.split("/")[1]
    return Path(spillway("pull", name).strip())


def passages(folder, count, length):
    """The first tokens of some chapters of Python's language reference."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chapters = ("naming", "objects", "calls", "import")[:count]
    return [tokenizer(topics[chapter][:4000]).input_ids[:length] for chapter in chapters]


@pytest.mark.parametrize("name", CASES)
def test_dense_model(name, folder):
    case = CASES[name]
    model = random_model(case)
    copy.deepcopy(model).to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    assert_serves_as(model, folder)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.behaviour])
def test_the_bounds_detect_an_ignored_setting(name):
    model = random_model(CASES[name])
    plain = empty_model(CASES[name].config(with_behaviour=False))
    plain.load_state_dict(model.state_dict())
    errors = np.abs(token_logprobs(model, PROMPT) - token_logprobs(plain, PROMPT))
    assert errors.mean() > 2 * bounds.GPU_DENSE.mean


@pytest.mark.parametrize("name", ["rope-theta", "rope-llama3", "rope-yarn", "qwen2-late-window"])
def test_config_of_transformers_4(name, folder):
    model = random_model(CASES[name])
    model.save_pretrained(folder)
    edit_config(folder, as_transformers_4)
    assert_serves_as(model, folder)


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_model(name, folder):
    case, settings = QUANTIZED[name]
    model = random_model(case)
    save(model, quantize(model, settings), folder, quantization_config=settings)
    assert_serves_as(model, folder)


def test_act_order_sets_no_limit_on_the_prompts_length(folder):
    """Kernels that reorder their inputs in a buffer of fixed size fail beyond 2,048 tokens."""
    model = random_model(Case("qwen2", shape={"max_position_embeddings": 4096}))
    packer = partial(packing.gptq, act_order=True)
    save(model, packing.pack_tensors(fused_tensors(model), lambda _: packer), folder)
    settings = {"bits": 4, "group_size": 32, "desc_act": True}
    (folder / "quantize_config.json").write_text(json.dumps(settings))
    prompt = np.random.default_rng(1).integers(VOCABULARY - 2, size=3352).tolist()
    with Server(folder, "--threads", 2) as server:
        assert_matches(server, model, prompt=prompt, max_tokens=4)
        assert "act-order" in server.log()


def test_activations_beyond_float16(folder):
    model = random_model(Case("qwen2"))
    ffn = model.model.layers[0].mlp
    with torch.no_grad():
        ffn.up_proj.weight *= 1e5
        ffn.down_proj.weight *= 1e-2
    peaks = []
    ffn.down_proj.register_forward_pre_hook(lambda _, inputs: peaks.append(inputs[0].abs().max()))
    model.save_pretrained(folder)
    assert_serves_as(model, folder)
    assert max(peaks) > 65504


@pytest.mark.parametrize("settings", [None, GPTQ], ids=["dense", "gptq"])
def test_weights_cut_after_start_up_change_no_answer(settings, folder):
    model = random_model(CASES["llama"])
    model.save_pretrained(folder)
    if settings:
        save_file(quantize(model, settings), folder / "model.safetensors")
    with Server(folder) as server:
        os.truncate(folder / "model.safetensors", 0)
        assert_matches(server, model)


def test_benchmark_model_is_a_valid_checkpoint(tiny_model):
    config = AutoConfig.from_pretrained(tiny_model)
    del config.quantization_config
    model = empty_model(config).float()
    shards = [load_file(path) for path in tiny_model.glob("*.safetensors")]
    model.load_state_dict(dequantize({name: shard[name] for shard in shards for name in shard}))
    assert_serves_as(model, tiny_model)
    assert np.abs(token_logprobs(model, PROMPT) + np.log(VOCABULARY)).max() < 3  # near flat

    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    words = list(range(256, config.vocab_size - 2))
    assert len(tokenizer) == config.vocab_size
    assert tokenizer(tokenizer.decode(words)).input_ids == words
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "é"}], return_dict=False)
    assert tokenizer.decode(chat) == "<|im_start|>user\né<|im_end|>\n"


@pytest.mark.parametrize("name", [BASE_MODEL, CHAT_MODEL])
def test_real_model(name):
    folder = real_model(name)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with Server(folder) as server:
        assert_matches(server, model, bounds.TRAINED, passages(folder, 1, 512)[0], max_tokens=16)


def test_perplexity_after_quantizing_at_load():
    folder = real_model(CHAT_MODEL)
    prompts = passages(folder, 4, 192)

    def perplexity(*flags):
        with Server(folder, *flags) as server:
            scores = [served_logprobs(server, prompt)[1][:-1] for prompt in prompts]
        return np.exp(-np.concatenate(scores).mean())

    dense = perplexity()
    eight, four = (perplexity("--quantize", method) for method in ("hqq:8", "hqq:4"))
    print(f"perplexity: dense {dense:.2f}, hqq:8 {eight:.2f}, hqq:4 {four:.2f}")
    assert abs(eight / dense - 1) < 0.01
    assert 1 < four / dense < 1.4
