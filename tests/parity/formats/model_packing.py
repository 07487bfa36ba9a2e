"""Rounds a model's matrices and packs them as GPTQ and AWQ do, in numpy."""

import numpy as np
import torch

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def pack_rows(values, bits):
    """Makes each row one stream of bits, the lowest first, in int32 words."""
    stream = (values[..., None] >> np.arange(bits)) & 1
    stream = stream.reshape(len(values), -1)
    stream = np.pad(stream, ((0, 0), (0, -stream.shape[1] % 32)))
    packed = np.packbits(stream, axis=1, bitorder="little")
    return np.ascontiguousarray(packed).view(np.int32)


def unpack_nibbles(words):
    return ((words[..., None] >> np.arange(0, 32, 4)) & 15).reshape(len(words), -1)


def round_to_groups(weight, group_of, bits):
    """Returns codes [inputs][outputs], and zeros and scales [groups][outputs]."""
    top = 2**bits - 1
    groups = [weight[group_of == group] for group in range(group_of.max() + 1)]
    least = np.stack([group.min(0) for group in groups])
    most = np.stack([group.max(0) for group in groups])
    scales = ((most - least) / top).astype(np.float16)
    zeros = np.round(-least / scales).clip(1, top).astype(np.int32)  # GPTQ v1 cannot hold 0
    codes = np.round(weight / scales[group_of] + zeros[group_of]).clip(0, top).astype(np.int32)
    return codes, zeros, scales


def pack_awq(values):
    return pack_rows(values.reshape(-1, 8)[:, AWQ_ORDER].reshape(values.shape), 4)


def pack_matrix(weight, settings, random):
    """Returns the tensors that stand for `weight` [inputs][outputs], and their values."""
    bits, size = settings["bits"], settings["group_size"]
    group_of = np.arange(len(weight), dtype=np.int32) // (size if size > 0 else len(weight))
    if settings.get("desc_act"):
        random.shuffle(group_of)
    codes, zeros, scales = round_to_groups(weight, group_of, bits)
    if settings["quant_method"] == "awq":
        tensors = {"qweight": pack_awq(codes), "qzeros": pack_awq(zeros)}
    else:
        tensors = {
            "qweight": np.ascontiguousarray(pack_rows(codes.T, bits).T),
            "qzeros": pack_rows(zeros - 1, bits),
            "g_idx": group_of,
        }
    rounded = (codes - zeros[group_of]).astype(np.float32) * scales[group_of]
    return tensors | {"scales": scales}, rounded


def quantize(model, settings):
    """Rounds the model in place, and returns the tensors of its checkpoint."""
    random = np.random.default_rng(0)
    tensors = {}
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        is_conv1d = name.startswith("transformer.h.")
        is_packed = is_conv1d or ".layers." in name or ("lm_head" in name and "lm_head" in settings)
        if values.ndim == 1 or not is_packed:
            tensors[name] = values
            continue
        weight = values if is_conv1d else values.T
        packed, weight[:] = pack_matrix(weight, settings, random)
        module = name.removesuffix("weight")
        tensors |= {module + key: np.ascontiguousarray(held) for key, held in packed.items()}
    return tensors


def dequantize(tensors):
    """The state of the dense model that a 4-bit GPTQ checkpoint stands for."""
    state = {}
    for name, values in tensors.items():
        module, _, kind = name.rpartition(".")
        if kind in ("weight", "bias"):
            state[name] = values
        elif kind == "qweight":
            group_of = tensors[module + ".g_idx"]
            zeros = unpack_nibbles(tensors[module + ".qzeros"]) + 1
            scales = tensors[module + ".scales"].astype(np.float32)
            codes = unpack_nibbles(values.T).T
            state[module + ".weight"] = ((codes - zeros[group_of]) * scales[group_of]).T
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in state.items()}
