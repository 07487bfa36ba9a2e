"""The headers of small GGUF models of each kind. The target supplies their weights."""

import tempfile
from dataclasses import replace
from pathlib import Path

import gguf

from tests.parity.formats.gguf_conversion import convert
from tests.parity.models.hybrid_cases import DELTA, FULL
from tests.parity.models.model_cases import LLAMA3, YARN, Case, random_model, rope
from tests.support.gguf_files import Type, tiny_llama

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 64}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 32}
HYBRID = {
    "num_hidden_layers": 2,
    "layer_types": [DELTA, FULL],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 64,
}
FEW_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
# A family, its settings, its types besides Q4_0, and the tensors that are joined.
MODELS = [
    ("llama", rope("llama3", **LLAMA3) | {"attention_bias": True}, {"attn_k": Type.F16}, []),
    ("mixtral", FEW_EXPERTS | {"sliding_window": 8}, {}, ["attn_qkv"]),
    ("granitemoe", FEW_EXPERTS, {"attn_q": Type.MXFP4}, []),
    ("qwen2", rope("yarn", **YARN), {"ffn_up": Type.NVFP4}, ["attn_qkv"]),
    ("qwen2_moe", SHARED, {"_exps": Type.NVFP4}, []),
    ("qwen3_moe", EXPERTS | rope("linear", factor=2.0), {}, ["ffn_gate_up_exps"]),
    ("qwen3_5_text", HYBRID, {"ssm_out": Type.Q4_K}, ["attn_qkv_gate", "ssm_beta_alpha"]),
    ("qwen3_5_text", HYBRID | {"linear_value_head_dim": 128}, {"ssm_out": Type.IQ3_S}, []),
    ("qwen3_5_moe_text", HYBRID | SHARED, {"ssm_out": Type.Q5_1}, []),
    ("gpt2", {"n_embd": 32, "n_layer": 1}, {}, []),
]


def headers(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        paths = model.write(Path(folder, "model.gguf"), **options)
        return b"<FILE>".join(
            path.read_bytes()[: gguf.GGUFReader(path).data_offset] for path in paths
        )


def gguf_seeds():
    yield headers(tiny_llama())
    yield headers(replace(tiny_llama(), other_keys={}), split_max_tensors=6)
    pieces = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "▁a", "ab"],
        "tokenizer.ggml.token_type": [2, 3, 3, 6, 1, 1, 1, 1, 1],
        "tokenizer.ggml.scores": [-float(rank) for rank in range(9)],
        "general.sampling.temp": 0.5,
    }
    yield headers(replace(tiny_llama(), other_keys=pieces))
    for family, settings, types, joined in MODELS:
        model = random_model(Case(family, shape=({} if family == "gpt2" else SMALL) | settings))
        seed = headers(replace(convert(model, types | {"": Type.Q4_0}, joined), other_keys={}))
        # The target chooses the weights' sign by the parity of the length.
        yield from (seed, seed + b"\xbc")
