"""What the tests of quantized models share."""

import json
from pydoc_data.topics import topics

import torch
from safetensors.torch import load_file

from tests.support.server import spillway

METHODS = ("rtn", "hqq", "gptq", "awq")
TEXT = topics["objects"] + topics["import"]


def quantize(folder, method, *flags, windows=4, name=None):
    """Returns the result's folder, which lies in the source's, and the summary."""
    out = folder / (name or method)
    if method in ("gptq", "awq"):
        (folder / "calibration.txt").write_text(TEXT)
        text = ("--calibration", folder / "calibration.txt")
        flags = (*text, "--calibration-windows", windows, *flags)
    return out, spillway("quantize", "--model", folder, "--out", out, "--method", method, *flags)


def divergence(result, source):
    """The KL divergence from the source, on text that calibration has not seen."""
    (source / "held-out.txt").write_text(topics["calls"])
    flags = ("--text", source / "held-out.txt", "--windows", 1, "--json")
    figures = spillway("perplexity", "--model", result, "--reference", source, *flags)
    return json.loads(figures)["kl_divergence"]


def tensors_in(folder):
    return load_file(folder / "model.safetensors")


@torch.no_grad()
def with_outlier_channels(model):
    """As in trained models, a few channels of each product's input are far above the rest."""
    for name, values in model.named_parameters():
        if values.ndim == 1 and name.endswith("weight") and ("layernorm" in name or "ln_" in name):
            values *= 0.4
            values[3::16] *= 8
    return model
