"""Tiny mixture-of-experts models, and the ways in which checkpoints store them."""

import numpy as np
import torch

from tests.parity.formats.model_packing import pack_matrix
from tests.parity.models.model_cases import GRANITE_MULTIPLIERS, Case, random_model

EXPERTS = {"head_dim": 64, "moe_intermediate_size": 96, "num_hidden_layers": 3}
MIXTRAL = Case("mixtral", shape={"head_dim": 64, "intermediate_size": 256, "sliding_window": 100})
QWEN2_MOE = Case(
    "qwen2_moe",
    shape=EXPERTS
    | {"num_experts": 12, "shared_expert_intermediate_size": 160, "mlp_only_layers": [1]},
)
QWEN3_MOE = Case(
    "qwen3_moe",
    shape=EXPERTS
    | {
        "num_experts": 40,
        "num_experts_per_tok": 6,
        "norm_topk_prob": True,
        "num_hidden_layers": 4,
        "decoder_sparse_step": 2,
    },
)
GRANITE_MOE = Case(
    "granitemoe",
    GRANITE_MULTIPLIERS,
    shape={"num_local_experts": 12, "num_experts_per_tok": 4, "tie_word_embeddings": True},
)


@torch.no_grad()
def random_expert_model(case):
    """Rounding can swap the last chosen expert for the next, which no bound could tell from a
    fault. Steep routers make such swaps rare, and give the last choice little weight."""
    model = random_model(case)
    for name, values in model.named_parameters():
        if values.ndim == 3:
            values.normal_(0, values.shape[2] ** -0.5)
        elif name.endswith(("mlp.gate.weight", "router.weight")):
            values *= 2
    return model


def fused_tensors(model):
    """The tensors as transformers 5 holds them. The arrays share the model's memory."""
    return {name: values.detach().numpy() for name, values in model.named_parameters()}


def separate_tensors(model):
    """The tensors as transformers 4 wrote them, one for each expert. They share its memory too."""
    is_mixtral = model.config.model_type == "mixtral"
    gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    tensors = {}
    for name, values in fused_tensors(model).items():
        name = name.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else name
        if ".experts." not in name:
            tensors[name] = values
            continue
        module, _, kind = name.rpartition(".")
        parts = [down] if kind == "down_proj" else [gate, up]
        for expert, matrices in enumerate(values):
            for part, matrix in zip(parts, np.split(matrices, len(parts)), strict=True):
                tensors[f"{module}.{expert}.{part}.weight"] = matrix
    return tensors


def packed_tensors(model, settings, routers=False, shared_order=True):
    """Rounds the model in place. Act-order differs between experts, and within them unless
    `shared_order` gives gate and up one order, as they have when their input decides it."""
    tensors = {}
    for name, values in separate_tensors(model).items():
        is_router = name.endswith((".gate.weight", ".router.weight", "shared_expert_gate.weight"))
        if values.ndim != 2 or ".layers." not in name or (is_router and not routers):
            tensors[name] = values
            continue
        module = name.removesuffix("weight")
        reader = module.replace("up_proj", "gate_proj").replace("w3", "w1")
        random = np.random.default_rng(list((reader if shared_order else module).encode()))
        packed, values.T[:] = pack_matrix(values.T, settings, random)
        tensors |= {module + key: np.ascontiguousarray(held) for key, held in packed.items()}
    return tensors
