"""FP8, INT8, FP4, bitsandbytes and integers of 5 to 7 bits, against PyTorch's arithmetic."""

import json
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.parity.formats import format_packing
from tests.parity.formats import scaled_packing as packing
from tests.parity.formats.matrix_probe import decode, decode_module, write_checkpoint
from tests.parity.formats.model_packing import pack_rows
from tests.parity.formats.scaled_packing import E4M3, bnb4, bnb8, fp8, int8, mxfp4, nvfp4
from tests.parity.models.expert_cases import MIXTRAL, random_expert_model
from tests.parity.models.model_cases import CASES, random_model
from tests.parity.models.model_serving import assert_experts_serve_as, assert_serves_as
from tests.parity.text.text_probe import ProbeError

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
MODELOPT = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}
BNB = {"quant_method": "bitsandbytes"}
CHANNEL = (1, None)
TENSOR = (None, None)
# The relative errors of rounding a scale to float16, and a weight to bfloat16.
HALF = 2**-11 + 1e-6
BFLOAT = 2**-8 + 1e-6


def compressed(layout, **weights):
    groups = {"all": {"weights": weights}}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}


def uneven(*shape):
    """Sizes differ between rows and between runs of inputs, so that a misplaced scale shows."""
    torch.manual_seed(shape[-1])
    runs = (torch.rand(shape[-1]) + 0.1).repeat_interleave(16)[: shape[-1]]
    return torch.randn(shape) * (torch.rand(*shape[:-1], 1) + 0.5) * runs / 8


def edited(packer, **edits):
    """An edit maps a tensor, or None if there is none, to another or to None."""

    def pack(weight):
        tensors, values = packer(weight)
        tensors |= {name: edit(tensors.get(name)) for name, edit in edits.items()}
        return {name: held for name, held in tensors.items() if held is not None}, values

    return pack


def times(factor, packer):
    return lambda weight: packer(weight * factor)


def plain_cast(weight):
    return {"weight": weight.to(E4M3)}, weight.to(E4M3).float()


def with_dead_rows(weight):
    weight[::7] *= 1e-12
    tensors, values = scaled_fp8(weight, CHANNEL)
    values[::7] = 0
    return tensors, values


def as_signed_pairs(weight):
    tensors, values = mxfp4(weight)
    codes, scales = tensors["weight_packed"], tensors["weight_scale"]
    return {"weight": codes.view(torch.int8), "scale": scales.view(torch.float8_e8m0fnu)}, values


scaled_fp8 = partial(fp8, name="weight_scale")
ue8m0_fp8 = partial(fp8, store=packing.power_of_two)
compressed_nvfp4 = partial(nvfp4, producer="compressed-tensors")
FLOAT = compressed("float-quantized", type="float", strategy="channel")
INT = compressed("int-quantized", type="int")

