"""The block formats of `bench --write-model`, decoded by other code than Spillway's."""

import json

import gguf
import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file

from scripts.benchmark.model_files import read_model_files
from tests.support.server import spillway

# What `llama-quantize --dry-run` chooses, apart from the mix's main type.
OTHER_TYPES = {
    ("tiny", "q4_k_m"): {"Q6_K": {"output", "blk.1.attn_v", "blk.1.ffn_down"}},
    ("tiny", "iq2_m"): {
        "Q5_K": {"output"},
        "IQ3_S": {"token_embd"} | {f"blk.{i}.attn_{m}" for i in (0, 1) for m in ("v", "output")},
    },
    ("tiny-moe", "q4_k_m"): {"Q6_K": {"output", "blk.2.attn_v", "blk.2.ffn_down_exps"}},
    ("tiny-hybrid-moe", "iq2_m"): {
        "Q5_K": {"output"},
        "Q4_K": {"blk.0.attn_qkv", "blk.1.attn_qkv", "blk.2.attn_v", "blk.3.attn_qkv"},
        "IQ3_S": {"token_embd", "blk.2.attn_output"},
    },
}


class Written:
    def __init__(self, folder, shape, mix):
        self.folder, self.shape, self.mix = folder, shape, mix
        skew = ("--skew", 2) if "moe" in shape else ()
        for name in (mix, "float16"):
            spillway(
                "bench", "--write-model", shape, "--format", name, *skew, "--out", folder / name
            )
        self.reader = gguf.GGUFReader(folder / mix / f"{shape}-{mix.upper()}.gguf")
        self.weights = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in self.reader.tensors}

    def dense_twin(self):
        """The float16 model's tensors under their GGUF names, and only the first expert's."""
        architecture = self.reader.fields["general.architecture"].contents()
        (kind,) = (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
        names = gguf.get_tensor_name_map(kind, 4)
        for path in (self.folder / "float16").glob("*.safetensors"):
            for name, values in load_file(path).items():
                name = name.replace("language_model.", "").replace("experts.0.", "experts.")
                name = name.replace("dt_bias", "dt_proj.bias")
                if found := names.get_name(name, (".weight", ".bias")):
                    yield found, values.astype(np.float32)


@pytest.fixture(scope="module", params=OTHER_TYPES, ids="-".join)
def written(request, tmp_path_factory):
    return Written(tmp_path_factory.mktemp("random"), *request.param)


def test_the_types_are_llama_quantize_s(written):
    types = {}
    for tensor in written.reader.tensors:
        types.setdefault(tensor.tensor_type.name, set()).add(tensor.name.removesuffix(".weight"))
    del types["F32"], types["Q4_K" if written.mix == "q4_k_m" else "IQ2_S"]
    assert types == OTHER_TYPES[written.shape, written.mix]


def test_the_weights_are_as_large_as_the_float16_model_s(written):
    twin = dict(written.dense_twin())
    assert twin.keys() == written.weights.keys()
    for tensor in written.reader.tensors:
        found, wanted = written.weights[tensor.name], twin[tensor.name]
        if tensor.tensor_type.name == "F32":
            if tensor.name.endswith("ssm_a"):
                wanted = -np.exp(wanted)
            elif "hybrid" in written.shape and "norm" in tensor.name and "ssm" not in tensor.name:
                wanted = wanted + 1
            np.testing.assert_allclose(found, wanted.squeeze(), rtol=1e-6, err_msg=tensor.name)
        else:
            # Three deviations of the mean of a few blocks' scales come on top.
            slack = 0.02 + 0.5 / (found.size / 256) ** 0.5
            assert found.std() == pytest.approx(wanted.std(), rel=slack), tensor.name
            assert abs(found.mean()) < 5 * found.std() / min(found.size, 1 << 16) ** 0.5


def test_routing_has_its_constant_channel(written):
    if "moe" not in written.shape:
        assert written.weights["token_embd.weight"][:, 0].std() > 0.8
        return
    np.testing.assert_allclose(written.weights["token_embd.weight"][:, 0], 1, rtol=2e-3)
    for name, weights in written.weights.items():
        if any(writer in name for writer in ("attn_output", "ssm_out", "ffn_down")):
            assert not weights[..., 0, :].any() and weights[..., 1, :].any(), name
    queries, keys = (written.weights[f"blk.2.attn_{it}.weight"] for it in "qk")
    assert (queries.reshape(2, -1, 64, 256) == keys.reshape(2, 1, 64, 256)).all()


def test_the_benchmark_counts_the_bytes_that_a_token_reads(written):
    files = read_model_files(written.folder / written.mix)
    read = [t.n_bytes for t in written.reader.tensors if t.name != "token_embd.weight"]
    assert files.token_bytes == sum(size + -size % 32 for size in read)
    assert files.experts == (16 if "moe" in written.shape else 0)
    dense = read_model_files(written.folder / "float16")
    values = sum(t.n_elements for t in written.reader.tensors if t.name != "token_embd.weight")
    assert (dense.token_bytes, dense.experts) == (2 * values, files.experts)


def decode_floats(tensors, module):
    """An NVFP4 or FP8 matrix."""

    def values(suffix):
        tensor = tensors[f"{module}.{suffix}"]
        if tensor["dtype"] == "F32":
            return np.frombuffer(tensor["data"], np.float32).reshape(tensor["shape"])
        codes = np.frombuffer(tensor["data"], np.uint8).reshape(tensor["shape"])
        if tensor["dtype"] == "U8":
            codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
            return np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
        # E4M3 is float16's upper bits, but for the exponent's width and bias.
        wide = codes.astype(np.uint16)
        return ((wide & 128) << 8 | (wide & 127) << 7).view(np.float16).astype(float) * 256

    if f"{module}.weight_scale_inv" in tensors:
        return values("weight") * np.kron(values("weight_scale_inv"), np.ones((128, 128)))
    return values("weight") * values("weight_scale").repeat(16, 1) * values("weight_scale_2")


@pytest.mark.parametrize("name", ["nvfp4", "fp8"])
def test_small_floats_have_the_usual_size_and_routing(tmp_path, name):
    spillway("bench", "--write-model", "tiny-moe", "--format", name, "--out", tmp_path)
    tensors = dict(deserialize(max(tmp_path.glob("*.safetensors")).read_bytes()))

    def matrix(module):
        return decode_floats(tensors, f"model.layers.2.{module}")

    up = np.stack([matrix(f"mlp.experts.{expert}.up_proj") for expert in range(16)])
    assert up.var() * 256 == pytest.approx(1.02, rel=0.1) and abs(up.mean()) < up.std() / 200
    queries, keys, output = (matrix(f"self_attn.{it}_proj") for it in "qko")
    assert (queries.reshape(2, 2, 64, 256) == keys.reshape(2, 1, 64, 256)).all()
    assert not output[0].any() and output[1].any()


@pytest.mark.parametrize("name", ["q4_k_m", "iq2_m", "nvfp4", "fp8"])
def test_the_logits_are_nearly_flat(tmp_path, name):
    model, text = tmp_path / "model", tmp_path / "text.txt"
    spillway("bench", "--write-model", "tiny-hybrid-moe", "--format", name, "--out", model)
    text.write_text("Pack my box with five dozen liquor jugs, and 1,234 of them!")
    found = json.loads(spillway("perplexity", "--model", model, "--text", text, "--json"))
    # There are 1,024 tokens, whose logits have a deviation of 0.5.
    assert 800 < found["perplexity"] < 1600
