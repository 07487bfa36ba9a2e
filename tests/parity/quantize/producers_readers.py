"""Decodes checkpoints with their producers' own code, going by what config.json says."""

import importlib
import importlib.util
import json
import re
import sys
from unittest import mock

import torch
from hqq.core.quantize import HQQLinear
from safetensors.torch import load_file
from transformers.integrations.hqq import name_to_linear_tag
from transformers.quantizers.quantizers_utils import should_convert_module


def import_alone(name, unneeded=()):
    """Skips the packages' __init__.py, which import every model and kernel that they know."""
    package = name.partition(".")[0]
    [folder] = importlib.util.find_spec(package).submodule_search_locations
    stand_ins = {other: mock.MagicMock() for other in unneeded}
    stand_ins[package] = mock.Mock(__path__=[folder], __spec__=None)
    stand_ins[f"{package}.utils"] = mock.Mock(__path__=[f"{folder}/utils"], __spec__=None)
    with mock.patch.dict(sys.modules, stand_ins):
        return importlib.import_module(name)


AUTOAWQ = import_alone("awq.utils.packing_utils")
GPTQMODEL = import_alone(
    "gptqmodel.utils.model_dequant", ["gptqmodel.utils.logger", "gptqmodel.quantization.dtype"]
)


def shards_in(folder):
    return sorted(folder.glob("*.safetensors"))


def tensors_in(folder):
    return {name: held for shard in shards_in(folder) for name, held in load_file(shard).items()}


def modules_with(tensors, suffix):
    return [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]


def take_module(tensors, module):
    """Removes the module's tensors, except its bias, and returns them."""
    names = [name for name in tensors if name.rpartition(".")[0] == module]
    return {name.rpartition(".")[2]: tensors.pop(name) for name in names if "bias" not in name}


def gptq_settings_of(settings, module):
    """The settings that apply to the module, or None if it is dense."""
    for pattern, overrides in settings.get("dynamic", {}).items():
        if re.match(pattern[2:], module):
            return settings | overrides if pattern.startswith("+:") else None
    return None if module == "lm_head" and not settings["lm_head"] else settings


def decode_gptq(settings, shard):
    tensors = load_file(shard)
    stated = {name: gptq_settings_of(settings, name) for name in modules_with(tensors, ".qweight")}
    for module, own in stated.items():
        groups = take_module(tensors, module)["g_idx"]
        size = len(groups) if own["group_size"] == -1 else own["group_size"]
        in_order = groups.sort().values if own["desc_act"] else groups
        assert in_order.tolist() == [place // size for place in range(len(groups))], module
    for bits in {own["bits"] for own in stated.values()}:
        others = tuple(f"{module}." for module, own in stated.items() if own["bits"] != bits)
        decoded = GPTQMODEL.convert_gptq_file(
            shard, torch.float32, settings | {"bits": bits}, "cpu", preserved_prefixes=others
        )
        for module in modules_with(decoded, ".weight"):
            tensors.setdefault(f"{module}.weight", decoded[f"{module}.weight"])
    return tensors


def decode_awq(settings, shard):
    tensors = load_file(shard)
    for module in modules_with(tensors, ".qweight"):
        held = take_module(tensors, module)
        size = len(held["qweight"]) if settings["group_size"] == -1 else settings["group_size"]
        tensors[f"{module}.weight"] = AUTOAWQ.dequantize_gemm(
            held["qweight"], held["qzeros"], held["scales"].float(), settings["bits"], size
        ).T
    return tensors


def decode_hqq(settings, shard):
    tensors = load_file(shard)
    for module in modules_with(tensors, ".W_q"):
        held = take_module(tensors, module)
        layer = HQQLinear(None, None, compute_dtype=torch.float32, device="cpu")
        assert set(held) == layer.state_dict_keys() - {"bias"}
        layer.load_state_dict(held)
        stated = settings["quant_config"].get(name_to_linear_tag(module), settings["quant_config"])
        stated = stated["weight_quant_params"]
        stated = stated | {"group_size": stated["group_size"] or layer.in_features}
        assert layer.quant_config["weight_quant_params"] == stated, module
        tensors[f"{module}.weight"] = layer.dequantize()
    return tensors


def settings_in(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def decode(folder):
    """The tensors, with each packed matrix as a float32 weight of [outputs][inputs]."""
    settings = settings_in(folder)
    reader = {"gptq": decode_gptq, "awq": decode_awq, "hqq": decode_hqq}[settings["quant_method"]]
    decoded = [reader(settings, shard) for shard in shards_in(folder)]
    return {name: held.contiguous() for shard in decoded for name, held in shard.items()}


def is_packed_by_each_reader(settings, module):
    """Whether the module is packed, by each way in which readers match the config's names."""
    if settings["quant_method"] != "gptq":
        dense = settings.get("skip_modules") or settings["modules_to_not_convert"]
        return {should_convert_module(module, dense), not any(name in module for name in dense)}
    opinions = {gptq_settings_of(settings, module) is not None}
    if module != "lm_head":
        [packed] = settings.get("modules_in_block_to_quantize", [[module]])
        opinions |= {module.endswith(tuple(packed)), any(name in module for name in packed)}
    return opinions
