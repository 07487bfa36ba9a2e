"""Weights that another program cuts or writes while a command reads them."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.gguf_files import tiny_llama
from tests.support.server import COMMAND, TIMEOUT, spillway, wait_until

COMMANDS = {
    "serve": ("--http-port", 0, "--grpc-port", 0),
    "quantize": ("--out", "results/out", "--method", "rtn"),
    "perplexity": ("--text", "text.txt"),
}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "dense"
    spillway("bench", "--write-model", "tiny", "--format", "float16", "--out", folder)
    tensors = {}
    for shard in folder.glob("*.safetensors"):
        tensors |= load_file(shard)
    for path in folder.glob("model*"):
        path.unlink()
    save_file(tensors, folder / "model.safetensors")
    torch.save(tensors, folder / "pytorch_model.bin")
    # Every command warns of this between opening the weights and reading them.
    (folder / "generation_config.json").write_text('{"top_p": 2}')
    return folder


@pytest.fixture(autouse=True)
def here(dense, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(dense, "model")
    Path("results").mkdir()
    Path("text.txt").write_text("some words " * 10)


def run_with(change, command, weights):
    """Holds the command at its first warning, with a full pipe, while `change` runs."""
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    arguments = map(str, (command, "--model", weights, "--threads", 1, *COMMANDS[command]))
    streams = {"stdout": subprocess.PIPE, "stderr": writer}
    with (
        subprocess.Popen([*COMMAND, *arguments], **streams) as process,
        os.fdopen(reader, "rb") as log,
    ):
        os.close(writer)
        facts = Path(f"/proc/{process.pid}")

        def is_held():
            mapped = weights.name in (facts / "maps").read_text()
            return mapped and "(sleeping)" in (facts / "status").read_text()

        try:
            wait_until(is_held)
            change(weights)
            os.read(reader, fcntl.fcntl(reader, fcntl.F_GETPIPE_SZ))
            output, _ = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
        return process.returncode, output, log.read().decode()


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def rewrite(path):
    """Writes in place and restores the modification time, as `rsync -a --inplace` may."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(4096))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    Path(shutil.copy2(path, "newer")).replace(path)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.safetensors", cut, "was cut short"),
        ("pytorch_model.bin", cut, "was cut short"),
        ("model.safetensors", rewrite, "changed"),
        ("pytorch_model.bin", replace, "changed"),
    ],
)
def test_a_change_ends_the_command_with_one_message(command, name, change, cause):
    code, output, log = run_with(change, command, Path("model", name))
    assert (code, output) == (1, b""), log
    (message,) = (line for line in log.splitlines() if line.startswith("spillway: "))
    assert f"{name} {cause} while it was being read; try again" in message
    assert not list(Path("results").iterdir())


@pytest.mark.parametrize(("change", "cause"), [(cut, "was cut short"), (rewrite, "changed")])
def test_a_change_to_any_part_of_a_gguf_model(change, cause):
    model = tiny_llama()
    model.other_keys["general.sampling.top_p"] = 2.0
    parts = model.write(Path("tiny.gguf"), split_max_tensors=6)
    code, _, log = run_with(change, "serve", parts[1])
    assert code == 1 and f"{parts[1].name} {cause} while it was being read" in log


def test_a_backup_by_hard_links_is_no_change():
    weights = Path("model/model.safetensors")
    code, _, log = run_with(lambda path: os.link(path, "backup"), "quantize", weights)
    assert code == 0, log
