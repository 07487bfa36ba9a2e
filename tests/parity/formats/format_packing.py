"""A packer in numpy for each quantization format.

Each takes a weight [outputs][inputs], and returns the packed tensors and the rounded weight.
"""

import json
from functools import partial

import numpy as np
from safetensors.numpy import save_file

from tests.parity.formats.model_packing import pack_matrix, pack_rows, round_to_groups


def rounded_in_groups(weight, bits, group_of):
    """Codes, zeros and scales, each with a row for every output, and their values."""
    codes, zeros, scales = (held.T for held in round_to_groups(weight.T, group_of, bits))
    values = (codes - zeros[:, group_of]).astype(np.float32) * scales[:, group_of]
    return codes, zeros, scales, values


def consecutive(weight, size):
    return np.arange(weight.shape[1], dtype=np.int32) // (size or weight.shape[1])


def gptq(weight, bits=4, size=32, act_order=False):
    settings = {"quant_method": "gptq", "bits": bits, "group_size": size, "desc_act": act_order}
    tensors, values = pack_matrix(weight.T, settings, np.random.default_rng(0))
    return tensors, values.T


def gptq_v2(weight, bits, size=32):
    codes, zeros, scales, values = rounded_in_groups(weight, bits, consecutive(weight, size))
    tensors = {"qweight": pack_rows(codes, bits).T, "qzeros": pack_rows(zeros.T, bits)}
    return tensors | {"scales": scales.T}, values


def legacy_gptq(weight, bits=4, size=-1):
    """As gptq-gptj and GPTQ-triton write it."""
    tensors, values = gptq(weight, bits, size)
    del tensors["g_idx"]
    return tensors | {"scales": tensors["scales"].astype(np.float32)}, values


def early_gptq(weight, bits):
    codes, zeros, scales, values = rounded_in_groups(weight, bits, consecutive(weight, None))
    scales = scales.astype(np.float32)
    zeros = zeros.astype(np.float32) * scales
    return {"qweight": pack_rows(codes, bits).T, "scales": scales, "zeros": zeros}, values


def awq_gemm(weight, size=64):
    tensors, values = pack_matrix(
        weight.T, {"quant_method": "awq", "bits": 4, "group_size": size}, None
    )
    return tensors, values.T


