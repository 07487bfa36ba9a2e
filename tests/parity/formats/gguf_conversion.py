"""Converts a transformers model to GGUF by the rules of llama.cpp's converter.

The `gguf` package names the tensors. Each is first laid out as indices into the model's weights, so
that whatever quantizing makes of it can be put back into the model.
"""

import re

import gguf
import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tests.support.gguf_files import GgufModel, Type, byte_vocabulary, quantize

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
}
CONFIG_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
YARN_KEYS = {
    "original_context_length": "original_max_position_embeddings",
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
    "yarn_attn_factor": "attention_factor",
    "yarn_truncate": "truncate",
}
# The tensors that converters may join, along their outputs.
JOINED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
NEVER_QUANTIZED = ("ffn_gate_inp", "ssm_conv1d", "position_embd")


def keys_of(config):
    keys = {key: getattr(config, name, None) for key, name in CONFIG_KEYS.items()}
    keys["expert_count"] = getattr(
        config, "num_local_experts", getattr(config, "num_experts", None)
    )
    if config.model_type == "gpt2":
        return keys | {"feed_forward_length": 4 * config.n_embd}
    rope = config.rope_parameters
    keys["rope.freq_base"] = rope["rope_theta"]
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
        keys |= {f"rope.scaling.{key}": rope.get(name) for key, name in YARN_KEYS.items()}
    types = getattr(config, "layer_types", None) or []
    if getattr(config, "sliding_window", None):
        keys["attention.sliding_window"] = config.sliding_window
        slides = [kind == "sliding_attention" for kind in types]
        keys["attention.sliding_window_pattern"] = slides or None
    if "linear_attention" in types:
        keys["attention.recurrent_layers"] = [kind == "linear_attention" for kind in types]
        keys["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
        keys["rope.dimension_count"] = int(config.head_dim * rope["partial_rotary_factor"])
    return keys


def pair_rotated_channels(rows, config):
    return (
        rows.reshape(-1, 2, config.head_dim // 2, *rows.shape[1:])
        .swapaxes(1, 2)
        .reshape(rows.shape)
    )


def deal_value_heads(rows, config, first=0):
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads
    dealt = rows[first:].reshape(keys, values // keys, -1).swapaxes(0, 1)
    return np.concatenate([rows[:first], dealt.reshape(rows[first:].shape)])


def lay_out(name, places, config, architecture):
    """Yields the tensors that one parameter becomes, under names that the package knows."""
    if match := re.fullmatch(r"(model\.layers\.\d+)\.\w+\.experts\.(\w+)", name):
        parts = ["down_proj"] if match[2] == "down_proj" else ["gate_proj", "up_proj"]
        for part, matrices in zip(parts, np.split(places, len(parts), axis=1), strict=True):
            yield f"{match[1]}.mlp.experts.{part}.weight", matrices
        return
    if architecture.startswith(("llama", "granite")) and re.search(r"\.[qk]_proj\.", name):
        places = pair_rotated_channels(places, config)
    elif architecture == "gpt2" and ".c_" in name:
        places = places.T
    elif name.endswith(("in_proj_qkv.weight", "conv1d.weight")):
        first = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        places = deal_value_heads(places.squeeze(), config, first)
    elif "linear_attn.out_proj" in name:
        places = deal_value_heads(places.T, config).T
    elif "linear_attn" in name and "norm" not in name:
        places = deal_value_heads(places, config)
    elif "shared_expert_gate" in name:
        places = places[0]
    name = re.sub(r"block_sparse_moe\.router(\.layer)?", "mlp.gate", name)
    yield name.replace("dt_bias", "dt_proj.bias"), places


def places_of_tensors(model, architecture, joined):
    config = model.config
    (known,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    tensors, start = {}, 0
    for parameter, values in model.named_parameters():
        places = np.arange(start, start + values.numel()).reshape(values.shape)
        start += values.numel()
        for name, part in lay_out(parameter, places, config, architecture):
            tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = part
    for whole in joined:
        first = JOINED[whole][0]
        for name in [name for name in tensors if f".{first}." in name]:
            parts = [tensors.pop(name.replace(first, part)) for part in JOINED[whole]]
            tensors[name.replace(first, whole)] = np.concatenate(parts, 1 if "exps" in whole else 0)
    return tensors


@torch.no_grad()
def convert(model, types, joined=()):
    """Rounds `model` in place to what the result holds.

    `types` maps the end of a matrix's name to its type. The first match wins, and "" matches all.
    """
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    result = GgufModel(architecture, keys_of(config), {}, byte_vocabulary(config.vocab_size))
    weights = parameters_to_vector(model.parameters()).numpy()
    for name, places in places_of_tensors(model, architecture, joined).items():
        values = np.ascontiguousarray(weights[places])
        module = name.removesuffix(".weight")
        if name.endswith("ssm_a"):
            result.tensors[name] = -np.exp(values)
        elif values.ndim == 1 or module.endswith(NEVER_QUANTIZED):
            centred = architecture.startswith("qwen35") and re.search(r"(?<!ssm)_norm", name)
            result.tensors[name] = values + 1 if centred else values
        else:
            kind = next(kind for end, kind in types.items() if module.endswith(end))
            result.tensors[name] = quantize(values, kind)
            rounded = result.tensors[name].values()
            if kind == Type.NVFP4:
                # Each expert's differs, so that a misplaced one shows.
                uneven = np.linspace(0.6, 1.4, len(values)) if values.ndim == 3 else np.ones(1)
                scales = (uneven * values.std() / rounded.std()).astype(np.float32)
                result.tensors |= {f"{module}.scale": scales, f"{module}.input_scale": scales}
                rounded = rounded * scales.reshape(-1, *[1] * (values.ndim - 1))
            weights[places] = rounded
    vector_to_parameters(torch.from_numpy(weights), model.parameters())
    if getattr(config, "rope_parameters", {}).get("rope_type") == "llama3":
        exponents = np.arange(0, config.head_dim, 2) / config.head_dim
        plain = config.rope_parameters["rope_theta"] ** -exponents
        scaled = model.model.rotary_emb.inv_freq.numpy()
        result.tensors["rope_freqs.weight"] = (plain / scaled).astype(np.float32)
    return result
