"""The GGUF files of `bench --write-model`, as the `gguf` package reads them."""

import gguf
import numpy as np
import pytest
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
