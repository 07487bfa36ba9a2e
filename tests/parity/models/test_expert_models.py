"""Serves models with experts, resident and offloaded, and compares them with transformers.

Nothing is downloaded. SPILLWAY_DEVICE chooses where the server runs.
"""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from tests.parity.formats.model_packing import dequantize
from tests.parity.models.expert_cases import (
    GRANITE_MOE,
    MIXTRAL,
    QWEN2_MOE,
    QWEN3_MOE,
    fused_tensors,
    packed_tensors,
    random_expert_model,
    separate_tensors,
)
from tests.parity.models.model_cases import token_logprobs
from tests.parity.models.model_serving import (
    GPTQ,
    PROMPT,
    as_transformers_4,
    assert_experts_serve_as,
    edit_config,
    save,
)
from tests.support import bounds
from tests.support.server import spillway

ACT_ORDER = GPTQ | {"desc_act": True}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "modules_to_not_convert": ["gate"]}
PACKED = {
    "granite-gptq": (GRANITE_MOE, GPTQ, {}),
    "mixtral-awq": (MIXTRAL, AWQ, {}),
    "mixtral-3-bits-two-orders": (MIXTRAL, ACT_ORDER | {"bits": 3}, {"shared_order": False}),
    "qwen2-act-order-routers": (QWEN2_MOE, ACT_ORDER, {"routers": True}),
    "qwen2-routers-joined-with-their-gates": (QWEN2_MOE, GPTQ, {"routers": True}),
    "qwen3-8-bits-short-groups": (QWEN3_MOE, ACT_ORDER | {"bits": 8, "group_size": 64}, {}),
}


@pytest.mark.parametrize("case", [MIXTRAL, QWEN2_MOE], ids=lambda case: case.family)
def test_fused_experts(case, folder):
    model = random_expert_model(case)
    save(model, fused_tensors(model), folder)
    assert_experts_serve_as(model, folder)


@pytest.mark.parametrize("case", [QWEN3_MOE, GRANITE_MOE], ids=lambda case: case.family)
def test_as_transformers_saves_it(case, folder):
    model = random_expert_model(case)
    model.save_pretrained(folder, max_shard_size="4MB")
    assert_experts_serve_as(model, folder)


def test_quantizing_at_load_from_transformers_4(folder):
    model = random_expert_model(MIXTRAL)
    packed_tensors(model, GPTQ | {"group_size": 64})  # rounds to values that HQQ keeps exactly
    save(model, separate_tensors(model), folder, dtype="float32")
    edit_config(folder, as_transformers_4)
    assert "HQQ 4-bit" in assert_experts_serve_as(model, folder, "--quantize", "hqq:4")


@pytest.mark.parametrize("name", PACKED)
def test_quantized_experts(name, folder):
    case, settings, options = PACKED[name]
    model = random_expert_model(case)
    save(model, packed_tensors(model, settings, **options), folder, quantization_config=settings)
    log = assert_experts_serve_as(model, folder)
    assert log.count("widened to 16 bits") == ("shared_order" in options)


@pytest.mark.parametrize(
    "case", [MIXTRAL, QWEN2_MOE, QWEN3_MOE, GRANITE_MOE], ids=lambda case: case.family
)
def test_the_bounds_detect_one_wrong_expert(case):
    model = random_expert_model(case)
    right = token_logprobs(model, PROMPT)
    first = next(values for values in fused_tensors(model).values() if values.ndim == 3)
    first[[0, 1]] = first[[1, 0]]
    assert not bounds.GPU_EXPERTS.holds(np.abs(token_logprobs(model, PROMPT) - right))


def test_benchmark_model_routes_as_asked(tmp_path):
    packed, dense = tmp_path / "packed", tmp_path / "dense"
    spillway("bench", "--write-model", "tiny-moe", "--skew", 1.2, "--out", packed)
    config = AutoConfig.from_pretrained(packed)
    del config.quantization_config
    config.save_pretrained(dense)
    shards = [load_file(path) for path in packed.glob("*.safetensors")]
    state = dequantize({name: shard[name] for shard in shards for name in shard})
    arrays = {name: values.contiguous().numpy() for name, values in state.items()}
    save_file(arrays, dense / "model.safetensors")
    model = AutoModelForCausalLM.from_pretrained(dense, dtype=torch.float32)

    routed = []
    for layer in model.model.layers:
        layer.mlp.gate.register_forward_pre_hook(
            lambda gate, inputs: routed.append(inputs[0].flatten(0, -2) @ gate.weight.T)
        )
    token_logprobs(model, PROMPT)
    logits = torch.stack(routed)  # [layers][tokens][experts]
    assert logits.std(1).mean(1).tolist() == pytest.approx([1, 1, 1], abs=0.1)
    assert logits.mean(1).std().item() == pytest.approx(1.2, abs=0.37)  # three standard errors
    assert_experts_serve_as(model, packed)
