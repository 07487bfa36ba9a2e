"""Writes GGUF files with the `gguf` package."""

from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# The package cannot quantize to these types, so their blocks are random. This gives the offset of
# each float16 in a block, and a value for it that centres the weights on zero.
RANDOM_TYPES = {
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q6_K: {208: 1},
    Type.IQ2_XS: {0: 1},
    Type.IQ3_S: {0: 1},
    Type.IQ4_XS: {0: 1},
    Type.NVFP4: {},
}
CHAT_TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|end|>{% endfor %}"


@dataclass
class Blocks:
    """A tensor's bytes, with those of each row along the last axis."""

    type: Type
    data: np.ndarray

    def values(self):
        return gguf.dequantize(self.data, self.type)


def quantize(values, kind):
    """For RANDOM_TYPES, the result is only about as large as `values`, and in NVFP4 larger."""
    if kind not in RANDOM_TYPES:
        return Blocks(kind, gguf.quantize(values, kind))
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(values.view(np.uint32).flat[0])
    blocks = random.integers(256, size=(values.size // block_values, block_bytes), dtype=np.uint8)
    result = Blocks(kind, blocks.reshape(*values.shape[:-1], -1))
    if kind == Type.NVFP4:
        blocks[:, :4] = blocks[:, :4] % 24 + 96

    def set_halves(unit):
        for offset, factor in RANDOM_TYPES[kind].items():
            blocks[:, offset : offset + 2] = np.float16([unit * factor]).view(np.uint8)

    set_halves(1)
    set_halves(values.std() / result.values().std())
    return result


def byte_vocabulary(size):
    """The keys of a tokenizer with the 256 bytes, the merge "ab", padding, and <|end|> last."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in (*visible, *range(256, 512 - len(visible)))] + ["ab"]
    padding = [f"[PAD{index}]" for index in range(len(tokens), size - 1)]
    types = [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.UNUSED] * len(padding)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": [*tokens, *padding, "<|end|>"],
        "tokenizer.ggml.token_type": [int(kind) for kind in (*types, gguf.TokenType.CONTROL)],
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.eos_token_id": size - 1,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


@dataclass
class GgufModel:
    architecture: str
    keys: dict = field(default_factory=dict)  # without the architecture's name
    tensors: dict = field(default_factory=dict)  # arrays or Blocks
    other_keys: dict = field(default_factory=dict)  # under their full names

    def write(self, path, **options):
        """Leaves out whatever is None. `options` are GGUFWriter's. Returns the parts' paths."""
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        keys = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        for key, value in (keys | self.other_keys).items():
            kind = None if value is None else gguf.GGUFValueType.get_type(value)
            if kind == gguf.GGUFValueType.INT32 and value >= 0:
                kind = gguf.GGUFValueType.UINT32 if value < 2**32 else gguf.GGUFValueType.UINT64
            if kind is not None:
                writer.add_key_value(key, value, kind)
        for name, tensor in self.tensors.items():
            if isinstance(tensor, Blocks):
                writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
            elif tensor is not None:
                writer.add_tensor(name, np.ascontiguousarray(tensor))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(path)


def tiny_llama(experts=0, seed=0):
    """A random model of one layer in Q8_0, for tests in which its answers do not matter."""
    hidden, width, vocabulary = 64, 128, 288
    random = np.random.default_rng(seed)

    def matrix(*shape):
        return quantize(random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32), Type.Q8_0)

    keys = {
        "block_count": 1,
        "context_length": 256,
        "embedding_length": hidden,
        "feed_forward_length": width,
        "attention.head_count": 2,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    tensors = {"token_embd": matrix(vocabulary, hidden)}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = np.ones(hidden, np.float32)
    for name in ("q", "k", "v", "output"):
        tensors[f"blk.0.attn_{name}"] = matrix(hidden, hidden)
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    for name, shape in (
        ("gate", (width, hidden)),
        ("up", (width, hidden)),
        ("down", (hidden, width)),
    ):
        tensors[f"blk.0.ffn_{name}{suffix}"] = matrix(*stack, *shape)
    if experts:
        keys |= {"expert_count": experts, "expert_used_count": 2}
        tensors["blk.0.ffn_gate_inp"] = matrix(experts, hidden).values()
    weights = {f"{name}.weight": tensor for name, tensor in tensors.items()}
    return GgufModel("llama", keys, weights, byte_vocabulary(vocabulary))
