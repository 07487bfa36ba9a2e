"""The comparison with llama.cpp, rehearsed with a tiny model. No speed is asserted."""

import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gguf
import pytest

from scripts.compare_cpu.__main__ import print_table
from scripts.compare_cpu.contenders import Workload
from scripts.compare_cpu.other_work import OtherWork
from tests.support.server import COMMAND, ROOT, TIMEOUT, wait_until

SCRIPT = ROOT / "scripts/compare_cpu.sh"
SHORT = ("--threads=1", "--runs=1", "--prompt-tokens=16", "--decode-tokens=64")
STAND_IN = """#!/bin/sh
echo "$*" >>asked
echo 'version: 7 (abc)' >&2
echo 'system_info: n_threads = 1 / 2 | CPU : SSE3 = 1 | AVX2 = 1 | ' >&2
echo '{"speed_pp": 30.0, "speed_tg": 2.0}'
"""


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Runs the script, which must leave no model behind."""
    monkeypatch.setenv("SPILLWAY", shlex.join(COMMAND))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    models = tmp_path / "models"
    models.mkdir()
    command = [SCRIPT, "--shape=tiny", f"--folder={models}", *SHORT]
    yield lambda: subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert not list(models.iterdir())


def stand_in(monkeypatch, text):
    path = Path("peer").absolute()
    path.write_text(text)
    path.chmod(0o755)
    monkeypatch.setenv("LLAMA_BATCHED_BENCH", str(path))


def rows_of(output):
    found = re.findall(r"^(\w+ \d+) +([\d.]+) +([\d.]+) ", output, re.MULTILINE)
    assert [name for name, *_ in found] == ["decode 1", "decode 8", "prefill 512"]
    return [(float(ours), float(theirs)) for _, ours, theirs in found]


def test_both_programs_get_the_same_work(compare, monkeypatch):
    stand_in(monkeypatch, STAND_IN)
    Path("llama-completion").symlink_to("peer")
    done = compare()
    assert done.returncode == 0, done.stderr
    assert "7 (abc), with SSE3 AVX2" in done.stdout
    assert "fair" not in done.stdout and "no AVX" not in done.stdout
    assert [theirs for _, theirs in rows_of(done.stdout)] == [2, 2, 30]
    asked = Path("asked").read_text().splitlines()[-3:]
    lengths = ("-npl 1 -npp 16 -ntg 64 ", "-npl 8 -npp 16 -ntg 64 ", "-npl 1 -npp 512 ")
    for line, wanted in zip(asked, lengths, strict=True):
        assert "-t 1 -tb 1 " in line and wanted in line


def test_both_programs_get_the_same_q4_k_m_file(compare, monkeypatch):
    stand_in(monkeypatch, STAND_IN + '[ "$1" != -m ] || cp "$2" kept.gguf\n')
    logged = f'echo "$*" >>ours; exec {shlex.join(COMMAND)} "$@"'
    monkeypatch.setenv("SPILLWAY", shlex.join(["sh", "-c", logged, "spillway"]))
    done = compare()
    assert done.returncode == 0, done.stderr
    model = re.search(r"^-m (\S+) ", Path("asked").read_text(), re.MULTILINE)[1]
    assert f"--model {model} " in Path("ours").read_text()
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader("kept.gguf").tensors}
    assert types == {"F32", "Q4_K", "Q6_K"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has AVX")
def test_a_peer_without_avx_gets_a_warning_and_no_ratio(compare, monkeypatch):
    stand_in(monkeypatch, STAND_IN.replace("AVX2 = 1", "AVX2 = 0"))
    Path("llama-completion").symlink_to("peer")
    done = compare()
    assert done.returncode == 0, done.stderr
    assert "was built without AVX" in done.stdout
    assert len(re.findall(r"\d +no AVX +\d+%$", done.stdout, re.MULTILINE)) == 3


def test_a_failing_peer_is_named(compare, monkeypatch):
    stand_in(monkeypatch, STAND_IN + "echo 'no such flag' >&2\nexit 1")
    done = compare()
    assert (done.returncode, done.stderr) == (1, "spillway: llama.cpp failed: no such flag\n")
    assert "unknown features" in done.stdout and "fair only if" in done.stdout


@pytest.mark.skipif("LLAMA_BATCHED_BENCH" not in os.environ, reason="needs LLAMA_BATCHED_BENCH")
def test_llama_cpp_runs_the_model(compare):
    done = compare()
    assert done.returncode == 0, done.stderr
    assert "unknown features" not in done.stdout
    assert all(ours > 0 and theirs > 0 for ours, theirs in rows_of(done.stdout))


class Scripted:
    """Stands for a contender, or for the other work."""

    def __init__(self, *figures):
        self._figures = iter(figures)

    def measure(self, _workload=None):
        return next(self._figures)

    share = measure

    def restart(self):
        pass


def test_ratios_are_of_medians_and_withheld_on_a_busy_machine(capsys):
    contenders = Scripted(9, 90, 6, 1, 1, 1), Scripted(1, 4, 3, 1, 1, 1)
    print_table([Workload(1, 16, 4), Workload(1, 16)], 3, contenders, Scripted(0.01, 0.3))
    quiet, busy = map(str.split, capsys.readouterr().out.splitlines()[2:4])
    assert quiet == ["decode", "1", "9.00", "3.00", "3.00", "1%"]
    assert busy[-2:] == ["busy", "30%"]


def test_wide_figures_stay_apart(capsys):
    contenders = Scripted(123456789012), Scripted(12345678)
    print_table([Workload(1, 65536)], 1, contenders, Scripted(0))
    row = capsys.readouterr().out.splitlines()[2].split()
    assert row == ["prefill", "65536", "123456789012.00", "12345678.00", "10000.00", "0%"]


def test_other_work_is_what_neither_the_script_nor_the_server_did(tmp_path):
    server, cpu = os.getpid() + 1, min(os.sched_getaffinity(0))

    def tick(count):
        # Of 100 ticks, 25 are idle or wait for a disk, and each of our processes has 10.
        ticks = " ".join(str(share * count) for share in (50, 5, 10, 20, 5, 2, 3, 5, 40, 0))
        (tmp_path / "stat").write_text(f"cpu 9{count} 0\ncpu{cpu} {ticks}\ncpu99999 9{count} 0\n")
        for pid in (os.getpid(), server):
            times = " ".join(str(share * count) for share in (4, 3, 2, 1))
            (tmp_path / str(pid)).mkdir(exist_ok=True)
            (tmp_path / f"{pid}/stat").write_text(f"{pid} (a) b) S{' 0' * 10} {times} {count}")

    tick(1)
    others = OtherWork(server, tmp_path)
    tick(3)
    assert others.share() == 0.55


def test_a_stranger_s_time_is_other_work():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with (
            subprocess.Popen(["cat"], stdin=subprocess.PIPE) as server,
            subprocess.Popen(["sh", "-c", "while :; do :; done"]) as stranger,
        ):
            others = OtherWork(server.pid)
            try:
                wait_until(lambda: others.share() > 0.5)
            finally:
                stranger.kill()
    finally:
        os.sched_setaffinity(0, allowed)
