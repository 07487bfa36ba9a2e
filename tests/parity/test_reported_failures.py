"""Five checkpoints that crashed other programs, rebuilt small and compared with transformers."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from tests.parity.formats import format_packing as packing
from tests.parity.models import test_expert_models, test_models
from tests.parity.models.expert_cases import (
    MIXTRAL,
    fused_tensors,
    random_expert_model,
    separate_tensors,
)
from tests.parity.models.model_cases import VOCABULARY, Case, random_model, token_logprobs
from tests.parity.models.model_serving import edit_config, served_logprobs
from tests.support.server import Server


def is_router(module):
    return module.endswith(".gate")


def as_torch(tensors):
    return {name: torch.tensor(values) for name, values in tensors.items()}


def test_offloaded_experts_narrower_than_their_settings(folder):
    """mixtral-offloading: shape '[1, 917504]' is invalid for input of size 3670016."""
    model = random_expert_model(MIXTRAL)

    def packer_for(module):
        bits, size = (2, 16) if ".experts." in module else (4, 64)
        return None if is_router(module) else partial(packing.offloading_hqq, bits=bits, size=size)

    packing.save_for_offloading(packing.pack_tensors(separate_tensors(model), packer_for), folder)
    model.config.save_pretrained(folder)
    stated = {"weight_quant_params": {"nbits": 4, "group_size": 64, "axis": 0}}
    settings = {"quant_method": "hqq", "quant_config": stated}
    edit_config(folder, lambda config: config.update(quantization_config=settings))
    log = test_expert_models.assert_serves_as(model, folder)
    assert "the config says 4 bits, but the weights have 2" in log
    assert "widened" not in log


@pytest.mark.parametrize("packed", [False, True], ids=["as-written", "as-intended"])
def test_gptj_file_that_was_never_packed(packed, folder):
    """gptq-gptj: missing qweight, qzeros and scales; unexpected weight."""
    model = random_model(Case("gptj", shape={"rotary_dim": 16}))
    rounded = fused_tensors(model)
    tensors = packing.pack_tensors(rounded, lambda _: packing.legacy_gptq)
    state = as_torch(tensors if packed else rounded)
    for layer in range(model.config.n_layer):
        state[f"transformer.h.{layer}.attn.bias"] = torch.ones(1, 1, 8, 8, dtype=torch.bool).tril()
        state[f"transformer.h.{layer}.attn.masked_bias"] = torch.tensor(-1e9)
    model.config.save_pretrained(folder)
    alone = folder / "elsewhere" / "gptj-4bit.pt"
    alone.parent.mkdir()
    torch.save(state, alone)
    with Server(alone, "--base", folder, "--threads", 2) as server:
        test_models.assert_matches(server, model)
        assert ("GPTQ 4-bit per channel" if packed else "dense float32") in server.log()
        assert "ignoring" not in server.log()


def test_gptq_triton_folder_without_tensor_cores(folder):
    """GPTQ-triton on a TITAN Xp: Unsupported conversion from f16 to f16."""
    shape = {"intermediate_size": 256, "num_key_value_heads": 4}
    model = random_model(Case("llama", shape=shape))
    packer = partial(packing.legacy_gptq, size=128)
    state = as_torch(packing.pack_tensors(fused_tensors(model), lambda _: packer))
    state |= {name: values.half() for name, values in state.items() if name.endswith(".scales")}
    state["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(16)
    torch.save(state, folder / "model.pt")
    (folder / "quant_config.json").write_text(json.dumps({"wbits": 4, "groupsize": 128}))
    model.config.save_pretrained(folder)
    for newer in ("num_key_value_heads", "rope_parameters", "head_dim"):
        edit_config(folder, lambda config, key=newer: config.pop(key))
    with Server(folder, "--kernel-tier", "portable", "--threads", 2) as server:
        test_models.assert_matches(server, model)
        assert "portable" in server.log()


def test_quick_mixtral_with_a_router_of_eight_outputs(folder):
    """QUICK: integer modulo by zero."""
    model = random_expert_model(MIXTRAL)
    assert model.config.num_local_experts == 8
    tensors = packing.pack_tensors(
        separate_tensors(model), lambda module: None if is_router(module) else packing.awq_quick
    )
    save_file(tensors, folder / "model.safetensors")
    model.config.save_pretrained(folder)
    settings = {"w_bit": 4, "q_group_size": 128, "version": "QUICK", "modules_to_not_convert": None}
    (folder / "quant_config.json").write_text(json.dumps(settings))
    assert "AWQ QUICK 4-bit" in test_expert_models.assert_serves_as(model, folder)


def test_long_prompt_with_act_order(folder):
    """AutoGPTQ: temp_state buffer is too small."""
    model = random_model(Case("qwen2", shape={"max_position_embeddings": 4096}))
    packer = partial(packing.gptq, act_order=True)
    tensors = packing.pack_tensors(fused_tensors(model), lambda _: packer)
    save_file(tensors, folder / "model.safetensors")
    model.config.save_pretrained(folder)
    settings = {"bits": 4, "group_size": 32, "desc_act": True}
    (folder / "quantize_config.json").write_text(json.dumps(settings))
    prompt = np.random.default_rng(1).integers(VOCABULARY - 2, size=3352).tolist()
    with Server(folder, "--threads", 2) as server:
        tokens, served = served_logprobs(server, prompt, max_tokens=4)
        assert "act-order" in server.log()
    errors = np.abs(served - token_logprobs(model, tokens))
    assert errors.mean() <= test_models.MEAN_ERROR and errors.max() <= test_models.LARGEST_ERROR
