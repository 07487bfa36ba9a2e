"""`spillway quantize`: its flags, what it prints, and how it fails."""

import json
import os
import pty
import random
import re
import resource
import shlex
import shutil
import signal
import string
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.hub_user import files_in
from tests.support.server import COMMAND, TIMEOUT, Server, spillway, wait_until

TEXT = "".join(random.Random(0).choices(string.ascii_lowercase + "     \n", k=3000))
# This calibration would take minutes, so a test has time to stop it.
SLOW = ("--calibration", "long.txt", "--calibration-windows", 64, "--window-tokens", 8192)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "dense"
    spillway("bench", "--write-model", "tiny", "--format", "float16", "--out", folder)
    return folder


@pytest.fixture(autouse=True)
def here(dense, tmp_path, monkeypatch):
    """A working folder with `model`, two texts, and an empty `results`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    shutil.copytree(dense, "model")
    (tmp_path / "text.txt").write_text(TEXT)
    (tmp_path / "long.txt").write_text(TEXT * 200)
    (tmp_path / "results").mkdir()
    return tmp_path


def command(*flags):
    usual = ("--model", "model", "--out", "results/out", "--threads", 1)
    return [*COMMAND, "quantize", *map(str, usual + flags)]


def run(*flags, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command(*flags), text=True, timeout=TIMEOUT, **streams | options)


def succeed(*flags, **options):
    done = run(*flags, **options)
    assert done.returncode == 0, done.stderr
    return done


def refusal(*flags):
    done = run(*flags)
    assert done.returncode in (1, 2) and done.stdout == "", done
    assert done.stderr.startswith("spillway: ") and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def results():
    return [path.name for path in Path("results").iterdir()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def settings(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


@contextmanager
def running_slowly(here, *flags):
    with subprocess.Popen(command(*SLOW, *flags), stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: process.poll() is not None or any(here.glob("results/.*/model")))
            yield process
        finally:
            process.kill()


def test_the_summary_ends_with_a_command_that_serves_the_result(here):
    done = succeed("--out", "results/my model")
    assert "warning" not in done.stderr and "\r" not in done.stderr
    assert "Quantizing: " in done.stderr and "Verifying: " in done.stderr
    assert re.search(r"^query +2 +0 +\S+ +\S+ +\d+\.\d\d% +\d+\.\d\d%$", done.stdout, re.MULTILINE)
    assert "Format   hqq, 4-bit group 64, in the HQQ layout\n" in done.stdout
    *start, folder = shlex.split(done.stdout.splitlines()[-1])
    assert start == ["Serve", "spillway", "serve", "--model"]
    assert results() == ["my model"]
    with Server(folder, "--threads", 1) as server:
        assert len(server.generate_ids(prompt="a", max_tokens=3, ignore_eos=True)) == 3


def test_flags_and_variables_reach_the_files(here, monkeypatch):
    monkeypatch.setenv("SPILLWAY_BITS", "8")
    monkeypatch.setenv("SPILLWAY_ACT_ORDER", "true")
    windows = ("--calibration-windows", 3, "--window-tokens", 100)
    shape = ("--group-size", 32, "--asymmetric", "--damping", 0.05, "--shard-size", "600KiB")
    done = succeed(
        "--calibration", "/dev/stdin", *windows, *shape, input=json.dumps({"text": TEXT})
    )
    assert "300 tokens in 3 windows" in done.stderr and "300 tokens are very few" in done.stderr
    assert "Output error" in done.stdout
    wanted = {"quant_method": "gptq", "bits": 8, "group_size": 32, "desc_act": True, "sym": False}
    assert wanted.items() <= settings(here / "results/out").items()
    sizes = [path.stat().st_size for path in here.glob("results/out/*.safetensors")]
    assert len(sizes) > 3 and max(sizes) < 610 * 1024


def test_experts_have_their_own_settings_and_those_not_reached_are_counted(here):
    spillway("bench", "--write-model", "tiny-moe", "--format", "float16", "--out", "moe")
    (here / "few.txt").write_text("abc")
    experts = ("--expert-bits", 2, "--expert-group-size", 32)
    done = succeed("--model", "moe", "--calibration", "few.txt", *experts)
    assert "awq, 4-bit group 128 (experts 2-bit group 32)" in done.stdout
    assert re.search(r"^Dense .*router \(3\)", done.stdout, re.MULTILINE)
    # Three tokens reach at most 12 of a layer's 16 experts.
    assert int(re.search(r"Experts  (\d+) of 48 fell back", done.stdout)[1]) >= 12


def test_groups_that_the_hqq_package_refuses_get_a_warning():
    assert "multiples of 8" in succeed("--group-size", 4).stderr


def test_overwriting_never_takes_the_calibration_file_with_it(here):
    succeed()
    text = Path(shutil.copy("text.txt", "results/out"))
    assert "which is an input" in refusal("--overwrite", "--calibration", text)
    assert text.read_text() == TEXT


def test_a_singular_hessian_gets_more_damping(here):
    (here / "same.txt").write_text(" a" * 300)
    done = succeed("--calibration", "same.txt", "--damping", 0)
    assert re.search(r"Damping  \d+ Hessians needed more than 0\n", done.stdout)


def test_text_beyond_the_context_is_cut_into_windows(here):
    config = json.loads((here / "model/config.json").read_text())
    (here / "model/config.json").write_text(json.dumps(config | {"max_position_embeddings": 64}))
    assert "use 64 or less" in refusal("--calibration", "text.txt", "--window-tokens", 65)
    done = succeed("--method", "awq", "--calibration", "text.txt", "--calibration-windows", 4)
    assert "256 tokens in 4 windows" in done.stderr


def test_a_huge_file_is_read_only_where_it_is_used(here):
    with (here / "huge.txt").open("w") as file:
        file.write(TEXT * 23_000)
        # Between the starts of its quarters are holes, which read as zeros.
        for quarter in (1, 2, 3):
            file.seek(quarter << 31)
            file.write(TEXT)
        file.truncate(4 << 31)
    flags = ("--calibration", "huge.txt", "--window-tokens", 32, "--calibration-windows")
    assert "binary" in refusal(*flags, 3)
    assert "128 tokens in 4 windows" in succeed(*flags, 4).stderr
    (here / "huge.txt").unlink()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model=", "--model"),
        ("--bits 5", "give 2, 3, 4 or 8"),
        ("--group-size 0", "or -1 for one group"),
        ("--method gguf", "rtn, hqq, gptq, awq"),
        ("--method gptq", "give --calibration"),
        ("--method awq --calibration text.txt --act-order", "--act-order is for gptq, not awq"),
        ("--damping 0.1", "--damping is for gptq, not hqq"),
        ("--symmetric", "--symmetric is for rtn and gptq"),
        ("--method rtn --symmetric --asymmetric", "drop one"),
        ("--calibration text.txt --damping nan", "from 0 to 1"),
        ("--calibration absent.txt", "absent.txt does not exist"),
        ("--calibration results", "is a folder"),
        ("--calibration /dev/null", "has no text"),
        ("--calibration model/model-00001-of-00004.safetensors", "binary"),
        ("--calibration model/config.json", "line 1 has neither"),
        ("--out model", "--overwrite"),
        ("--out text.txt/out", "not a folder"),
    ],
)
def test_bad_options_are_refused_before_the_model_is_sought(flags, cause):
    assert cause in refusal("--model", "nobody/nothing", *flags.split())
    assert results() == []


def test_what_has_no_effect_is_only_a_warning(here):
    idle = ("--calibration", "absent.txt", "--expert-bits", 2)
    log = succeed("--method", "rtn", "--group-size", -1, *idle).stderr
    assert settings(here / "results/out")["group_size"] == -1
    assert "warning: rtn uses no data" in log and "warning: the model has no experts" in log


def test_requantizing_is_allowed_with_a_warning(tiny_model):
    assert re.search("warning: .*add up", succeed("--model", tiny_model).stderr)


def test_a_missing_tokenizer_comes_from_the_base_or_is_done_without(here, dense):
    for path in here.glob("model/tokenizer*"):
        path.unlink()
    assert "--base" in refusal("--calibration", "text.txt")
    done = succeed()
    assert "warning: the model has no tokenizer" in done.stderr and " --base " in done.stdout
    assert "--base" not in succeed("--base", dense, "--overwrite").stdout
    assert json.loads(spillway("inspect", "results/out", "--json"))["tokenizer"]["chat_template"]


def test_a_folder_is_replaced_only_when_asked_and_never_the_source(here, dense):
    out = here / "results/out"
    succeed()
    before = contents(out)
    assert "--overwrite" in refusal("--method", "rtn")
    assert contents(out) == before
    succeed("--method", "rtn", "--overwrite")
    assert settings(out)["quant_method"] == "gptq" and results() == ["out"]
    for source in ("model", "."):
        assert run("--out", source, "--overwrite").returncode == 1
    assert contents(here / "model") == contents(dense)


def test_overwriting_takes_only_the_earlier_models_files(here):
    succeed("--out", "results/fresh")
    succeed("--method", "rtn", "--shard-size", "600KiB")
    out = here / "results/out"
    templates = ("chat_template.jinja", "additional_chat_templates/tool_use.jinja")
    own = (".git/HEAD", "notes.md", "NOTICE-to-self", "probe.pt", "best.safetensors")
    own += ("checkpoint-500/config.json", "checkpoint-500/model.safetensors")
    own += ("additional_chat_templates/notes.md",)
    for name in templates + own:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(name)
    succeed("--overwrite")
    assert files_in(out) == files_in("results/fresh") | {name: name.encode() for name in own}
    assert sorted(results()) == ["fresh", "out"]


def test_overwriting_keeps_a_file_of_the_users_that_the_new_model_brings_too(here):
    (here / "model/LICENSE").write_text("theirs")
    succeed()
    out = here / "results/out"
    for text in ("mine", "mine again", "theirs"):
        (out / "LICENSE").write_text(text)
        succeed("--overwrite")
    kept = {file.name: file.read_text() for file in out.glob("LICENSE*")}
    assert kept == {"LICENSE": "theirs", "LICENSE.old": "mine", "LICENSE.old.old": "mine again"}


def test_weights_under_another_name_go_only_if_they_are_the_models(here):
    succeed()
    out = here / "results/out"
    fresh = contents(out)
    (out / "model.safetensors").rename(out / "gptq_model-4bit.safetensors")
    succeed("--overwrite")
    assert contents(out) == fresh
    (out / "model.safetensors").unlink()
    (out / "samples.bin").write_text("mine")
    succeed("--overwrite")
    assert contents(out) == fresh | {"samples.bin": b"mine"}


def test_an_adapter_is_neither_ignored_nor_overwritten(here):
    succeed()
    for folder in ("model", "results/out"):
        (here / folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
        (here / folder / "adapter_model.safetensors").write_text("weights")
    assert "merge_and_unload" in refusal("--out", "results/other")
    assert "results/out holds an adapter" in refusal("--overwrite")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_leaves_nothing(here, stop):
    with running_slowly(here) as process:
        process.send_signal(stop)
        _, log = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 1 and log.endswith("nothing was written to results/out\n")
    assert results() == []


def test_a_kill_leaves_no_model_and_the_next_run_clears_up(here, dense):
    succeed()
    before = contents(here / "results/out")
    with running_slowly(here, "--overwrite") as process:
        assert process.poll() is None
    assert contents(here / "results/out") == before and contents(here / "model") == contents(dense)
    [left] = here.glob("results/.*/model")
    assert subprocess.run([*COMMAND, "inspect", left], capture_output=True).returncode == 1
    succeed("--overwrite")
    assert results() == ["out"]


def test_a_full_disk_leaves_the_old_result(here, dense):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    succeed()
    before = contents(here / "results/out")
    done = run("--method", "rtn", "--overwrite", preexec_fn=limit_files)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("spillway: cannot write")
    assert results() == ["out"] and contents(here / "results/out") == before
    assert contents(here / "model") == contents(dense)


def test_the_work_goes_on_when_its_output_is_closed(here):
    reader, writer = os.pipe()
    os.close(reader)
    succeed(stdout=writer, stderr=writer)
    os.close(writer)
    assert settings(here / "results/out")["quant_method"] == "hqq"


def test_a_terminal_gets_a_bar_that_is_cleared():
    screen, terminal = pty.openpty()
    with subprocess.Popen(command(), stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while more := os.read(screen, 65536):
                shown += more
    os.close(screen)
    assert process.returncode == 0
    assert re.search(rb"\rQuantizing \[[# ]{20}\] \d+%", shown) and b"\r\x1b[KRole " in shown