def awq_gemv(weight, size, padded=True):
    codes, zeros, scales, values = rounded_in_groups(weight, 4, consecutive(weight, size))
    padding = ((0, 0), (0, -zeros.shape[1] % (max(8, 1024 // size) if padded else 8)))
    tensors = {"qweight": pack_rows(codes, 4), "qzeros": pack_rows(np.pad(zeros, padding), 4)}
    return tensors | {"scales": np.pad(scales, padding)}, values


def awq_quick(weight, size=128):
    codes, zeros, scales, values = rounded_in_groups(weight, 4, consecutive(weight, size))
    outputs, inputs = weight.shape
    # Splits both indices into their digits, and stores those in another order.
    digits = codes.reshape(outputs // 128, 2, 4, 2, 2, 4, inputs // 32, 2, 2, 4, 2)
    nibbles = digits.transpose(6, 1, 4, 0, 5, 9, 7, 2, 10, 3, 8).reshape(inputs // 4, -1)

    def in_slots(per_group):
        return per_group.T.reshape(-1, outputs // 128, 2, 8, 2, 4).transpose(0, 2, 4, 1, 5, 3)

    twice = np.tile(in_slots(zeros).reshape(-1, 4), 2).reshape(-1, 2 * outputs)
    tensors = {"qweight": pack_rows(nibbles, 4), "qzeros": pack_rows(twice, 4)}
    return tensors | {"scales": in_slots(scales).reshape(-1, outputs).repeat(2, 1)}, values


def compressed(weight, bits=4, size=None, act_order=False):
    group_of = consecutive(weight, size)
    if act_order:
        np.random.default_rng(0).shuffle(group_of)
    codes, zeros, scales, values = rounded_in_groups(weight, bits, group_of)
    tensors = {
        "weight_packed": pack_rows(codes, bits),
        "weight_scale": scales,
        "weight_zero_point": pack_rows(zeros.T, bits).T,
        "weight_shape": np.array(weight.shape, np.int64),
    }
    return tensors | ({"weight_g_idx": group_of} if act_order else {}), values


def round_to_range(values, bits, axis):
    """Codes, with a scale and a real zero point along `axis`, or one for all."""
    kept = {"axis": axis, "keepdims": axis is not None}
    least, most = values.min(**kept).astype(np.float32), values.max(**kept).astype(np.float32)
    scale = np.asarray((most - least) / (2**bits - 1), np.float16)
    zero = np.asarray(-least / scale, np.float16)
    codes = np.round(values.astype(np.float32) / scale + zero).clip(0, 2**bits - 1)
    return codes.astype(np.uint8), scale, zero


def restored(codes, scale, zero):
    return (codes.astype(np.float32) - zero) * scale


def overlay_slabs(codes, bits):
    field = bits if bits <= 4 else 8
    slabs = 10 if field == 3 else 8 // field
    padded = np.pad(codes, ((0, -len(codes) % slabs), (0, 0))).astype(np.int32)
    packed = sum(slab << field * i for i, slab in enumerate(reversed(np.split(padded, slabs))))
    return packed if field == 3 else packed.astype(np.uint8)


def hqq(weight, bits, axis, size=64, as_float=False):
    """As transformers saves it."""
    grouped = weight.reshape((-1, size) if axis == 1 else (size, -1))
    codes, scale, zero = round_to_range(grouped, bits, axis)
    packed = overlay_slabs(codes, bits)
    settings = {"nbits": bits, "group_size": size, "axis": axis}
    tensors = {key: np.array(value, np.int32) for key, value in settings.items()} | {
        "W_q": packed.view(np.float16) if as_float else packed,
        "scale": scale,
        "zero": zero,
        "shape": np.array(weight.shape, np.int64),
        "view_as_float": np.array(as_float, np.uint8),
    }
    return tensors, restored(codes, scale, zero).reshape(weight.shape)


def offloading_hqq(weight, bits, size):
    """With quantized scales and zeros, as mixtral-offloading reads it."""
    codes, scale, zero = round_to_range(weight.reshape(size, -1), bits, 0)
    tensors = {"W_q": overlay_slabs(codes, bits)}
    second = {
        "scale": round_to_range(scale.reshape(128, -1), 8, 0),
        "zero": round_to_range(zero, 8, None),
    }
    for kind, parts in second.items():
        names = (f"meta.{kind}_q", f"meta.meta_{kind}.scale", f"meta.meta_{kind}.zero")
        tensors |= dict(zip(names, parts, strict=True))
    scale, zero = (restored(*parts).reshape(1, -1) for parts in second.values())
    return tensors, restored(codes, scale, zero).reshape(weight.shape)


def pack_tensors(dense, packer_for):
    """Rounds in place the layers' matrices for whose module `packer_for` gives a packer."""
    tensors = {}
    for name, values in dense.items():
        module = name.removesuffix(".weight")
        in_layer = values.ndim == 2 and (".layers." in name or ".h." in name)
        packer = packer_for(module) if in_layer else None
        if packer is None:
            tensors[name] = values
            continue
        packed, values[:] = packer(np.array(values, order="C"))
        tensors |= {f"{module}.{key}": np.array(held, order="C") for key, held in packed.items()}
    return tensors


def save_for_offloading(tensors, folder):
    """One file for each expert, with relative names, and one for the rest."""
    files, index = {}, {}
    for name, values in tensors.items():
        parts = name.split(".")
        expert, relative = (parts[:6], parts[6:]) if "experts" in parts else (["rest"], parts)
        index[name] = "-".join(expert) + ".safetensors"
        files.setdefault(index[name], {})[".".join(relative)] = values
    for name, held in files.items():
        save_file(held, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


# Packers for the tests that give each matrix of a model another format.
HQQ = [
    partial(hqq, bits=bits, axis=axis, as_float=bits == 3 + axis)
    for bits in (1, 2, 3, 4, 5, 6, 8)
    for axis in (0, 1)
]
COMPRESSED = [
    partial(compressed, size=32),
    partial(compressed, bits=8),
    partial(compressed, size=32, act_order=True),
    partial(compressed, bits=2, size=16),
]
OTHERS = [
    *(partial(early_gptq, bits=bits) for bits in (2, 3, 4, 8)),
    *(partial(awq_gemv, size=size) for size in (32, 64)),
    partial(legacy_gptq, bits=3, size=64),
    partial(gptq, bits=8, act_order=True),
    partial(offloading_hqq, bits=3, size=16),
    None,
]
