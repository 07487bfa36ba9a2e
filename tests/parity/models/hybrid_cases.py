"""Tiny Qwen3.5 models, which mix Gated DeltaNet and attention layers."""

import json
from dataclasses import replace

import numpy as np
import torch
from safetensors.numpy import save_file

from tests.parity.models.expert_cases import random_expert_model
from tests.parity.models.model_cases import Case

DELTA, FULL = "linear_attention", "full_attention"
SHAPE = {
    "num_hidden_layers": 4,
    "layer_types": [DELTA, FULL, DELTA, FULL],
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 64,
    "max_position_embeddings": 4096,
}
EXPERTS = {
    "num_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 128,
}
HYBRID = Case("qwen3_5_text", shape=SHAPE)
HYBRID_MOE = Case("qwen3_5_moe_text", shape=SHAPE | EXPERTS)

# The draft head has a layer under the same names as the model's own.
OTHER_PARTS = {
    "model.visual.blocks.0.attn.qkv.weight": np.full((96, 32), 3, np.float16),
    "model.visual.blocks.0.attn.qkv.bias": np.full(96, 4, np.float16),
    "mtp.layers.0.input_layernorm.weight": np.full(128, 5, np.float16),
    "mtp.layers.0.self_attn.k_proj.weight": np.full((128, 128), 6, np.float16),
}


def variant(case, behaviour=None, **shape):
    if "layer_types" in shape:
        shape["num_hidden_layers"] = len(shape["layer_types"])
    return replace(case, behaviour=behaviour or {}, shape=case.shape | shape)


@torch.no_grad()
def random_hybrid(case, adjust=lambda model: model):
    """In each DeltaNet, one head remembers for a thousand tokens and another for about one.

    `adjust` sees every norm's weights as plain factors.
    """
    model = adjust(random_expert_model(case))
    for name, values in model.named_parameters():
        if name.endswith("A_log"):
            values.copy_(torch.linspace(-7, 0.5, len(values)))
        elif name.endswith("norm.weight") and "linear_attn" not in name:
            values -= 1
        values.copy_(values.to(case.dtype))
    return model


def nested_config(model, **outer):
    text = model.config.to_dict()
    return {"model_type": text["model_type"].removesuffix("_text"), "text_config": text, **outer}


def save_nested(model, tensors, folder, body="model.language_model.", **outer):
    """Saves the model as published checkpoints hold it, beside a vision model and a draft head."""
    renamed = {
        body + name.removeprefix("model.") if name.startswith("model.") else name: values
        for name, values in tensors.items()
    }
    save_file(renamed | OTHER_PARTS, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(nested_config(model, **outer)))