# Each has a packer, its settings, the matrix's inputs, and the format that is expected.
IN_BLOCKS = {
    "fp8-partial-blocks": (fp8, FP8, 328, "FP8"),
    "fp8-bfloat16-scales": (partial(scaled_fp8, store=torch.Tensor.bfloat16), FP8, 256, "FP8"),
    "fp8-ue8m0": (ue8m0_fp8, FP8 | {"scale_fmt": "ue8m0"}, 256, "FP8"),
    "mxfp8": (
        edited(partial(ue8m0_fp8, block=(1, 32)), weight_scale_inv=lambda s: s.view(torch.uint8)),
        {"quant_method": "mxfp8", "weight_block_size": [1, 32]},
        96,
        "FP8",
    ),
    "fp8-oblong-blocks": (
        partial(scaled_fp8, block=(48, 192)),
        compressed("float-quantized", strategy="block", block_structure=[48, 192]),
        400,
        "compressed-tensors FP8",
    ),
    "fbgemm": (partial(scaled_fp8, block=CHANNEL), {"quant_method": "fbgemm_fp8"}, 200, "FP8"),
    "fp8-dead-rows": (with_dead_rows, FLOAT, 200, "compressed-tensors FP8"),
    "fp8-tensor": (
        edited(partial(scaled_fp8, block=TENSOR), weight_scale=torch.squeeze),
        {"quant_algo": "FP8"},
        200,
        "ModelOpt FP8",
    ),
    "fp8-flat-channels": (
        edited(partial(scaled_fp8, block=CHANNEL), weight_scale=torch.squeeze),
        MODELOPT,
        200,
        "ModelOpt FP8",
    ),
    "fp8-blocks-of-rank-4": (
        edited(scaled_fp8, weight_scale=lambda scales: scales[:, None, :, None]),
        MODELOPT,
        384,
        "ModelOpt FP8",
    ),
    "fp8-cast": (plain_cast, None, 72, "FP8"),
    "int8-channel": (int8, INT, 200, "compressed-tensors INT8"),
    "int8-tensor": (partial(int8, block=TENSOR), INT, 200, "compressed-tensors INT8"),
    "int8-group": (partial(int8, block=(1, 32)), None, 160, "INT8"),
    "nvfp4-modelopt": (nvfp4, MODELOPT, 176, "ModelOpt NVFP4"),
    "nvfp4-32": (partial(nvfp4, size=32), MODELOPT, 160, "ModelOpt NVFP4"),
    "nvfp4-compressed": (
        compressed_nvfp4,
        compressed("nvfp4-pack-quantized", type="float", strategy="tensor_group"),
        264,
        "compressed-tensors NVFP4",
    ),
    "mxfp4": (mxfp4, compressed("mxfp4-pack-quantized"), 160, "compressed-tensors MXFP4"),
    "mxfp4-in-signed-bytes": (as_signed_pairs, FP8, 160, "MXFP4"),
    "nf4": (bnb4, BNB, 192, "bitsandbytes NF4"),
    "nf4-nested-across-rows": (partial(bnb4, nested=True), BNB, 160, "bitsandbytes NF4"),
    "fp4-as-bfloat16": (
        partial(bnb4, kind="fp4", size=512, nested=True, storage=torch.bfloat16),
        None,
        384,
        "bitsandbytes FP4",
    ),
    "llm-int8": (bnb8, BNB, 200, "bitsandbytes INT8"),
}
FOR_SHAPE = ", widened to bfloat16 for its shape"
FOR_SCALES = ", widened to bfloat16 for its scales"
OTHERWISE = {
    "int8-zeros": (partial(int8, zeros=True), INT, 77, "compressed-tensors 8-bit per channel"),
    "int8-one-zero": (
        edited(partial(int8, block=TENSOR, zeros=True), weight_zero_point=torch.flatten),
        INT,
        64,
        "compressed-tensors 8-bit per channel",
    ),
    "int8-group-16": (partial(int8, block=(1, 16)), INT, 64, "compressed-tensors 8-bit group 16"),
    "fp8-odd-inputs": (fp8, FP8, 131, "FP8" + FOR_SHAPE),
    "fp8-narrow-groups": (partial(fp8, block=(1, 16)), FP8, 64, "FP8" + FOR_SHAPE),
    "nvfp4-odd-inputs": (nvfp4, None, 30, "NVFP4" + FOR_SHAPE),
    "nf4-odd-inputs": (partial(bnb4, nested=True), BNB, 75, "bitsandbytes NF4" + FOR_SHAPE),
    "fp8-huge": (times(1e7, fp8), FP8, 128, "FP8" + FOR_SCALES),
    "fp8-tiny": (times(1e-6, fp8), FP8, 128, "FP8" + FOR_SCALES),
    "int8-tiny": (times(1e-4, int8), None, 128, "INT8" + FOR_SCALES),
    "nvfp4-tiny": (times(1e-6, compressed_nvfp4), None, 128, "NVFP4" + FOR_SCALES),
}


@pytest.mark.parametrize("name", IN_BLOCKS | OTHERWISE)
def test_weights_equal_those_that_were_packed(name, tmp_path):
    packer, settings, inputs, expected = (IN_BLOCKS | OTHERWISE)[name]
    tensors, wanted = packer(uneven(141, inputs))
    found, weights = decode_module(tmp_path, tensors, wanted.shape, settings)
    assert found == expected + " in blocks" * (name in IN_BLOCKS)
    np.testing.assert_allclose(weights, wanted, rtol=BFLOAT if "widened" in found else HALF)


