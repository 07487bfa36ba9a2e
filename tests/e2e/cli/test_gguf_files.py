"""How commands find a GGUF model, and what they say about a file that they cannot load."""

import json
import shutil
import struct

import gguf
import numpy as np
import pytest

from tests.e2e.cli.commands import ON_CPU, refusal, run
from tests.support.gguf_files import Blocks, GgufModel, Type, quantize, tiny_llama
from tests.support.server import Server, spillway

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
ONES = np.ones(64, np.float32)


def refusal_of(path):
    return refusal("inspect", "--model", path, *ON_CPU)


def name_of(path):
    return json.loads(spillway("inspect", "--model", path, "--json", *ON_CPU))["name"]


def companion(architecture, kind):
    return GgufModel(architecture, {}, {"a.weight": ONES}, {"general.type": kind})


def test_the_file_alone_supplies_the_text_and_the_name(tmp_path):
    (path,) = tiny_llama().write(tmp_path / "Tiny-Q8_0.gguf")
    (tmp_path / "tokenizer.json").write_text("another model's")
    with Server(path, "--threads", 1) as server:
        assert server.call("/v1/models")["data"][0]["id"] == "Tiny-Q8_0"
        assert server.call("/tokenize", {"prompt": "ab!"})["tokens"] == [256, 0]
        chat = server.call("/tokenize", {"messages": [{"role": "user", "content": "ab"}]})
        assert chat["tokens"][-2:] == [256, 287]
        stopped = server.complete(prompt="a", logit_bias={"287": 100})
        assert stopped["finish_reason"] == "stop"


def test_linear_scaling_does_not_extend_the_stated_context(tmp_path):
    model = tiny_llama()
    model.keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": 3.0}
    with Server(*model.write(tmp_path / "model.gguf"), "--threads", 1) as server:
        assert server.call("/v1/models")["data"][0]["max_model_len"] == 256


def test_other_commands(tmp_path):
    (path,) = tiny_llama().write(tmp_path / "model.gguf")
    (tmp_path / "text.txt").write_text("some words " * 10)
    assert "GGUF Q8_0" in spillway("inspect", "--model", path, *ON_CPU)
    assert "erplexity" in spillway("perplexity", "--model", path, "--text", tmp_path / "text.txt")
    code, _, log = run("chat", "--model", path, "--max-tokens", 2, *ON_CPU, feed="hello\n")
    assert code == 0, log
    message = refusal("quantize", "--model", path, "--out", tmp_path / "out", *ON_CPU)
    assert "give its safetensors original" in message


def test_a_dense_file_is_quantized_at_load(tmp_path):
    model = tiny_llama()
    for name, tensor in model.tensors.items():
        model.tensors[name] = tensor.values() if isinstance(tensor, Blocks) else tensor
    model.write(tmp_path / "model.gguf")
    with Server(tmp_path, "--threads", 1, "--quantize", "hqq:8", "--head-bits", 8) as server:
        assert "quantized from dense float32, 8-bit head" in server.log()
        assert len(server.generate_ids(prompt="ab", max_tokens=2, ignore_eos=True)) == 2


def test_parts(tmp_path):
    parts = tiny_llama().write(tmp_path / "Tiny.gguf", split_max_tensors=4)
    assert [name_of(part) for part in parts] == ["Tiny"] * 3
    whole = parts[1].read_bytes()
    shutil.copy(parts[2], parts[1])
    assert f"{parts[1].name} says that it is part 3 of 3" in refusal_of(tmp_path)
    parts[1].write_bytes(whole[:-100])
    assert f"{parts[1].name} is cut short" in refusal_of(parts[0])
    parts[1].write_bytes(whole.replace(b"blk.0.attn_q.weight", b"blk.0.ffn_up.weight"))
    assert "repeats blk.0.ffn_up.weight from another part" in refusal_of(parts[0])
    parts[1].unlink()
    assert f"lacks 1 of its 3 parts ({parts[1].name})" in refusal_of(parts[2])
    assert "part 1 of 3; download the model again, and keep" in refusal_of(
        parts[0].rename(tmp_path / "renamed.gguf")
    )


