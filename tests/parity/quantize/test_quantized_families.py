"""Quantizes each family, serves the result, and compares it with the source under transformers."""

import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from tests.parity.formats import format_packing as packing
from tests.parity.formats import model_packing
from tests.parity.models.expert_cases import (
    GRANITE_MOE,
    MIXTRAL,
    QWEN2_MOE,
    QWEN3_MOE,
    fused_tensors,
    packed_tensors,
    random_expert_model,
)
from tests.parity.models.model_cases import CASES, Case, random_model, token_logprobs
from tests.parity.models.model_serving import (
    PROMPT,
    assert_matches,
    save,
    served_logprobs,
)
from tests.parity.quantize.quantizing import (
    METHODS,
    divergence,
    quantize,
    tensors_in,
    with_outlier_channels,
)
from tests.support import bounds
from tests.support.server import Server

# Even 8 bits swap some second choice for the third. A fourth choice has too little weight to show.
MIXTRAL_OF_FOUR = Case("mixtral", shape=MIXTRAL.shape | {"num_experts_per_tok": 4})
FAMILIES = {
    name: CASES[name]
    for name in ("llama-biases", "mistral-window", "qwen2", "qwen3-tied", "gpt2", "gptj")
} | {"mixtral": MIXTRAL_OF_FOUR, "qwen2-moe": QWEN2_MOE, "qwen3-moe": QWEN3_MOE}
EIGHT_BITS = ("--bits", 8, "--group-size", 32)


def saved_model(case, folder):
    model = with_outlier_channels(random_expert_model(case))
    model.save_pretrained(folder)
    return model


def assert_as_good_as(model, folder):
    with Server(folder) as server:
        assert_matches(server, model, bounds.QUANTIZED, max_tokens=50)


@pytest.mark.parametrize("method", ["gptq", "awq"])
@pytest.mark.parametrize("name", FAMILIES)
def test_eight_bits_keep_the_answers(name, method, folder):
    model = saved_model(FAMILIES[name], folder)
    flags = ["--act-order"] if method == "gptq" else []
    result, _ = quantize(folder, method, *EIGHT_BITS, *flags, windows=2)
    assert_as_good_as(model, result)
    source, written = tensors_in(folder), tensors_in(result)
    norms = [name for name in source if re.search(r"(layernorm|ln_\d)\.weight", name)]
    scaled = [not torch.allclose(written[norm].float(), source[norm], rtol=0.01) for norm in norms]
    assert norms and (all(scaled) if method == "awq" else not any(scaled))


def test_granites_stacked_experts_and_multipliers(folder):
    model = saved_model(GRANITE_MOE, folder)
    result, _ = quantize(folder, "awq", *EIGHT_BITS, windows=2)
    assert any("input_linear" in name for name in tensors_in(folder))
    assert not any("put_linear" in name for name in tensors_in(result))
    assert_as_good_as(model, result)


@pytest.mark.parametrize("case", [MIXTRAL, CASES["gptj"]], ids=lambda case: case.family)
def test_every_method_at_four_bits(case, folder):
    model = saved_model(case, folder)
    divergences = {}
    for method in METHODS:
        flags = ["--asymmetric"] if method in ("rtn", "gptq") else []
        result, _ = quantize(folder, method, "--group-size", 64, *flags, windows=8)
        with Server(result) as server:
            tokens, served = served_logprobs(server, PROMPT, max_tokens=4)
        assert np.corrcoef(served, token_logprobs(model, tokens))[0, 1] > 0.8
        dense = {name for name, values in tensors_in(result).items() if name.endswith(".weight")}
        assert not [name for name in dense if re.search(r"_proj|fc_|\.w\d", name)]
        divergences[method] = divergence(result, folder)
    print(divergences)
    assert max(divergences["gptq"], divergences["awq"]) < 0.8 * divergences["rtn"]


