"""Serves a tiny GGUF model of each architecture, and compares it with transformers."""

import pytest

from tests.parity.formats.gguf_conversion import convert
from tests.parity.models.expert_cases import (
    GRANITE_MOE,
    MIXTRAL,
    QWEN2_MOE,
    QWEN3_MOE,
    random_expert_model,
)
from tests.parity.models.hybrid_cases import DELTA, FULL, HYBRID, HYBRID_MOE, random_hybrid, variant
from tests.parity.models.model_cases import CASES, LLAMA3, YARN, Case, random_model, rope
from tests.parity.models.model_serving import PROMPT, assert_experts_serve_as, assert_matches
from tests.support import bounds
from tests.support.gguf_files import Blocks, Type
from tests.support.server import Server, spillway

Q8_0 = {"": Type.Q8_0}
BIASES = {"attention_bias": True, "mlp_bias": True}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
TUNED_YARN = YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "attention_factor": 1.3, "truncate": False}

# A case, its types, and the tensors that are joined.
DENSE_MODELS = {
    "llama3-mixed-types": (
        Case("llama", rope("llama3", **LLAMA3), WIDE | {"tie_word_embeddings": True}),
        {"attn_q": Type.Q4_K, "attn_k": Type.IQ3_S, "attn_v": Type.Q6_K, "ffn_up": Type.BF16}
        | {"ffn_gate": Type.Q5_1, "ffn_down": Type.NVFP4, "": Type.Q4_0},
        (),
    ),
    "llama-float16-joined-biases": (
        Case("llama", rope("linear", factor=4.0), BIASES),
        {"": Type.F16},
        ["attn_qkv"],
    ),
    "mistral-window": (CASES["mistral-window"], Q8_0, ["attn_qkv"]),
    "qwen2-yarn": (Case("qwen2", rope("yarn", **TUNED_YARN)), Q8_0, ()),
    "qwen3-window-pattern": (CASES["qwen3-layer-types"], Q8_0, ()),
    "granite": (CASES["granite"], Q8_0, ()),
    "gpt2": (CASES["gpt2"], Q8_0, ()),
}
# llama.cpp has no dense layers among experts.
TWO_LAYERS = {"num_hidden_layers": 2, "mlp_only_layers": [], "decoder_sparse_step": 1}
EXPERT_MODELS = {
    "qwen2-shared-expert": (variant(QWEN2_MOE, **TWO_LAYERS), Q8_0, ()),
    "qwen3-joined-and-scaled": (
        variant(QWEN3_MOE, **TWO_LAYERS, moe_intermediate_size=128, num_experts=12),
        {"_exps": Type.NVFP4, "": Type.Q8_0},
        ["ffn_gate_up_exps"],
    ),
    "granite": (GRANITE_MOE, {"gate_exps": Type.Q4_0, "down_exps": Type.F16} | Q8_0, ()),
}


def assert_file_serves_as(model, path, within):
    with Server(path, "--threads", 2) as server:
        assert_matches(server, model, within, PROMPT[:80], max_tokens=8)


@pytest.mark.parametrize("name", DENSE_MODELS)
def test_dense_models(name, tmp_path):
    case, types, joined = DENSE_MODELS[name]
    model = random_model(case)
    (path,) = convert(model, types, joined).write(tmp_path / "model.gguf")
    assert_file_serves_as(model, path, bounds.DENSE)


@pytest.mark.parametrize("name", EXPERT_MODELS)
def test_expert_models(name, tmp_path):
    case, types, joined = EXPERT_MODELS[name]
    model = random_expert_model(case)
    converted = convert(model, types, joined)
    if name == "qwen2-shared-expert":  # as the first converter for it wrote it
        del converted.keys["expert_feed_forward_length"]
        del converted.keys["expert_shared_feed_forward_length"]
    converted.write(tmp_path / "model.gguf", split_max_tensors=9, small_first_shard=True)
    assert_experts_serve_as(model, tmp_path)


def test_a_tensor_for_each_of_mixtrals_experts(tmp_path):
    model = random_expert_model(MIXTRAL)
    converted = convert(model, Q8_0)
    for name in [name for name in converted.tensors if "_exps" in name]:
        stack = converted.tensors.pop(name)
        for expert, data in enumerate(stack.data):
            converted.tensors[name.replace("_exps", f".{expert}")] = Blocks(stack.type, data)
    converted.write(tmp_path / "model.gguf")
    assert_file_serves_as(model, tmp_path, bounds.EXPERTS)


@pytest.mark.parametrize(
    ("head", "types", "is_widened"),
    [
        (128, [Type.Q4_K, Type.IQ2_XS], False),
        (64, [Type.Q6_K, Type.Q5_1], True),  # a Q6_K scale spans two such heads
    ],
)
def test_qwen3_5_in_the_joined_layout(head, types, is_widened, tmp_path):
    shape = {"linear_value_head_dim": head, "linear_num_value_heads": 8}
    model = random_hybrid(variant(HYBRID, layer_types=[DELTA, DELTA, FULL], **shape))
    outputs = {f"{layer}.ssm_out": kind for layer, kind in enumerate(types)}
    converted = convert(model, outputs | Q8_0, ["attn_qkv_gate", "ssm_beta_alpha"])
    converted.keys |= {"block_count": 4, "nextn_predict_layers": 1}
    converted.keys["attention.recurrent_layers"].append(False)
    for name in ("attn_norm", "nextn.enorm"):
        converted.tensors[f"blk.3.{name}.weight"] = converted.tensors["output_norm.weight"]
    converted.write(tmp_path / "model.gguf")
    assert_file_serves_as(model, tmp_path, bounds.HYBRID)
    assert ("widened" in spillway("inspect", "--model", tmp_path)) == is_widened


def test_qwen3_5_moe_in_the_separate_layout(tmp_path):
    model = random_hybrid(variant(HYBRID_MOE, layer_types=[DELTA, FULL], linear_num_value_heads=6))
    converted = convert(model, {"attn_gate": Type.F32, "ssm_out": Type.F16} | Q8_0)
    converted.keys |= {"attention.recurrent_layers": None, "full_attention_interval": 2}
    converted.write(tmp_path / "model.gguf")
    assert_file_serves_as(model, tmp_path, bounds.EXPERTS)
