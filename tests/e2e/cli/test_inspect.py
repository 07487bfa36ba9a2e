"""`spillway inspect`, and --base."""

import json
import shutil
import subprocess

import pytest

from tests.support.hub_user import HubUser, files_in
from tests.support.mock_hub import MockHub
from tests.support.server import COMMAND, TIMEOUT, Server, spillway


def inspect(*arguments):
    command = [*COMMAND, "inspect", "--json", "--device", "cpu", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["loads"] else 1)
    return report


@pytest.fixture
def lone_file(tiny_model, tmp_path):
    """A shard in a folder that holds only weights."""
    (tmp_path / "alone").mkdir()
    copies = [shutil.copy(shard, tmp_path / "alone") for shard in tiny_model.glob("*.safetensors")]
    return copies[0]


def test_formats_come_from_the_tensors(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "copy")
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    (folder / "quantize_config.json").write_text(json.dumps(settings | {"bits": 8}))
    (group,) = (group for group in inspect(folder)["groups"] if "down" in group["roles"])
    assert (group["format"], group["bits"], group["config_claims"]) == ("GPTQ", 4, "8-bit")
    assert "the config says 8-bit" in spillway("inspect", folder)


def test_the_plan_is_close_to_what_loading_does(tmp_path):
    folder = tmp_path / "model"
    spillway("bench", "--write-model", "tiny-moe", "--out", folder)
    whole = inspect(folder)
    assert whole["plan"]["experts"] == "resident"
    flags = ("--expert-cache", whole["memory"]["experts_bytes"] // 4, "--threads", 1)
    plan = inspect(folder, *flags)["plan"]
    with Server(folder, *flags, "--device", "cpu", "--expert-folder", tmp_path) as server:
        weights = server.pool_bytes("weights")
        experts = server.pool_bytes("experts")
    assert whole["memory"]["weights_bytes"] == pytest.approx(weights, rel=0.001)
    assert plan["slots"] * plan["slot_bytes"] == experts


@pytest.mark.parametrize("tier", ["auto", "portable"])
@pytest.mark.parametrize("layout", ["gptq-2bit", "gptq-3bit", "gptq-8bit", "hqq-axis0"])
def test_the_weights_take_what_the_device_gives_them(layout, tier, tmp_path):
    folder = tmp_path / "model"
    spillway("bench", "--write-model", "tiny", "--format", layout, "--out", folder)
    planned = inspect(folder, "--kernel-tier", tier)["memory"]["weights_bytes"]
    with Server(folder, "--device", "cpu", "--kernel-tier", tier, "--threads", 1) as server:
        held = server.pool_bytes("weights")
    assert planned == pytest.approx(held, rel=0.001)


def test_an_adapter_beside_the_model_is_refused(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "copy")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert inspect(folder)["loads"], "settings alone change nothing"
    (folder / "adapter_model.bin").write_text("weights")
    for path in (folder, folder / "model.safetensors.index.json"):
        assert "holds an adapter beside the model; merge it" in inspect(path)["error"]


def test_a_budget_that_is_too_small_fails(tiny_model):
    report = inspect(tiny_model, "--memory-budget", "64KiB")
    assert not report["loads"] and not report["plan"]["fits"]
    assert inspect(tiny_model, "--memory-budget", report["memory"]["least_budget_bytes"])["loads"]


def test_base_supplies_only_what_is_missing(tiny_model, lone_file, tmp_path):
    command = f"{lone_file} --base FOLDER_OR_HUB_ID"
    assert inspect(lone_file)["error"].endswith(command)
    assert inspect(lone_file, "--base", tiny_model)["loads"]
    config = json.loads((tiny_model / "config.json").read_text())
    (tmp_path / "alone/config.json").write_text(
        json.dumps(config | {"max_position_embeddings": 77})
    )
    error = inspect(lone_file)["error"]
    assert "tokenizer" in error and error.endswith(command)
    report = inspect(lone_file, "--base", tiny_model)
    assert report["max_context"] == 77 and report["tokenizer"]["chat_template"]


def test_a_base_on_the_hub_comes_without_weights(tiny_model, lone_file, tmp_path):
    hub = MockHub("org/base")
    try:
        hub.publish(files_in(tiny_model))
        user = HubUser(hub, tmp_path)
        assert user.run("inspect", lone_file, "--base", hub.repo)[0] == 0, user.log
        assert not list(user.cache.rglob("*.safetensors"))
    finally:
        hub.close()
