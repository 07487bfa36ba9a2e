"""Serves models whose matrices each have another format, and compares them with transformers."""

import json
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch

from tests.parity.formats import format_packing as packing
from tests.parity.formats.format_packing import COMPRESSED, HQQ, OTHERS
from tests.parity.models.expert_cases import (
    MIXTRAL,
    fused_tensors,
    random_expert_model,
    separate_tensors,
)
from tests.parity.models.model_cases import CASES, Case, random_model
from tests.parity.models.model_serving import (
    assert_experts_serve_as,
    assert_serves_as,
    edit_config,
    save,
)
from tests.support.server import refusal

MIXTURES = {
    "hqq": (CASES["llama"], HQQ, {"quant_method": "hqq"}),
    # Its groups run on from one output into the next.
    "hqq-odd-widths": (
        Case("llama", shape={"hidden_size": 160, "intermediate_size": 224, "head_dim": 40}),
        HQQ[4:8],
        {"quant_method": "HQQ"},
    ),
    "compressed-tensors": (Case("qwen2"), COMPRESSED, {"quant_method": "compressed-tensors"}),
    "no-settings": (CASES["llama-biases"], OTHERS, None),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_format_for_each_matrix(name, folder):
    case, packers, settings = MIXTURES[name]
    model = random_model(case)
    turns = cycle(packers)
    save(
        model,
        packing.pack_tensors(fused_tensors(model), lambda _: next(turns)),
        folder,
        quantization_config=settings,
    )
    assert_serves_as(model, folder)


GPTQ_WITHOUT_BITS = {"quant_method": "gptq", "group_size": 32}
AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "data_type": "int"}
W4A8 = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {"all": {"weights": {"num_bits": 4}, "input_activations": {"num_bits": 8}}},
    "kv_cache_scheme": {"num_bits": 8, "type": "float"},
}
LABELLED = {
    "v2-without-settings": (partial(packing.gptq_v2, bits=2), None),
    "v2-8-bits-without-settings": (partial(packing.gptq_v2, bits=8), None),
    "v2-without-its-format": (partial(packing.gptq_v2, bits=3), GPTQ_WITHOUT_BITS),
    "v1-called-v2": (
        partial(packing.gptq, act_order=True),
        GPTQ_WITHOUT_BITS | {"format": "gptq_v2"},
    ),
    "auto-round-v1": (packing.gptq, AUTO_ROUND | {"packing_format": "auto_round:auto_gptq"}),
    "auto-round-v2": (
        partial(packing.gptq_v2, bits=8),
        AUTO_ROUND | {"packing_format": "auto_round", "bits": 8},
    ),
    "auto-round-awq": (
        partial(packing.awq_gemm, size=32),
        AUTO_ROUND | {"packing_format": "auto_round:auto_awq"},
    ),
    "gptq-for-a-kernel": (packing.gptq, GPTQ_WITHOUT_BITS | {"quant_method": "gptq_marlin"}),
    "awq-for-a-kernel": (packing.awq_gemm, {"quant_method": "awq", "version": "exllama"}),
    "rounded-activations": (COMPRESSED[0], W4A8),
}


@pytest.mark.parametrize("name", LABELLED)
def test_the_format_is_read_from_the_weights_whatever_their_label(name, folder):
    packer, settings = LABELLED[name]
    model = random_model(CASES["llama"])
    save(
        model,
        packing.pack_tensors(fused_tensors(model), lambda _: packer),
        folder,
        quantization_config=settings,
    )
    assert_serves_as(model, folder)


def test_unpadded_gemv_with_a_wrong_group_size(folder):
    model = random_model(Case("llama", shape={"hidden_size": 256, "intermediate_size": 256}))
    packer = partial(packing.awq_gemv, size=32, padded=False)
    tensors = packing.pack_tensors(fused_tensors(model), lambda _: packer)
    settings = {"quant_method": "awq", "version": "gemv", "bits": 4}
    save(model, tensors, folder, quantization_config=settings | {"group_size": 128})
    assert "has scales for 8 groups of its 256 inputs" in refusal("inspect", folder)
    save(model, tensors, folder, quantization_config=settings | {"group_size": 32})
    assert_serves_as(model, folder)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("q_proj.lora_A.weight", "merge it"), ("q_norm.weight", "use the config.json of these")],
)
def test_a_tensor_that_would_change_the_result_is_not_ignored(name, remedy, folder):
    model = random_model(CASES["llama"])
    extra = {f"model.layers.1.self_attn.{name}": np.ones(32, np.float32)}
    save(model, fused_tensors(model) | extra, folder)
    assert remedy in refusal("inspect", folder)


