"""Packers in PyTorch for FP8, INT8, FP4 and bitsandbytes.

Each takes a weight [outputs][inputs], and returns the packed tensors and the rounded weight.
"""

import json

import torch

E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
_FP4 = torch.tensor([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12


def _normal_float():
    """QLoRA's definition: quantiles of the normal distribution, 8 above zero and 7 below."""
    above, below = (torch.special.ndtri(torch.linspace(0.5, 0.9677083, n)) for n in (9, 8))
    return torch.cat([-below[1:].flip(0), above]) / above[-1]


BNB_TABLES = {"nf4": _normal_float(), "fp4": torch.cat([_FP4, -_FP4])}


def largest_in_blocks(weight, block):
    pooled = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)
    return pooled[0]


def spread(scales, block, weight):
    full = scales.float().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return full[: weight.shape[0], : weight.shape[1]]


def nearest(values, table):
    return (values[..., None] - table).abs().argmin(-1)


def power_of_two(scales):
    return scales.log2().ceil().exp2().to(torch.float8_e8m0fnu)


def fp8(weight, block=(128, 128), name="weight_scale_inv", store=torch.Tensor.float):
    """A block's size of None spans the weight."""
    block = [size or whole for size, whole in zip(block, weight.shape, strict=True)]
    scales = store(largest_in_blocks(weight, block) / 448)
    codes = (weight / spread(scales, block, weight)).clamp(-448, 448).to(E4M3)
    return {"weight": codes, name: scales}, codes.float() * spread(scales, block, weight)


def int8(weight, block=(1, None), zeros=False):
    block = [size or whole for size, whole in zip(block, weight.shape, strict=True)]
    scales = (largest_in_blocks(weight, block) / 120).bfloat16()
    points = torch.randint(-7, 8, scales.shape, dtype=torch.int8) * zeros
    scale, point = spread(scales, block, weight), spread(points, block, weight)
    codes = (weight / scale + point).round().clamp(-128, 127)
    tensors = {"weight": codes.to(torch.int8), "weight_scale": scales}
    return tensors | ({"weight_zero_point": points} if zeros else {}), (codes - point) * scale


def _e2m1(weight, scale):
    codes = nearest(weight / scale, E2M1)
    return (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8), E2M1[codes] * scale


def nvfp4(weight, producer="modelopt", size=16):
    overall = weight.abs().max() / (6 * 448)
    scales = (largest_in_blocks(weight, (1, size)) / (6 * overall)).clamp(2**-9, 448).to(E4M3)
    codes, values = _e2m1(weight, spread(scales, (1, size), weight) * overall)
    if producer == "modelopt":
        return {"weight": codes, "weight_scale": scales, "weight_scale_2": overall}, values
    divisor = (1 / overall).reshape(1)
    return {"weight_packed": codes, "weight_scale": scales, "weight_global_scale": divisor}, values


def mxfp4(weight):
    scales = power_of_two(largest_in_blocks(weight, (1, 32)) / 6)
    codes, values = _e2m1(weight, spread(scales, (1, 32), weight))
    return {"weight_packed": codes, "weight_scale": scales.view(torch.uint8)}, values


def bnb4(weight, kind="nf4", size=64, nested=False, storage=torch.uint8):
    flat = weight.reshape(1, -1)
    scales = largest_in_blocks(flat, (1, size))
    state = {"quant_type": kind, "blocksize": size, "shape": list(weight.shape)}
    tensors = {"weight.absmax": scales[0], "weight.quant_map": BNB_TABLES[kind]}
    if nested:
        table, offset = torch.linspace(-1, 1, 256) ** 3, scales.mean().item()
        outer = largest_in_blocks(scales - offset, (1, 256))
        picks = nearest((scales - offset) / spread(outer, (1, 256), scales), table)
        scales = table[picks] * spread(outer, (1, 256), scales) + offset
        state |= {"nested_blocksize": 256, "nested_offset": offset}
        tensors["weight.absmax"] = picks[0].to(torch.uint8)
        tensors |= {"weight.nested_absmax": outer[0], "weight.nested_quant_map": table}
    scale = spread(scales, (1, size), flat)[0]
    codes = nearest(flat[0] / scale, BNB_TABLES[kind])
    even = torch.nn.functional.pad(codes, (0, len(codes) % 2))
    tensors["weight"] = (even[::2] << 4 | even[1::2]).to(torch.uint8).view(storage)[:, None]
    tensors[f"weight.quant_state.bitsandbytes__{kind}"] = as_bytes(json.dumps(state))
    return tensors, (BNB_TABLES[kind][codes] * scale).reshape(weight.shape)


def bnb8(weight):
    sizes = weight.abs().amax(1, keepdim=True)
    codes = (weight / sizes * 127).round()
    order = torch.tensor(0, dtype=torch.uint8)
    tensors = {"weight": codes.to(torch.int8), "SCB": sizes[:, 0], "weight_format": order}
    return tensors, codes * sizes / 127


def as_bytes(text):
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def stacked(packer, weights, module):
    """Packs [experts][outputs][inputs] as a parameter, with its companions named after it."""
    packed, values = zip(*map(packer, weights), strict=True)
    names = {"weight": module, "weight_scale_inv": f"{module}_scale_inv"}
    tensors = {
        names.get(key, f"{module}_{key}"): torch.stack([one[key] for one in packed])
        for key in packed[0]
    }
    return tensors, torch.stack(values)
