"""Quantizes Qwen3.5 models, serves the results, and compares them with the sources."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.parity.models.expert_cases import fused_tensors
from tests.parity.models.hybrid_cases import (
    DELTA,
    FULL,
    HYBRID,
    HYBRID_MOE,
    OTHER_PARTS,
    random_hybrid,
    save_nested,
    variant,
)
from tests.parity.models.model_serving import (
    assert_matches,
)
from tests.parity.quantize.quantizing import (
    METHODS,
    divergence,
    quantize,
    tensors_in,
    with_outlier_channels,
)
from tests.support import bounds
from tests.support.server import Server

EIGHT_BITS = ("--bits", 8, "--group-size", 32)
# Even 8 bits change some choices unless a router takes all, and add up over more random layers.
ALL_EXPERTS_CHOSEN = variant(
    HYBRID_MOE, layer_types=[DELTA, FULL], num_experts=4, num_experts_per_tok=4
)
FIRST_LAYER = "model.language_model.layers.0."


@torch.no_grad()
def with_gated_norm_outliers(model):
    for name, values in with_outlier_channels(model).named_parameters():
        if name.endswith("linear_attn.norm.weight"):
            values *= 0.4
            values[5::16] *= 8
    return model


def saved_in_bfloat16(case, folder):
    model = random_hybrid(replace(case, dtype=torch.bfloat16), with_gated_norm_outliers)
    save_nested(model, fused_tensors(model), folder)
    tensors = {name: values.bfloat16() for name, values in tensors_in(folder).items()}
    save_file(tensors, folder / "model.safetensors")
    return model


@pytest.mark.parametrize("method", METHODS)
def test_eight_bits_keep_the_answers(method, folder):
    model = saved_in_bfloat16(ALL_EXPERTS_CHOSEN, folder)
    flags = ["--act-order"] if method == "gptq" else []
    result, _ = quantize(folder, method, *EIGHT_BITS, *flags, windows=2)
    with Server(result) as server:
        assert_matches(server, model, bounds.QUANTIZED, max_tokens=50)
        assert "ignoring" not in server.log()
    written = tensors_in(result)
    dense = {
        name.split(".")[-2] for name in written if re.search(r"language.*proj.*\.weight", name)
    }
    assert dense == {"in_proj_a", "in_proj_b"}
    assert all(np.array_equal(written[name].float(), kept) for name, kept in OTHER_PARTS.items())


@pytest.mark.parametrize("case", [HYBRID, HYBRID_MOE], ids=["dense", "experts"])
def test_calibration_beats_rounding(case, folder):
    saved_in_bfloat16(case, folder)
    divergences = {}
    for method in ("rtn", "gptq", "awq"):
        flags = [] if method == "awq" else ["--asymmetric"]
        result, _ = quantize(folder, method, "--group-size", 64, *flags, windows=4)
        divergences[method] = divergence(result, folder)
    print(divergences)
    assert max(divergences["gptq"], divergences["awq"]) < 0.8 * divergences["rtn"]


def test_awq_folds_into_norms_and_names_what_stays_dense(folder):
    saved_in_bfloat16(HYBRID, folder)
    result, _ = quantize(folder, "awq", "--group-size", 64, windows=2)
    source, written = tensors_in(folder), tensors_in(result)

    def both(module):
        return (tensors[f"{FIRST_LAYER}{module}.weight"].double() for tensors in (source, written))

    norm, new_norm = both("input_layernorm")
    assert ((1 + norm) / (1 + new_norm)).max() > 1.5
    for name in ("in_proj_a", "in_proj_b"):
        matrix, new_matrix = both(f"linear_attn.{name}")
        # Only the matrix's own rounding to bfloat16 is left.
        assert torch.allclose(new_matrix * (1 + new_norm), matrix * (1 + norm), 2**-8, atol=0)
    gated, new_gated = both("linear_attn.norm")
    assert (gated / new_gated)[5::16].min() > (gated / new_gated).median()

    config = json.loads((result / "config.json").read_text())
    assert "quantization_config" not in config["text_config"]
    skipped = config["quantization_config"]["modules_to_not_convert"]
    for name, values in written.items():
        if values.ndim == 2 and "embed_tokens" not in name:
            assert any(part in name for part in skipped) == name.endswith(".weight"), name
