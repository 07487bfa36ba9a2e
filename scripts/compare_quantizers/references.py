"""Quantizes a Llama-like model with the hqq package or GPTQModel, in float32 on the CPU.

It is a program of its own, since GPTQModel takes over the terminal and starts pools of threads.
"""

import argparse
import os
import shutil
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from scripts.compare_quantizers.corpus import cut_windows, read_tokenizer

# Spillway calibrates one block at a time. GPTQModel offers only four steps to a layer, or one.
BLOCKS = [
    [f"self_attn.{name}_proj" for name in ("q", "k", "v", "o")],
    [f"mlp.{name}_proj" for name in ("gate", "up", "down")],
]


def run_hqq(chosen: argparse.Namespace) -> None:
    """Saves the decoded weights, so that nothing is lost to 16-bit scales and zeros."""
    from hqq.core.quantize import BaseQuantizeConfig, HQQLinear

    model = AutoModelForCausalLM.from_pretrained(chosen.model, dtype=torch.float32)
    config = BaseQuantizeConfig(nbits=chosen.bits, group_size=chosen.group_size, axis=1)
    for linear in model.model.layers.modules():
        if isinstance(linear, torch.nn.Linear):
            packed = HQQLinear(
                linear, config, del_orig=False, compute_dtype=torch.float32, device="cpu"
            )
            linear.weight.data = packed.dequantize()
    model.save_pretrained(chosen.out)


def run_gptq(chosen: argparse.Namespace) -> None:
    # Its default on 2 cores is one worker, with which it refuses to start.
    os.environ["GPTQMODEL_CPU_WORKERS"] = str(max(2, chosen.threads))
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    config = QuantizeConfig(
        bits=chosen.bits,
        group_size=chosen.group_size,
        desc_act=chosen.act_order,
        sym=chosen.symmetric,
        # Spillway's settings, where GPTQModel's defaults differ.
        damp_percent=0.01,
        act_group_aware=False,
        device="cpu",
        offload_to_disk=False,
        pack_impl="original",
    )
    model = GPTQModel.load(str(chosen.model), config, dtype=torch.float32)
    model.simple_layer_modules = lambda *_, **__: [list(block) for block in BLOCKS]
    text = chosen.calibration.read_text(encoding="utf-8")
    windows = cut_windows(text, read_tokenizer(chosen.model), chosen.window_tokens)
    batches = [{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in windows]
    model.quantize(batches, backend=BACKEND.TORCH)
    model.save(str(chosen.out))


if __name__ == "__main__":
    # The flags of `spillway quantize`, so that both get one command line.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=("hqq", "gptq"), required=True)
    for flag in ("--act-order", "--symmetric", "--asymmetric"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--model", "--out", "--calibration"):
        parser.add_argument(flag, type=Path)
    for flag in ("--bits", "--group-size", "--threads", "--window-tokens"):
        parser.add_argument(flag, type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    (run_hqq if arguments.method == "hqq" else run_gptq)(arguments)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(arguments.model / name, arguments.out / name)
