"""Files written by torch.save, and the advice for dense models that are too large."""

import json
import shlex
import zipfile
from functools import partial

import pytest
import torch

from tests.parity.formats import format_packing as packing
from tests.parity.models.expert_cases import (
    fused_tensors,
)
from tests.parity.models.model_cases import CASES, Case, random_model
from tests.parity.models.model_serving import (
    assert_matches,
    assert_serves_as,
    edit_config,
)
from tests.support.server import Server, refusal, spillway


@pytest.fixture
def model(folder):
    model = random_model(CASES["llama-biases"])
    model.config.save_pretrained(folder)
    return model


def rezip(path, compression=zipfile.ZIP_STORED, edit=lambda name, content: content):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, edit(name, content))


def as_torch(tensors):
    return {name: torch.tensor(values) for name, values in tensors.items()}


def test_strided_views_of_one_storage(model, folder):
    state = model.state_dict()
    storage = torch.zeros(2 * sum(values.numel() for values in state.values()) + 1)
    views, offset = {}, 1
    for name, values in state.items():
        strides = (2, 2 * len(values))[: values.ndim]
        views[name] = storage.as_strided(values.shape, strides, offset).copy_(values)
        offset += 2 * values.numel()
    torch.save({"epoch": 3, "state_dict": views}, folder / "last.pth", pickle_protocol=4)
    assert_serves_as(model, folder)


def test_shards_among_a_trainers_files(model, folder):
    parameters = list(model.named_parameters())
    weight_map = {}
    for number in (1, 2):
        name, shard = f"pytorch_model-0000{number}-of-00002.bin", dict(parameters[number - 1 :: 2])
        torch.save(shard, folder / name)
        weight_map |= dict.fromkeys(shard, name)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for name in ("optimizer.pt", "training_args.bin", "rng_state.pth", "scheduler.pt"):
        torch.save(range(3), folder / name)
    assert_serves_as(model, folder)


def test_zip64_with_unaligned_entries(model, folder, monkeypatch):
    torch.save(model.state_dict(), folder / "model.pt")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rezip(folder / "model.pt")
    assert_serves_as(model, folder)


@pytest.mark.parametrize("packed", [False, True], ids=["as-written", "as-intended"])
def test_a_lone_gptj_file_loads_whether_or_not_it_was_packed(packed, folder):
    """gptq-gptj saves rounded dense weights where its readers expect packed ones."""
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
        assert_matches(server, model)
        assert ("GPTQ 4-bit per channel" if packed else "dense float32") in server.log()
        assert "ignoring" not in server.log()


def test_a_gptq_triton_folder_runs_on_the_portable_kernels(folder):
    """Those are the kernels of a card without tensor cores, such as a TITAN Xp."""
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
        assert_matches(server, model)
        assert "portable" in server.log()


def test_bad_files_get_one_message(model, folder):
    path, state = folder / "model.pt", model.state_dict()
    torch.save(model, path)
    assert "LlamaForCausalLM" in refusal("inspect", folder)
    torch.save(state, path, _use_new_zipfile_serialization=False)
    assert "before 1.6" in refusal("inspect", folder)
    torch.save(state, path)
    rezip(path, edit=lambda name, content: content[:-1] if "/data/" in name else content)
    assert "larger than its data" in refusal("inspect", folder)
    rezip(path, zipfile.ZIP_DEFLATED)
    assert "compressed" in refusal("inspect", folder)
    path.write_bytes(path.read_bytes()[:-100])
    assert "model.pt is cut short" in refusal("inspect", folder)
    torch.save(state | {"huge": torch.zeros(1).expand(2**20, 2**20)}, path)
    assert "huge is larger" in refusal("inspect", folder)


@pytest.mark.parametrize(("budget", "width"), [("10MiB", "hqq:8"), ("7MiB", "hqq:4")])
def test_the_advised_quantization_fits(folder, budget, width):
    model = random_model(Case("gptj", shape={"n_embd": 512, "n_layer": 2, "n_positions": 32}))
    model.config.save_pretrained(folder)
    torch.save(model.half().state_dict(), folder / "model.pt")
    flags = ["--device", "cpu", "--threads", "1", "--memory-budget", budget]
    ports = ["--http-port", "0", "--grpc-port", "0"]
    message = refusal("serve", "--model", folder, "--api-key", "sesame", *ports, *flags)
    assert "sesame" not in message
    advised = shlex.split(message.split("quantize it with: ")[1])[-len(flags) - 2 :]
    assert advised == [*flags, "--quantize", width]
    assert refusal("inspect", folder, *flags).endswith(width)
    with Server(folder, *advised) as server:
        assert len(server.generate_ids(prompt=[1, 2], max_tokens=3, ignore_eos=True)) == 3


def test_dense_experts_on_disk_get_advice(folder):
    random_model(Case("mixtral")).save_pretrained(folder)
    flags = ("inspect", folder, "--json", "--device", "cpu", "--host-memory", "1MiB")
    report = json.loads(spillway(*flags))
    assert report["plan"]["disk_bytes"] > 0
    assert report["warnings"][-1].endswith("--host-memory 1MiB --quantize hqq:4")
    assert json.loads(spillway(*flags, "--quantize", "hqq:4"))["plan"]["experts"] == "resident"
