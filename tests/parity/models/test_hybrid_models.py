"""Serves Qwen3.5 models, dense and with experts, and compares them with transformers.

Nothing is downloaded. SPILLWAY_DEVICE chooses where the server runs.
"""

import json
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch
from transformers import Qwen3_5MoeConfig, Qwen3_5MoeForConditionalGeneration

from tests.parity.formats import format_packing as packing
from tests.parity.formats.format_packing import COMPRESSED, HQQ, OTHERS
from tests.parity.models.expert_cases import fused_tensors, packed_tensors, separate_tensors
from tests.parity.models.hybrid_cases import (
    DELTA,
    FULL,
    HYBRID,
    HYBRID_MOE,
    random_hybrid,
    save_nested,
    variant,
)
from tests.parity.models.model_cases import VOCABULARY, empty_model, rope, token_logprobs
from tests.parity.models.model_serving import (
    GPTQ,
    PROMPT,
    assert_experts_serve_as,
    assert_serves_as,
    edit_config,
    save,
    served_logprobs,
)
from tests.support import bounds
from tests.support.server import Server, spillway

LONG_PROMPT = np.random.default_rng(1).integers(VOCABULARY - 2, size=2300).tolist()
MROPE = {"mrope_interleaved": True, "mrope_section": [3, 3, 2]}
YARN = rope("yarn", factor=8.0, original_max_position_embeddings=512, **MROPE)

CASES = {
    "plain": HYBRID,
    "tied-with-biases": variant(HYBRID, tie_word_embeddings=True, attention_bias=True),
    "only-delta": variant(HYBRID, layer_types=[DELTA, DELTA]),
    "only-attention": variant(HYBRID, layer_types=[FULL, FULL]),
    "published-heads": variant(
        HYBRID, head_dim=256, linear_key_head_dim=128, linear_value_head_dim=128
    ),
    "odd-widths": variant(
        HYBRID,
        head_dim=20,
        linear_num_key_heads=1,
        linear_num_value_heads=3,
        linear_key_head_dim=21,
        linear_value_head_dim=9,
        linear_conv_kernel_dim=2,
    ),
    "yarn": variant(HYBRID, YARN),
    "whole-heads-turn": variant(HYBRID, rope("default", partial_rotary_factor=1.0)),
    "gelu-epsilon": variant(HYBRID, {"hidden_act": "gelu", "rms_norm_eps": 0.01}),
}


def assert_serves_whole_checkpoint(model, folder):
    assert "ignoring" not in assert_serves_as(model, folder, within=bounds.HYBRID)


def is_narrow(module):
    return module.endswith(("in_proj_a", "in_proj_b"))


@pytest.mark.parametrize("name", CASES)
def test_dense_model(name, folder):
    model = random_hybrid(CASES[name])
    model.save_pretrained(folder)
    assert_serves_whole_checkpoint(model, folder)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.behaviour])
def test_the_bounds_detect_an_ignored_setting(name):
    model = random_hybrid(CASES[name])
    plain = empty_model(CASES[name].config(with_behaviour=False))
    plain.load_state_dict(model.state_dict())
    errors = np.abs(token_logprobs(model, PROMPT) - token_logprobs(plain, PROMPT))
    assert errors.mean() > 2 * bounds.GPU_DENSE.mean


@pytest.mark.parametrize(
    ("body", "head"),
    [
        ("model.language_model.", "lm_head"),
        ("language_model.model.", "language_model.lm_head"),
        ("model.language_model.language_model.language_model.", "lm_head"),
        ("model.", "lm_head"),
    ],
)
def test_nested_model(body, head, folder):
    model = random_hybrid(HYBRID)
    tensors = fused_tensors(model)
    tensors[head + ".weight"] = tensors.pop("lm_head.weight")
    save_nested(model, tensors, folder, body)
    assert_serves_whole_checkpoint(model, folder)


def test_a_tie_stated_outside_and_layers_by_interval(folder):
    model = random_hybrid(CASES["tied-with-biases"])
    save_nested(model, fused_tensors(model), folder, tie_word_embeddings=True)

    def as_published(config):
        text = config["text_config"]
        del text["layer_types"], text["tie_word_embeddings"]
        text["full_attention_interval"] = 2

    edit_config(folder, as_published)
    shard = "model.safetensors-00001-of-00001.safetensors"
    (folder / "model.safetensors").rename(folder / shard)
    assert_serves_whole_checkpoint(model, folder)


def test_experts_as_transformers_saves_them_with_vision(folder):
    text = random_hybrid(HYBRID_MOE)
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 128, "num_position_embeddings": 4, "patch_size": 2}
    config = Qwen3_5MoeConfig(text_config=text.config.to_dict(), vision_config=vision)
    model = Qwen3_5MoeForConditionalGeneration(config).eval()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    model.save_pretrained(folder)
    assert "ignoring" not in assert_experts_serve_as(model, folder)


def errors_over_a_long_prompt(model, folder):
    """Yields a server and its errors, with resident experts and then with offloaded ones."""
    offloading = ("--expert-cache", "256KiB", "--expert-folder", folder / "experts")
    for flags in ((), offloading):
        with Server(folder, "--threads", 2, *flags) as server:
            tokens, served = served_logprobs(server, LONG_PROMPT, max_tokens=20)
            assert (server.metric("spillway_expert_cache_misses_total") > 0) == bool(flags)
            yield server, np.abs(served - token_logprobs(model, tokens))