@pytest.mark.parametrize("method", METHODS)
def test_experts_have_their_own_settings(method, folder):
    saved_model(QWEN2_MOE, folder)
    flags = ("--bits", 8, "--group-size", 32, "--expert-bits", 2, "--expert-group-size", 16)
    written = tensors_in(quantize(folder, method, *flags, windows=1)[0])
    codes = "W_q" if method == "hqq" else "qweight"
    for module, weights, bits in [
        ("experts.5.up_proj", 96 * 128, 2),
        ("shared_expert.up_proj", 160 * 128, 8),
    ]:
        assert written[f"model.layers.0.mlp.{module}.{codes}"].nbytes == weights * bits // 8
    assert written["model.layers.0.mlp.gate.weight"].shape == (12, 128)


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_experts_that_calibration_misses_are_rounded(method, folder):
    model = random_expert_model(FAMILIES["mixtral"])
    with torch.no_grad():
        # One channel is the same in every token, and turns each router away from two experts.
        model.model.embed_tokens.weight[:, 0] = 0.5
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight[0] = 0
            layer.mlp.experts.down_proj[:, 0] = 0
            layer.post_attention_layernorm.weight[0] = 1
            layer.mlp.gate.weight[:, 0] = torch.tensor([-300, -300, 0, 0, 0, 0, 0, 0])
    save(model, fused_tensors(model), folder)
    result, summary = quantize(folder, method, *EIGHT_BITS, windows=8)
    assert "4 of 16 fell back" in summary
    assert_as_good_as(model, result)


def test_matrices_that_the_layout_cannot_hold_stay_dense(folder):
    model = saved_model(CASES["gpt2-untied-float16"], folder)
    result, _ = quantize(folder, "awq", *EIGHT_BITS)
    written = tensors_in(result)
    assert written["transformer.h.0.mlp.c_fc.weight"].shape == (128, 200)
    assert "transformer.h.0.attn.c_attn.qweight" in written
    assert_as_good_as(model, result)


def test_a_bare_base_model_gets_full_names(folder):
    model = random_model(CASES["gpt2"])
    model.transformer.save_pretrained(folder)
    result, _ = quantize(folder, "hqq", *EIGHT_BITS)
    assert all(name.startswith("transformer.") for name in tensors_in(result))
    assert_as_good_as(model, result)


def test_tensors_beside_the_model_are_kept(folder):
    model = random_model(CASES["llama"])
    tower = np.ones((32, 32), np.float16)
    save(model, fused_tensors(model) | {"model.visual.proj.weight": tower}, folder)
    result, _ = quantize(folder, "rtn")
    assert np.array_equal(tensors_in(result)["model.visual.proj.weight"], tower)


@pytest.mark.parametrize("method", ["hqq", "awq"])
def test_requantizing_a_packed_head(method, folder):
    model = random_model(CASES["llama-biases"])
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    save(
        model,
        model_packing.quantize(model, settings | {"lm_head": True}),
        folder,
        quantization_config=settings,
    )
    result, _ = quantize(folder, method, *EIGHT_BITS)
    assert "lm_head.weight" in tensors_in(result)
    assert_as_good_as(model, result)


def test_an_act_order_source_is_calibrated_as_its_decoded_weights_are(folder):
    model = with_outlier_channels(random_model(CASES["llama"]))
    settings = {"quant_method": "gptq", "bits": 8, "group_size": 32, "desc_act": True}
    packed, dense = folder, shutil.copytree(folder, folder / "dense")
    save(model, model_packing.quantize(model, settings), packed, quantization_config=settings)
    save(model, fused_tensors(model), dense)
    orders = [tensors_in(quantize(each, "gptq", "--act-order")[0]) for each in (packed, dense)]
    for name in ("self_attn.o_proj", "mlp.down_proj"):
        first, second = (tensors[f"model.layers.0.{name}.g_idx"] for tensors in orders)
        assert first.max() > 0 and (first == second).float().mean() > 0.9, name


def test_requantizing_packed_routers(folder):
    model = random_expert_model(QWEN2_MOE)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    save(model, packed_tensors(model, settings, routers=True), folder, quantization_config=settings)
    assert_as_good_as(model, quantize(folder, "gptq", *EIGHT_BITS)[0])


def test_requantizing_takes_fused_matrices_apart(folder):
    model = random_model(Case("llama", shape={"intermediate_size": 256, "num_hidden_layers": 1}))
    dense = fused_tensors(model)
    name = "model.layers.0.self_attn.qkv_proj.weight"
    parts = [dense.pop(name.replace("qkv", letter)) for letter in "qkv"]
    dense[name] = np.concatenate(parts)
    save_file(
        packing.pack_tensors(dense, lambda _: packing.awq_quick), folder / "model.safetensors"
    )
    model.config.save_pretrained(folder)
    for part, rounded in zip(parts, np.split(dense[name], [128, 192]), strict=True):
        part[:] = rounded
    result, _ = quantize(folder, "rtn", *EIGHT_BITS)
    assert "model.layers.0.self_attn.k_proj.qweight" in tensors_in(result)
    assert_as_good_as(model, result)