@pytest.mark.parametrize(
    "packer", [packing.awq_quick, partial(packing.hqq, bits=4, axis=0)], ids=["quick", "hqq"]
)
def test_fused_queries_keys_and_values(packer, folder):
    model = random_model(Case("llama", shape={"intermediate_size": 256}))
    dense = fused_tensors(model)
    parts = {}
    for layer in range(model.config.num_hidden_layers):
        name = f"model.layers.{layer}.self_attn.qkv_proj.weight"
        parts[name] = [dense.pop(name.replace("qkv", letter)) for letter in "qkv"]
        dense[name] = np.concatenate(parts[name])
    save(model, packing.pack_tensors(dense, lambda _: packer), folder)
    for name, (query, key, value) in parts.items():
        query[:], key[:], value[:] = np.split(dense[name], [len(query), -len(value)])
    assert_serves_as(model, folder)


def test_scaled_activations_of_awq(folder):
    model = random_model(Case("gptj", shape={"rotary_dim": 16}))
    tensors = packing.pack_tensors(fused_tensors(model), lambda _: packing.awq_gemm)
    for index, layer in enumerate(model.transformer.h):
        divisors = torch.rand(layer.mlp.fc_out.in_features) + 0.25
        layer.mlp.act.register_forward_hook(lambda _, __, output, by=divisors: output / by)
        tensors[f"transformer.h.{index}.mlp.act.scales"] = divisors.numpy()
    save(
        model,
        tensors,
        folder,
        quantization_config={"quant_method": "awq", "bits": 4, "group_size": 64},
    )
    assert_serves_as(model, folder)


def test_experts_in_several_formats(folder):
    model = random_expert_model(MIXTRAL)
    first = [
        partial(packing.awq_gemv, size=64),
        COMPRESSED[0],
        partial(packing.hqq, bits=3, axis=1),
    ]
    second = partial(packing.hqq, bits=3, axis=0)

    def packer_for(module):
        _, _, layer, _, kind, *rest = module.split(".")
        return first[int(rest[0]) % 3] if (layer, kind) == ("0", "experts") else second

    save(model, packing.pack_tensors(separate_tensors(model), packer_for), folder)
    assert "widened" not in assert_experts_serve_as(model, folder)


def is_router(module):
    return module.endswith(".gate")


def test_experts_with_fewer_bits_than_their_settings_say_are_read_by_their_shapes(folder):
    """mixtral-offloading writes 2-bit experts under settings that say 4 bits."""
    model = random_expert_model(MIXTRAL)

    def packer_for(module):
        bits, size = (2, 16) if ".experts." in module else (4, 64)
        return None if is_router(module) else partial(packing.offloading_hqq, bits=bits, size=size)

    packing.save_for_offloading(packing.pack_tensors(separate_tensors(model), packer_for), folder)
    model.config.save_pretrained(folder)
    stated = {"weight_quant_params": {"nbits": 4, "group_size": 64, "axis": 0}}
    settings = {"quant_method": "hqq", "quant_config": stated}
    edit_config(folder, lambda config: config.update(quantization_config=settings))
    log = assert_experts_serve_as(model, folder)
    assert "the config says 4 bits, but the weights have 2" in log
    assert "widened" not in log


def test_quick_experts_load_beside_a_dense_router_of_eight_outputs(folder):
    """The router is narrower than QUICK's tiles of 128 outputs, so it cannot be packed."""
    model = random_expert_model(MIXTRAL)
    assert model.config.num_local_experts == 8
    tensors = packing.pack_tensors(
        separate_tensors(model), lambda module: None if is_router(module) else packing.awq_quick
    )
    save(model, tensors, folder)
    settings = {"w_bit": 4, "q_group_size": 128, "version": "QUICK", "modules_to_not_convert": None}
    (folder / "quant_config.json").write_text(json.dumps(settings))
    assert "AWQ QUICK 4-bit" in assert_experts_serve_as(model, folder)