def test_a_folder_must_hold_one_model(tmp_path):
    companion("clip", "mmproj").write(tmp_path / "mmproj-F16.gguf")
    assert "is a vision or audio projector" in refusal_of(tmp_path)
    companion("clip", "mmproj").write(tmp_path / "eyes.gguf")
    (adapter,) = companion("llama", "adapter").write(tmp_path / "style.gguf")
    (matrix,) = companion("llama", "imatrix").write(tmp_path / "weights.gguf")
    (tmp_path / "calibration.bin").write_text("not torch's")
    (tmp_path / "not-pulled.gguf").write_text(LFS_POINTER)
    tiny_llama().write(tmp_path / "a-Q8_0.gguf")
    assert name_of(tmp_path) == tmp_path.name
    assert "is a LoRA adapter" in refusal_of(adapter)
    assert "is an importance matrix" in refusal_of(matrix)
    assert "git lfs pull" in refusal_of(tmp_path / "not-pulled.gguf")
    tiny_llama().write(tmp_path / "b.gguf", split_max_tensors=6)
    assert "2 GGUF models (a-Q8_0.gguf, b-00001-of-00002.gguf)" in refusal_of(tmp_path)


def test_safetensors_come_first(tiny_copy):
    (path,) = tiny_llama().write(tiny_copy / "model.gguf")
    assert "GGUF" not in spillway("inspect", "--model", tiny_copy, *ON_CPU)
    assert "GGUF" in spillway("inspect", "--model", path.rename(tiny_copy / "sha256-0"), *ON_CPU)


def test_quantize_keeps_a_gguf_file_in_its_target(tiny_model, tmp_path):
    (path,) = tiny_llama().write(tmp_path / "model.gguf")
    shutil.copy(tiny_model / "config.json", tmp_path)
    (tmp_path / "calibration.bin").write_text("with this, the folder may be overwritten")
    spillway("quantize", "--model", tiny_model, "--method", "rtn", "--out", tmp_path, "--overwrite")
    assert path.exists() and list(tmp_path.glob("*.safetensors"))


