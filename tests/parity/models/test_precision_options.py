"""--kv-bits 8 and --head-bits 8, against transformers doing the same rounding.

SPILLWAY_* variables reach the server, so SPILLWAY_DEVICE chooses where it runs.
"""

import json
import subprocess

import numpy as np
import pytest
import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tests.parity.formats.model_packing import quantize
from tests.parity.models.model_cases import CASES, Case, random_model, rope, token_logprobs
from tests.parity.models.model_serving import (
    GPTQ,
    PROMPT,
    assert_serves_as,
    save,
    served_logprobs,
)
from tests.support import bounds
from tests.support.server import COMMAND, Server, spillway


def in_groups(values, size, rounded):
    return torch.cat([rounded(group) for group in values.split(size, -1)], -1)


def as_cached(group):
    mantissa, exponent = torch.frexp(group.abs().amax(-1, keepdim=True) / 127)
    step = torch.ldexp((mantissa * 16).ceil() / 16, exponent)
    return (group / step).round() * step


def as_in_head(group):
    step = group.abs().amax(-1, keepdim=True) / 127
    return (group / step).round() * step


def attend_to_rounded(module, query, key, value, *others, **settings):
    key, value = (in_groups(part, 32, as_cached) for part in (key, value))
    return sdpa_attention_forward(module, query, key, value, *others, **settings)


AttentionInterface.register("rounded", attend_to_rounded)


def round_cache(model):
    model.set_attn_implementation("rounded")


def round_head(model):
    """This also unties the head, since the embedding stays dense."""
    model.lm_head.weight = torch.nn.Parameter(in_groups(model.lm_head.weight, 64, as_in_head))


def errors_of(model, tokens, served):
    errors = np.abs(served - token_logprobs(model, tokens))
    print(f"mean error {errors.mean():.4f}, largest {errors.max():.4f}")
    return errors


def serve(folder, *flags):
    """Covers prefill with the prompt, and decoding with the tokens that follow it."""
    with Server(folder, "--threads", 2, *flags) as server:
        return served_logprobs(server, PROMPT, max_tokens=20)


def inspect(folder, *flags):
    return json.loads(spillway("inspect", folder, "--json", *flags))


@pytest.mark.parametrize(
    "name", ["llama-one-kv-head", "llama-odd-widths", "qwen2", "qwen3-tied", "gptj", "gpt2"]
)
def test_both_options_stay_close_to_the_dense_model(name, folder):
    model = random_model(CASES[name])
    model.save_pretrained(folder)
    assert_serves_as(model, folder, "--kv-bits", 8, "--head-bits", 8, within=bounds.ROUNDED)


@pytest.mark.parametrize("head_dim", [64, 80])
@torch.no_grad()
def test_the_cache_is_rounded_as_torch_rounds_it(head_dim, folder):
    # With one layer, the cache's inputs differ from torch's by a product's rounding alone.
    model = random_model(Case("llama", shape={"head_dim": head_dim, "num_hidden_layers": 1}))
    # Large channels that nothing reads make the steps coarse, so that rounding is the main error.
    attention = model.model.layers[0].self_attn
    for channel in (0, head_dim // 2):
        attention.k_proj.weight[channel::head_dim] *= 32
        attention.q_proj.weight[channel::head_dim] = 0
        attention.v_proj.weight[channel::head_dim] *= 32
        attention.o_proj.weight[:, channel::head_dim] = 0
    model.save_pretrained(folder)
    answer = serve(folder, "--kv-bits", 8)
    from_dense = errors_of(model, *answer).mean()
    round_cache(model)
    assert errors_of(model, *answer).mean() < from_dense / 2


@pytest.mark.parametrize("name", ["llama", "llama-bfloat16-tied"])
@torch.no_grad()
def test_the_head_is_rounded_as_torch_rounds_it(name, folder):
    model = random_model(CASES[name])
    # Large channels that nothing reads make the steps coarse, so that rounding is the main error.
    model.lm_head.weight[:, ::64] *= 32
    model.model.norm.weight[::64] = 0
    model.save_pretrained(folder)
    answer = serve(folder, "--head-bits", 8)
    from_dense = errors_of(model, *answer).mean()
    round_head(model)
    assert errors_of(model, *answer).mean() < from_dense / 2


@torch.no_grad()
def test_a_large_key_bias_in_slow_channels_costs_little(folder):
    model = random_model(Case("qwen2", rope("default", theta=1e6), shape={"head_dim": 64}))
    for layer in model.model.layers:
        layer.self_attn.k_proj.bias[31::64] = 200
        layer.self_attn.k_proj.bias[62::64] = -100
    model.save_pretrained(folder)
    tokens, served = serve(folder, "--kv-bits", 8)
    assert errors_of(model, tokens, served).mean() <= bounds.GPU_DENSE.mean
    dense = token_logprobs(model, tokens)
    round_cache(model)
    assert errors_of(model, tokens, dense).mean() > 2 * bounds.GPU_DENSE.mean


def test_plans_logs_and_gauges_follow(folder):
    case = Case("llama", shape={"head_dim": 128, "max_position_embeddings": 1 << 20})
    random_model(case).half().save_pretrained(folder)
    budget = ("--memory-budget", "128MiB")
    options = ("--kv-bits", 8, "--head-bits", 8)
    wide, narrow = inspect(folder, *budget), inspect(folder, *budget, *options)
    assert narrow["memory"]["kv_bytes_per_token"] * 32 == wide["memory"]["kv_bytes_per_token"] * 17
    assert narrow["plan"]["max_context"] > 1.85 * wide["plan"]["max_context"]
    saved = wide["memory"]["weights_bytes"] - narrow["memory"]["weights_bytes"]
    assert saved == 1024 * 128 * (2 - 1 - 4 / 64)

    def load(*flags):
        with Server(folder, *budget, *flags) as server:
            context = server.call("/v1/models")["data"][0]["max_model_len"]
            return context, server.pool_bytes("weights"), server.log(), server.on_cpu()

    wide_context, wide_weights, wide_log, on_cpu = load()
    context, weights, log, _ = load(*options)
    assert context > 1.85 * wide_context
    assert wide_weights - weights == pytest.approx(saved, rel=0.01 if on_cpu else 0.15)
    assert "8-bit head" in log and "8-bit cache" in log and "8-bit" not in wide_log


def test_a_tied_head_is_an_added_copy_and_goes_with_quantize(folder):
    random_model(CASES["qwen3-tied"]).save_pretrained(folder)
    tied = inspect(folder, "--quantize", "hqq")
    copied = inspect(folder, "--quantize", "hqq", "--head-bits", 8)
    added = copied["memory"]["weights_bytes"] - tied["memory"]["weights_bytes"]
    assert added == 1024 * 128 * (1 + 4 / 64)
    bits = {role: group["bits"] for group in copied["groups"] for role in group["roles"]}
    assert (bits["embedding"], bits["down"], bits["head"]) == (None, 4, 8)


def test_a_quantized_head_is_kept(folder):
    settings = GPTQ | {"lm_head": True}
    model = random_model(CASES["llama"])
    save(model, quantize(model, settings), folder, quantization_config=settings)
    report = inspect(folder, "--head-bits", 8)
    assert report["groups"] == inspect(folder)["groups"]
    assert "already quantized" in report["warnings"][0]


@pytest.mark.parametrize("flag", ["--kv-bits", "--head-bits"])
def test_other_widths_are_refused(flag):
    done = subprocess.run([*COMMAND, "chat", flag, "4"], capture_output=True, text=True)
    assert done.returncode == 2 and "give 16 or 8" in done.stderr
