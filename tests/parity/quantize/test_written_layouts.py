"""What `spillway quantize` writes, as GPTQModel, AutoAWQ, hqq and transformers read it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AwqConfig, GPTQConfig, HqqConfig

from tests.parity.models.expert_cases import MIXTRAL, QWEN2_MOE, random_expert_model
from tests.parity.models.model_cases import CASES
from tests.parity.models.model_serving import (
    assert_matches,
    edit_config,
)
from tests.parity.quantize.producers_readers import (
    decode,
    is_packed_by_each_reader,
    modules_with,
    settings_in,
    shards_in,
    tensors_in,
)
from tests.support import bounds
from tests.support.server import Server, spillway

LLAMA, QWEN2, GPT2, GPTJ = (CASES[name] for name in ("llama", "qwen2", "gpt2", "gptj"))
ODD = CASES["gpt2-untied-float16"]  # 200 is no multiple of 32
EXPERTS = "--expert-bits 2 --expert-group-size 16"

# The model, the flags, and the layout that they should give.
LAYOUTS = {
    "rtn-4": (GPT2, "rtn --bits 4 --group-size 32", "gptq"),
    "rtn-8-one-group": (LLAMA, "rtn --bits 8 --group-size -1 --asymmetric", "gptq"),
    "rtn-3-symmetric": (ODD, "rtn --bits 3 --group-size 32 --symmetric", "gptq"),
    "rtn-2-short-groups": (LLAMA, "rtn --bits 2 --group-size 80", "gptq_v2"),
    "gptq-4-act-order": (QWEN2, "gptq --group-size 128 --act-order --asymmetric", "gptq"),
    "gptq-experts": (QWEN2_MOE, f"gptq --bits 3 --group-size 32 --act-order {EXPERTS}", "gptq_v2"),
    "awq-4": (GPTJ, "awq --group-size 64", "gemm"),
    "awq-4-experts": (QWEN2_MOE, "awq --group-size 32", "gemm"),
    "awq-3": (LLAMA, "awq --bits 3 --group-size 64", "gptq_v2"),
    "hqq-4-over-rows": (QWEN2, "hqq --bits 4 --group-size 128", "hqq"),
    "hqq-3": (GPTJ, "hqq --bits 3 --group-size 64", "hqq"),
    "hqq-8-one-group": (ODD, "hqq --bits 8 --group-size -1", "hqq"),
    "hqq-experts": (MIXTRAL, f"hqq --bits 4 --group-size 64 {EXPERTS}", "hqq"),
}


def quantize(source, target, flags, *more):
    spillway("quantize", "--model", source, "--out", target, "--method", *flags.split(), *more)
    return target


def calibration_in(folder):
    letters = np.random.default_rng(0).choice(list("etaoinshrdlu    "), 3000)
    (folder / "text.txt").write_text("".join(letters))
    return "--calibration", folder / "text.txt"


def is_conv1d(family, name):
    return family == "gpt2" and ".c_" in name and name.endswith(".weight")


def save_decoded(packed, family, target):
    shutil.copytree(packed, target, ignore=shutil.ignore_patterns("model*", "quantize*"))
    edit_config(target, lambda config: config.pop("quantization_config"))
    stored = tensors_in(packed)
    tensors = {
        name: held.T.contiguous() if is_conv1d(family, name) and name not in stored else held
        for name, held in decode(packed).items()
    }
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    return target


def assert_config_describes(packed, layout):
    settings = settings_in(packed)
    stated = settings.get("checkpoint_format") or settings.get("version")
    assert (stated or settings["quant_method"]) == layout
    if "modules_in_block_to_quantize" not in settings:  # which GPTQConfig takes only with optimum
        {"hqq": HqqConfig, "gemm": AwqConfig}.get(layout, GPTQConfig).from_dict(settings)

    tensors = tensors_in(packed)
    for module in modules_with(tensors, ".W_q" if layout == "hqq" else ".qweight"):
        assert is_packed_by_each_reader(settings, module) == {True}, module
    for module in {"lm_head", *modules_with(tensors, ".weight")}:
        is_table = module.endswith(("embed_tokens", "wte", "wpe"))
        if module == "lm_head" or (tensors[f"{module}.weight"].ndim == 2 and not is_table):
            assert is_packed_by_each_reader(settings, module) == {False}, module
    assert "the config says" not in spillway("inspect", packed)


def fingerprint_of_weights(source, target):
    """Rounding depends on nothing but the weights as Spillway decodes them. With a scale for every
    two, each weight shows to about 11 bits."""
    tensors = tensors_in(quantize(source, target, "hqq --bits 8 --group-size 2"))
    modules = modules_with(tensors, ".W_q")
    return {f"{at}.{key}": tensors[f"{at}.{key}"] for at in modules for key in ("W_q", "scale")}


@pytest.mark.parametrize("name", LAYOUTS)
def test_producers_decode_the_same_weights(name, folder):
    case, flags, layout = LAYOUTS[name]
    random_expert_model(case).to(case.dtype).save_pretrained(folder)
    more = calibration_in(folder) if flags.startswith(("gptq", "awq")) else ()
    packed = quantize(folder, folder / "packed", flags, "--shard-size", "200KiB", *more)
    assert len(shards_in(packed)) > 1
    assert_config_describes(packed, layout)

    decoded = save_decoded(packed, case.family, folder / "decoded")
    ours = fingerprint_of_weights(packed, folder / "ours")
    assert len(ours) >= 16
    theirs = fingerprint_of_weights(decoded, folder / "theirs")
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    model, report = AutoModelForCausalLM.from_pretrained(
        decoded, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    assert all(key.endswith(".act.scales") for key in report["unexpected_keys"])
    has_experts = case in (MIXTRAL, QWEN2_MOE)
    within = bounds.EXPERTS if has_experts else replace(bounds.EXPERTS, cpu=bounds.DENSE.cpu)
    with Server(packed, "--threads", 1) as server:
        assert_matches(server, model, within, max_tokens=1)
