"""Writes a Qwen2 model of a given shape for llama.cpp, with random weights."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

Q4_0 = gguf.GGMLQuantizationType.Q4_0
BLOCK_WEIGHTS, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[Q4_0]
CODE_DEVIATION = 4.6  # of 16 equally likely codes


def random_blocks(random: np.random.Generator, outputs: int, inputs: int) -> Any:
    """Q4_0 weights whose products are about as large as their inputs."""
    shape = (outputs, inputs // BLOCK_WEIGHTS, BLOCK_BYTES // 2)
    blocks = random.integers(1 << 16, size=shape, dtype=np.uint16)
    # A block starts with its scale, whose random sign cancels the codes' mean.
    scale = np.float16(1 / (CODE_DEVIATION * inputs**0.5)).view(np.uint16)
    blocks[..., 0] = blocks[..., 0] & 0x8000 | scale
    return blocks.view(np.uint8).reshape(outputs, -1)


def random_halves(random: np.random.Generator, rows: int, columns: int) -> Any:
    """Of either sign, from 1/64 to 1/32."""
    bits = random.integers(1 << 16, size=(rows, columns), dtype=np.uint16)
    bits &= 0x83FF
    bits |= 0x2400
    return bits.view(np.float16)


def write_gguf(config: dict[str, Any], path: Path) -> None:
    """`config` is a config.json. The head is float16, and tied where that says so."""
    hidden, ffn = config["hidden_size"], config["intermediate_size"]
    kv = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(ffn)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    random = np.random.default_rng(1)
    table = random_halves(random, config["vocab_size"], hidden)
    ones = np.ones(hidden, np.float32)
    writer.add_tensor("token_embd.weight", table)
    writer.add_tensor("output_norm.weight", ones)
    if not config["tie_word_embeddings"]:
        writer.add_tensor("output.weight", table)
    # Every layer gets its own copy of these in the file, and so in memory.
    matrices = {
        "attn_q": random_blocks(random, hidden, hidden),
        "attn_k": random_blocks(random, kv, hidden),
        "attn_v": random_blocks(random, kv, hidden),
        "attn_output": random_blocks(random, hidden, hidden),
        "ffn_gate": random_blocks(random, ffn, hidden),
        "ffn_up": random_blocks(random, ffn, hidden),
        "ffn_down": random_blocks(random, hidden, ffn),
    }
    for layer in range(config["num_hidden_layers"]):
        for name, blocks in matrices.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", blocks, raw_dtype=Q4_0)
        for name in ("attn_q", "attn_k", "attn_v"):
            writer.add_tensor(f"blk.{layer}.{name}.bias", np.zeros(len(matrices[name]), np.float32))
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", ones)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
