"""Compares the decoding of random blocks of each ggml type with the `gguf` package's."""

import numpy as np
import pytest
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from tests.parity.formats.matrix_probe import decode
from tests.parity.text.text_probe import ProbeError

# Where each type has its float16 numbers, whose random bits could be infinite.
HALVES = {
    **dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS", "IQ1_S"], (0,)),
    **dict.fromkeys(["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    **dict.fromkeys(["Q3_K", "Q6_K", "TQ1_0", "TQ2_0", "IQ1_M"], (-2,)),
    **dict.fromkeys(["MXFP4", "NVFP4"], ()),
    "Q2_K": (-4, -2),
}
OUTPUTS = 33
BLOCKS = 7  # in a row, so that short blocks leave its last 128 inputs partly empty


def random_blocks(seed, size, halves):
    blocks = np.random.default_rng(seed).integers(256, size=(OUTPUTS, BLOCKS, size), dtype=np.uint8)
    for offset in halves:
        top = blocks[..., offset + 1]
        top[top & 0x70 == 0x70] ^= 0x40
    return blocks


def decoded(folder, type_id, blocks, values):
    (folder / "blocks").write_bytes(b"\0" + blocks.tobytes())
    return decode("ggml", folder / "blocks", (OUTPUTS, BLOCKS * values), type_id)[1]


@pytest.mark.parametrize("name", HALVES)
def test_random_blocks_decode_as_in_the_gguf_package(name, tmp_path):
    kind = GGMLQuantizationType[name]
    values, size = GGML_QUANT_SIZES[kind]
    blocks = random_blocks(kind.value, size, HALVES[name])
    if name == "MXFP4":
        blocks[..., 0] %= 253  # larger exponents overflow float32
    wanted = dequantize(blocks.reshape(OUTPUTS, -1), kind)
    assert np.isfinite(wanted).all()
    np.testing.assert_array_equal(decoded(tmp_path, kind.value, blocks, values), wanted)


@pytest.mark.parametrize("name", [name for name in HALVES if HALVES[name]])
def test_an_infinite_scale_is_noticed(name, tmp_path):
    kind = GGMLQuantizationType[name]
    values, size = GGML_QUANT_SIZES[kind]
    for offset in HALVES[name]:
        blocks = random_blocks(0, size, HALVES[name])
        blocks[-1, -1, offset + 1] = 0x7C
        if name == "IQ1_M":
            blocks[-1, -1, -3] = 0xC0
        with np.errstate(invalid="ignore"):
            assert not np.isfinite(dequantize(blocks[-1, -1], kind)).all()
        with pytest.raises(ProbeError, match="not finite"):
            decoded(tmp_path, kind.value, blocks, values)


@pytest.mark.parametrize(("type_id", "values", "size"), [(39, 32, 17), (43, 8, 8)])
def test_the_nan_of_e8m0_and_e4m3_is_noticed(type_id, values, size, tmp_path):
    blocks = np.zeros((OUTPUTS, BLOCKS, size), np.uint8)
    blocks[-1, -1, 0] = 0xFF
    with pytest.raises(ProbeError, match="not finite"):
        decoded(tmp_path, type_id, blocks, values)


# The package cannot decode the remaining three.
@pytest.mark.parametrize(("type_id", "levels"), [(41, [-1, 1]), (42, [-1, 0, 1, 2])])
def test_q1_0_and_q2_0(type_id, levels, tmp_path):
    blocks = random_blocks(type_id, 18, (0,))
    bits = len(levels) // 2
    fields = np.unpackbits(blocks[..., 2:], axis=-1, bitorder="little")
    codes = fields.reshape(OUTPUTS, BLOCKS, -1, bits) @ (1 << np.arange(bits))
    wanted = np.float32(levels)[codes] * blocks[..., :2].copy().view(np.float16)
    got = decoded(tmp_path, type_id, blocks, 128 // bits)
    np.testing.assert_array_equal(got, wanted.reshape(OUTPUTS, -1))


def test_e4m3_decodes_as_in_pytorch(tmp_path):
    blocks = random_blocks(43, 40, ())
    blocks[blocks & 0x7F == 0x7F] -= 1
    wanted = torch.from_numpy(blocks).view(torch.float8_e4m3fn).float().reshape(OUTPUTS, -1)
    np.testing.assert_array_equal(decoded(tmp_path, 43, blocks, 40), wanted.numpy())


@pytest.mark.parametrize("type_id", [0, 1, 9, 15, 30, 44])
def test_other_types_have_no_encoding(type_id, tmp_path):
    with pytest.raises(ProbeError, match="no encoding"):
        decoded(tmp_path, type_id, random_blocks(0, 256, ()), 256)