def test_the_expert_file_follows_the_gguf_file(tmp_path):
    def answer(*flags):
        with Server(tmp_path / "model.gguf", "--threads", 1, *flags) as server:
            choice = server.complete(prompt="some words", max_tokens=1, echo=True, logprobs=0)
            return choice["logprobs"]["token_logprobs"][1:]

    on_disk = ("--expert-folder", tmp_path / "experts", "--expert-cache", "256KiB")
    on_disk += ("--host-memory", 0)
    tiny_llama(experts=16).write(tmp_path / "model.gguf")
    first = answer(*on_disk)
    assert list((tmp_path / "experts").iterdir())
    tiny_llama(experts=16, seed=1).write(tmp_path / "model.gguf")
    assert answer(*on_disk) == pytest.approx(answer(), abs=0.05) != first


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"block_count": 2}, "lacks the tensor blk.1.attn_norm.weight"),
        ({"block_count": 2**31 - 1}, "llama.block_count gives 2147483647 layers"),
        ({"embedding_length": 2**40}, "llama.embedding_length is 1099511627776"),
        ({"embedding_length": 2**30}, "llama.embedding_length is 1073741824; it must be"),
        ({"feed_forward_length": 96}, "blk.0.ffn_gate.weight as [128, 64], but its keys call for"),
        ({"feed_forward_length": [128, 96]}, "feed_forward_length differs between layers"),
        ({"vocab_size": 300}, "token_embd.weight as [288, 64]"),
        ({"attention.head_count": None}, "llama.attention.head_count is missing"),
        ({"attention.head_count": "2"}, "llama.attention.head_count is not a number"),
        ({"attention.head_count_kv": 3}, "llama.attention.head_count_kv is 3; it must divide"),
        ({"attention.layer_norm_rms_epsilon": float("nan")}, "epsilon is not a number"),
        ({"attention.causal": False}, "llama.attention.causal is 0, which is not supported"),
        ({"attention.value_length": 16}, "llama.attention.value_length is 16"),
        ({"attention.scale": 0.5}, "llama.attention.scale may change what the model computes"),
        ({"final_logit_softcapping": 30.0}, "llama.final_logit_softcapping is 30"),
        ({"rope.dimension_count": 16}, "llama.rope.dimension_count is 16"),
        ({"rope.scaling.type": "longrope"}, 'llama.rope.scaling.type is "longrope"'),
        ({"expert_count": 2, "expert_used_count": 3}, "llama.expert_used_count is 3"),
        ({"expert_count": 2, "expert_used_count": 1, "expert_gating_func": 2}, "gating_func is 2"),
        ({"block_count": 4000, "expert_count": 2000, "expert_used_count": 1}, "more experts than"),
    ],
)
def test_bad_keys_are_named(keys, cause, tmp_path):
    model = tiny_llama()
    model.keys |= keys
    assert cause in refusal_of(*model.write(tmp_path / "model.gguf"))


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("blk.0.attn_v.weight", None, "lacks the tensor"),
        ("blk.0.attn_q_norm.weight", ONES[:32], "not supported in a Llama model"),
        ("blk.0.attn_v.scale", ONES[:1], "not supported in a Llama model"),
        ("blk.1.attn_norm.weight", ONES, "not supported in a Llama model"),
        ("blk.0.attn_v.weight", np.ones((64, 64), np.int8), "as I8"),
        ("output_norm.weight", quantize(ONES, Type.Q8_0), "as Q8_0"),
        ("rope_freqs.weight", 0 * ONES[:16], "the divisor 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tensors_are_named(name, tensor, cause, tmp_path):
    model = tiny_llama()
    model.tensors[name] = tensor
    message = refusal_of(*model.write(tmp_path / "model.gguf"))
    assert name in message and cause in message


def test_other_models_are_refused_by_name(tmp_path):
    path = tmp_path / "model.gguf"
    GgufModel("rwkv\n7").write(path)
    assert 'general.architecture "rwkv?7" is not supported' in refusal_of(path)
    tiny_llama().write(path, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in refusal_of(path)
    for key, value, cause in [
        ("prism.hadamard.version", 1, "prism.hadamard.version may change"),
        ("tokenizer.ggml.tokens", ["a"] * 289, "has 289 tokens, but embeds only 288"),
    ]:
        model = tiny_llama()
        model.other_keys[key] = value
        assert cause in refusal_of(*model.write(path))


def test_damaged_headers(tmp_path):
    (path,) = tiny_llama().write(tmp_path / "model.gguf")
    whole = path.read_bytes()
    # The rank, two sizes, the type and the offset follow a tensor's name.
    tensor = whole.index(b"blk.0.attn_q.weight") + len("blk.0.attn_q.weight")
    tokens = whole.index(b"tokenizer.ggml.tokens") + len("tokenizer.ggml.tokens")
    for place, layout, value, cause in [
        (0, "4s", b"tjgg", "GGML format that came before GGUF"),
        (0, "4s", b"<htm", "is not a GGUF file"),
        (4, "<I", 1, "has GGUF version 1"),
        (8, "<Q", 2**60, "tensors, which no model has"),
        (16, "<Q", 2**60, "keys, which no model has"),
        (24, "<Q", 2**62, "claims a header of more than"),
        (tokens, "<I", 99, "tokenizer.ggml.tokens the unknown type 99"),
        (tokens + 8, "<Q", 2**40, "claims a list for tokenizer.ggml.tokens"),
        (tensor, "<I", 9, "9 dimensions"),
        (tensor + 4, "<Q", 48, "not whole blocks of Q8_0"),
        (tensor + 12, "<Q", 2**63, "claims a size for blk.0.attn_q.weight"),
        (tensor + 20, "<I", 139, "blk.0.attn_q.weight in the unknown ggml type 139"),
        (tensor + 24, "<Q", 0, "overlap"),
        (tensor + 24, "<Q", 2**40 + 1, "does not align"),
        (tensor + 24, "<Q", 2**40, "is cut short"),
        (tensor + 24, "<Q", 2**64 - 32, "claims an offset"),
        (tensor - 8, "1s", b"k", "has the tensor blk.0.attn_k.weight twice"),
    ]:
        damaged = bytearray(whole)
        struct.pack_into(layout, damaged, place, value)
        path.write_bytes(damaged)
        assert cause in refusal_of(path)
    for size in (0, 3, 30, tokens + 50, tensor + 5, len(whole) - 40):
        path.write_bytes(whole[:size])
        assert f"is cut short at {size} bytes; download it again" in refusal_of(path)