@pytest.mark.parametrize("name", ["fp8-partial-blocks", "int8-channel", "nvfp4-modelopt", "mxfp4"])
def test_stacked_experts_keep_their_own_scales(name, tmp_path):
    """The middle block of FP8 has rows of both gate and up."""
    packer, settings, inputs, expected = IN_BLOCKS[name]
    tensors, wanted = packing.stacked(packer, uneven(3, 2 * 160, inputs), "m")
    if name == "nvfp4-modelopt":
        tensors["m_weight_scale_2"] = tensors["m_weight_scale_2"][:, None] * torch.tensor([1, 3])
        wanted[:, 160:] *= 3
    write_checkpoint(tmp_path, tensors, settings)
    found, weights = decode("stack", tmp_path, (160, inputs), 3)
    assert found == expected + " in blocks"
    np.testing.assert_allclose(weights, wanted.flatten(0, 1), rtol=HALF)


def awq_of_any_width(weight, bits, size):
    group_of = format_packing.consecutive(weight, size)
    codes, zeros, scales, values = format_packing.rounded_in_groups(weight, bits, group_of)
    order = np.arange(len(weight)).reshape(-1, 4, 2).transpose(0, 2, 1).flatten()
    packed = {"qweight": pack_rows(codes[order].T, bits), "qzeros": pack_rows(zeros[order].T, bits)}
    return packed | {"scales": scales.T}, values