def test_a_prompt_of_many_chunks_with_fused_experts(folder):
    model = random_hybrid(HYBRID_MOE)
    save(model, fused_tensors(model), folder)
    for server, errors in errors_over_a_long_prompt(model, folder):
        bounds.EXPERTS.check(server, errors)
        bounds.EXPERTS.check(server, errors[-200:])


def test_the_bounds_detect_a_state_that_forgets_distant_tokens():
    model = random_hybrid(CASES["only-delta"])
    whole, recent = (token_logprobs(model, LONG_PROMPT[first:700])[-100:] for first in (0, 500))
    assert np.abs(whole - recent).mean() > 2 * bounds.GPU_DENSE.mean


def padded_gptq(weight):
    """AutoGPTQ pads a matrix with few outputs to 32."""
    tensors, values = packing.gptq(np.resize(weight, (32, weight.shape[1])), act_order=True)
    return tensors, values[: len(weight)]


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (packing.awq_gemm, None),
        (packing.awq_quick, None),
        (partial(packing.gptq, act_order=True), None),
        (partial(packing.gptq, act_order=True), padded_gptq),
        (COMPRESSED[0], COMPRESSED[0]),
        (HQQ[6], HQQ[6]),
    ],
    ids=["awq", "quick", "act-order", "padded", "compressed-tensors", "hqq-axis-0"],
)
def test_quantized_model(wide, narrow, folder):
    model = random_hybrid(variant(HYBRID, intermediate_size=256))
    tensors = packing.pack_tensors(
        fused_tensors(model), lambda module: narrow if is_narrow(module) else wide
    )
    save_nested(model, tensors, folder)
    assert_serves_whole_checkpoint(model, folder)


def test_a_format_for_each_matrix(folder):
    model = random_hybrid(variant(HYBRID, linear_num_value_heads=32, linear_value_head_dim=8))
    turns = cycle(OTHERS + HQQ[4:])
    save_nested(model, packing.pack_tensors(fused_tensors(model), lambda _: next(turns)), folder)
    assert_serves_whole_checkpoint(model, folder)


def test_only_the_experts_quantized_as_published(folder):
    model = random_hybrid(HYBRID_MOE)
    tensors = packing.pack_tensors(
        separate_tensors(model), lambda module: packing.gptq if ".experts." in module else None
    )
    rules = {"lm_head": {}, "-:.*attn.*": {}, "-:.*shared_expert.*": {}, "-:.*mtp.*": {}}
    save_nested(model, tensors, folder, quantization_config=GPTQ | {"dynamic": rules})
    assert_experts_serve_as(model, folder)


def test_act_order_experts_over_a_long_prompt(folder):
    """The bounds are for 2,000 tokens. On the short prompt, transformers itself misses them with
    this model once bfloat16 is used where a GPU uses it, since an early choice of experts flips."""
    model = random_hybrid(HYBRID_MOE)
    settings = GPTQ | {"desc_act": True}
    save_nested(model, packed_tensors(model, settings), folder, quantization_config=settings)
    for server, errors in errors_over_a_long_prompt(model, folder):
        bounds.EXPERTS.check(server, errors)


def test_act_order_meets_the_dense_bounds_when_every_expert_is_chosen(folder):
    model = random_hybrid(variant(HYBRID_MOE, num_experts=4, num_experts_per_tok=4))
    settings = GPTQ | {"desc_act": True}
    save_nested(model, packed_tensors(model, settings), folder, quantization_config=settings)
    assert_serves_whole_checkpoint(model, folder)


def test_quantizing_at_load_keeps_b_and_a(folder):
    model = random_hybrid(HYBRID)
    exact = partial(packing.gptq, size=64)  # rounds to values that HQQ keeps
    packing.pack_tensors(fused_tensors(model), lambda module: None if is_narrow(module) else exact)
    model.save_pretrained(folder)
    assert_serves_as(model, folder, "--quantize", "hqq:4", within=bounds.ROUNDED)
    report = json.loads(spillway("inspect", folder, "--quantize", "hqq:4", "--json"))
    bits = {role: group["bits"] for group in report["groups"] for role in group["roles"]}
    found = [bits[f"delta {name}"] for name in ("qkv", "z", "b", "a", "output")]
    assert found == [4, 4, None, None, 4]
    assert report["family"] == "Qwen3.5" and not report["warnings"]


def test_eight_bit_head_and_cache(folder):
    model = random_hybrid(CASES["tied-with-biases"])
    model.save_pretrained(folder)
    assert_serves_as(model, folder, "--kv-bits", 8, "--head-bits", 8, within=bounds.ROUNDED)


@torch.no_grad()
def test_a_delta_net_output_beyond_float16(folder):
    model = random_hybrid(HYBRID)
    mixer = model.model.layers[0].linear_attn
    mixer.in_proj_z.weight *= 3e4
    mixer.out_proj.weight *= 1e-2
    peaks = []
    mixer.out_proj.register_forward_pre_hook(lambda _, inputs: peaks.append(inputs[0].abs().max()))
    model.save_pretrained(folder)
    assert_serves_whole_checkpoint(model, folder)
    assert max(peaks) > 65504
