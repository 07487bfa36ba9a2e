"""Tiny random models of each family and variant, built by transformers."""

from dataclasses import dataclass, field

import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 1024  # that of the tokenizer which `spillway bench` writes for its tiny model
POSITIONS = 256

LLAMA_LIKE = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": POSITIONS,
}
GPT2 = {"n_embd": 128, "n_head": 2, "n_layer": 3, "n_positions": POSITIONS}


@dataclass
class Case:
    family: str
    # Settings that change no tensor's shape. The test checks that leaving them out would show.
    behaviour: dict = field(default_factory=dict)
    shape: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    shard_size: str = "1GB"

    def config(self, with_behaviour=True):
        settings = (GPT2 if self.family in ("gpt2", "gptj") else LLAMA_LIKE) | self.shape
        settings |= self.behaviour if with_behaviour else {}
        ids = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": VOCABULARY - 1}
        return AutoConfig.for_model(self.family, **ids, **settings)


def rope(kind, theta=10000.0, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **settings}}


YARN = {"factor": 4.0, "original_max_position_embeddings": POSITIONS // 4}
LLAMA3 = YARN | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 21}
GRANITE_MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.11,
    "residual_multiplier": 0.44,
    "logits_scaling": 0.8,
    "rms_norm_eps": 0.03,  # large enough to show if it does not follow the residual's scale
}

CASES = {
    "llama": Case("llama", shape={"num_key_value_heads": 4}),
    "llama-float16-sharded": Case("llama", dtype=torch.float16, shard_size="200KB"),
    "llama-bfloat16-tied": Case("llama", shape={"tie_word_embeddings": True}, dtype=torch.bfloat16),
    "llama-biases": Case("llama", shape={"attention_bias": True, "mlp_bias": True}),
    "llama-one-kv-head": Case("llama", shape={"num_key_value_heads": 1, "head_dim": 64}),
    "llama-odd-widths": Case(
        "llama",
        shape={
            "hidden_size": 120,
            "intermediate_size": 203,
            "num_attention_heads": 6,
            "head_dim": 20,
        },
    ),
    "llama-epsilon-relu": Case("llama", {"rms_norm_eps": 0.5, "hidden_act": "relu"}),
    "rope-theta": Case("llama", rope("default", theta=500000.0)),
    "rope-linear": Case("llama", rope("linear", factor=4.0)),
    # Within max_position_embeddings this scaling changes nothing.
    "rope-dynamic": Case("llama", shape=rope("dynamic", factor=4.0)),
    "rope-llama3": Case("llama", rope("llama3", **LLAMA3)),
    "rope-yarn": Case("qwen2", rope("yarn", **YARN)),
    "rope-yarn-tuned": Case(
        "qwen3",
        rope("yarn", **YARN, beta_fast=4.0, beta_slow=0.5, attention_factor=0.8, truncate=False),
    ),
    "rope-yarn-mscale": Case("llama", rope("yarn", **YARN, mscale=2.0, mscale_all_dim=0.5)),
    "mistral-wide-heads": Case("mistral", shape={"head_dim": 96, "sliding_window": None}),
    "mistral-window": Case("mistral", {"sliding_window": 21}),
    "ministral": Case(
        "ministral", {"sliding_window": 21, "layer_types": ["full_attention", "sliding_attention"]}
    ),
    "llama-gelu-accurate": Case("llama", shape={"hidden_act": "gelu_accurate"}),
    "qwen2": Case("qwen2", dtype=torch.bfloat16),
    "qwen2-late-window": Case("qwen2", QWEN_WINDOW | {"max_window_layers": 1}),
    "qwen3-tied": Case("qwen3", shape={"head_dim": 128, "tie_word_embeddings": True}),
    "qwen3-layer-types": Case(
        "qwen3",
        QWEN_WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
        shape={"attention_bias": True},
    ),
    "granite": Case("granite", GRANITE_MULTIPLIERS, shape={"mlp_bias": True}),
    "gptj": Case("gptj", {"rotary_dim": 16}),
    "gptj-tied-wide-head": Case(
        "gptj", shape={"n_embd": 256, "n_head": 1, "tie_word_embeddings": True}
    ),
    "gpt2": Case("gpt2"),
    "gpt2-untied-float16": Case(
        "gpt2",
        shape={"tie_word_embeddings": False, "n_inner": 200, "activation_function": "gelu"},
        dtype=torch.float16,
    ),
    "gpt2-scaled-by-depth": Case(
        "gpt2",
        {"scale_attn_by_inverse_layer_idx": True},
        shape={"scale_attn_weights": False, "n_head": 16},
    ),
    "gpt2-unscaled": Case("gpt2", {"scale_attn_weights": False}, shape={"n_head": 16}),
}


def empty_model(config):
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


@torch.no_grad()
def random_model(case):
    """A float32 model with values that the case's type holds exactly.

    transformers' own initial weights are so small that every layer is close to the identity. Here
    each matrix keeps its input's size, so a mistake in any one shows in the logits.
    """
    torch.manual_seed(0)
    model = empty_model(case.config())
    for name, values in model.named_parameters():
        if values.ndim == 1:
            values.normal_(1 if name.endswith("weight") else 0, 0.3)
        else:
            is_conv1d = case.family == "gpt2" and name.startswith("transformer.h.")
            values.normal_(0, values.shape[0 if is_conv1d else 1] ** -0.5)
        values.copy_(values.to(case.dtype))
    return model


@torch.no_grad()
def token_logprobs(model, tokens):
    """The log-probability of each token from the second on."""
    ids = torch.tensor(tokens)
    scores = model(ids[None], use_cache=False).logits[0, :-1].log_softmax(-1)
    return scores.gather(1, ids[1:, None])[:, 0].numpy()