def symmetric_gptq(weight, bits, size):
    """AutoRound's default: zero points less one, scales of either sign, and no g_idx."""
    random, middle = np.random.default_rng(bits), 2 ** (bits - 1)
    codes = random.integers(2 * middle, size=weight.shape)
    scales = random.choice([-1, 1], (len(weight), weight.shape[1] // size)) * weight[:, ::size]
    scales = (scales + 0.01 * np.sign(scales)).astype(np.float16)
    tensors = {
        "qweight": pack_rows(codes, bits).T,
        "qzeros": pack_rows(np.full(scales.T.shape, middle - 1), bits),
    }
    return tensors | {"scales": scales.T}, (codes - middle) * scales.repeat(size, 1).astype(float)


INTEGER_PACKERS = {
    "auto_round": format_packing.gptq_v2,
    "auto_round:auto_gptq": symmetric_gptq,
    "auto_round:auto_awq": awq_of_any_width,
    "compressed-tensors": format_packing.compressed,
}


@pytest.mark.parametrize("layout", INTEGER_PACKERS)
def test_integers_of_any_width(layout, tmp_path):
    settings = {"quant_method": "auto-round", "packing_format": layout, "bits": 4, "group_size": 64}
    settings |= {"extra_config": {"m": {}}}
    for bits, size in [(2, 32), (3, 64), (5, 32), (6, 96), (7, 128), (6, 16), (8, 128)]:
        if layout.endswith("awq") and not 4 <= bits <= 7:
            continue
        packed, wanted = INTEGER_PACKERS[layout](uneven(64, 384).numpy(), bits, size)
        tensors = {name: torch.from_numpy(np.array(held)) for name, held in packed.items()}
        own = compressed("pack-quantized", num_bits=bits) if "weight_scale" in packed else settings
        found, weights = decode_module(tmp_path, tensors, wanted.shape, own)
        in_blocks = 5 <= bits <= 7 and size > 16
        assert found.endswith(f" {bits}-bit group {size}" + " in blocks" * in_blocks)
        # Blocks round a zero point times its scale to float16.
        largest = np.abs(wanted).reshape(64, -1, size).max(2).repeat(size, 1)
        assert (np.abs(weights - wanted) <= largest * (2 * HALF if in_blocks else 1e-6)).all()


def first_byte(value):
    def edit(tensor):
        tensor.view(torch.uint8).view(-1)[0] = value
        return tensor

    return edit


def absent(_):
    return None


STATE = "weight.quant_state.bitsandbytes__nf4"
REFUSED = {
    "a weight that is NaN": (edited(fp8, weight=first_byte(0xFF)), FP8),
    "a scale that is NaN or infinite": (edited(fp8, weight_scale_inv=lambda s: s / 0), FP8),
    "NaN or infinite; download": (edited(ue8m0_fp8, weight_scale_inv=first_byte(0xFF)), FP8),
    "NaN or infinite;": (
        edited(compressed_nvfp4, weight_global_scale=torch.zeros_like),
        {},
    ),
    "a scale that is NaN or negative": (edited(nvfp4, weight_scale=first_byte(0x7F)), None),
    "NaN or negative; download": (edited(mxfp4, weight_scale=first_byte(0xFF)), None),
    "beyond the range of float16": (times(1e7, partial(bnb4, size=32)), BNB),
    "missing (m.weight_scale)": (edited(fp8, weight_scale_inv=absent), FP8),
    "tensor missing (m.weight_scale)": (partial(fp8, name="scale_weight"), None),
    "missing (m.weight_scale_2)": (edited(nvfp4, weight_scale_2=absent), None),
    "missing (m.weight_zero_point)": (int8, compressed("int-quantized", symmetric=False)),
    "is [16, 3] instead of [3, 16]": (edited(fp8, weight_scale_inv=torch.t), FP8),
    "m.weight_scale_2 has no place": (edited(mxfp4, weight_scale_2=lambda _: torch.ones(1)), None),
    "U8 codes with F32 scales": (edited(nvfp4, weight_scale=torch.Tensor.float), None),
    "is not zero": (edited(fp8, weight_zero_point=lambda _: torch.ones(1)), FP8),
    "has act-order": (edited(nvfp4, weight_g_idx=lambda _: torch.arange(2048)), None),
    "pre_quant_scale": (edited(nvfp4, pre_quant_scale=lambda _: torch.ones(2048)), MODELOPT),
    '"nvfp4_awq"': (nvfp4, MODELOPT | {"quantized_layers": {"m": {"quant_algo": "NVFP4_AWQ"}}}),
    '"e5m2"': (fp8, FP8 | {"fmt": "e5m2"}),
    "F8_E5M2": (edited(fp8, weight=lambda codes: codes.view(torch.float8_e5m2)), FP8),
    "two positive sizes": (fp8, FP8 | {"weight_block_size": [128, 0]}),
    "transform_config": (fp8, FLOAT | {"transform_config": {"config_groups": {}}}),
    "not the table of": (edited(bnb4, **{"weight.quant_map": lambda table: table**3}), BNB),
    "is malformed": (edited(bnb4, **{STATE: lambda text: text[:-1]}), BNB),
    "does not say [320, 2048]": (lambda weight: bnb4(weight.T.contiguous()), BNB),
    "327679 bytes instead of": (edited(bnb4, weight=lambda codes: codes[1:]), BNB),
    "in another order": (edited(bnb8, weight_format=lambda order: order + 2), BNB),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_give_wrong_weights_is_refused(cause, tmp_path):
    packer, settings = REFUSED[cause]
    with pytest.raises(ProbeError) as refusal:
        decode_module(tmp_path, packer(uneven(320, 2048))[0], (320, 2048), settings)
    assert cause in str(refusal.value)


@torch.no_grad()
def save_packed(model, folder, packers, stacks=()):
    """Rounds the model in place, with the next packer for each matrix or stack of experts."""
    tensors, turns, stack_turns = {}, cycle(packers), cycle(stacks)
    for name, values in model.named_parameters():
        if values.ndim == 3:
            packed, values[:] = packing.stacked(next(stack_turns), values, name)
            tensors |= packed | {f"{name}_input_scale": torch.ones(1)}
        elif name.endswith("_proj.weight"):
            packed, values[:] = next(turns)(values)
            packed |= {ignored: torch.ones(1) for ignored in ("input_global_scale", "k_scale")}
            tensors |= {name.removesuffix("weight") + key: held for key, held in packed.items()}
        else:
            tensors[name] = values
    held = {name: values.contiguous().clone() for name, values in tensors.items()}
    save_file(held, folder / "model.safetensors")
    model.config.save_pretrained(folder)


def test_a_model_with_a_format_for_each_matrix(folder):
    model = random_model(CASES["llama"])
    nested_fp4 = partial(bnb4, kind="fp4", size=32, nested=True)
    packers = [fp8, nvfp4, mxfp4, bnb4, nested_fp4, int8, partial(int8, block=(1, 32), zeros=True)]
    save_packed(model, folder, [*packers, partial(fp8, block=(1, 32))])
    assert "ignoring" not in assert_serves_as(model, folder)


def test_stacked_experts_with_only_modelopts_own_settings(folder):
    model = random_expert_model(MIXTRAL)
    save_packed(model, folder, [nvfp4], stacks=[nvfp4, nvfp4, fp8])
    settings = {"quantization": {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8"}}
    (folder / "hf_quant_config.json").write_text(json.dumps(settings))
    log = assert_experts_serve_as(model, folder)
    assert "ModelOpt NVFP4" in log and "ignoring" not in log and "widened" not in log
