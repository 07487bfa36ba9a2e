"""The benchmark command, rehearsed on the CPU with tiny models. No speed is asserted."""

import json
import os
import random
import shlex
import statistics
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scripts.benchmark import program
from scripts.benchmark.chart import draw_chart
from scripts.benchmark.measure import Method, measure_rows
from scripts.benchmark.report import Report, Result
from scripts.benchmark.routing import Routing, lru_hit_percent
from scripts.benchmark.rows import ROWS, TINY_LENGTHS, choose_rows
from scripts.benchmark.stage import Stage
from tests.support.server import COMMAND, ROOT, TIMEOUT, wait_until

SCRIPT = ROOT / "scripts/benchmark.sh"
NAMED = {row.name: row for row in ROWS}


@pytest.fixture
def models(tmp_path, monkeypatch):
    """The folder for models, which must be left empty."""
    monkeypatch.setenv("SPILLWAY", shlex.join(COMMAND))
    monkeypatch.setenv("SPILLWAY_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "models"
    folder.mkdir()
    yield folder
    assert not list(folder.iterdir())


def rehearsal(*arguments):
    return [SCRIPT, "--tiny", "--device=cpu", "--folder=models", "--json=out.json", *arguments]


def run(command):
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def saved():
    return json.loads(Path("out.json").read_text())


def test_every_kind_of_row_is_measured_and_one_failure_stops_no_other(models, monkeypatch):
    driver = Path("nvidia-smi").absolute()
    # Each time that it is asked, 3 GiB more are in use.
    used = "echo >>asked; echo $((3072 * $(wc -l <asked)))"
    driver.write_text(f"#!/bin/sh\ncase $1 in *used) {used};; *) echo 'Card, 8, 4, 16, 1';; esac")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", f"{driver.parent}:{os.environ['PATH']}")
    rows = (
        "long",
        "start-up",
        "sm75/decode-1",
        "qwen3-skewed-*",
        "mixtral-resident",
        "gptq-8bit/*-1",
    )
    done = run(rehearsal(*rows, "--runs=2", "--chart=out.svg"))
    assert (done.returncode, done.stderr) == (1, "")

    report = saved()
    results = report["rows"]
    assert list(results) == [row.name for row in choose_rows(list(rows), [])]
    assert all(f"\n{name} " in done.stdout for name in results) and "Card, 8 MiB" in done.stdout
    assert "needs a GPU" in results.pop("sm75/decode-1")["notes"][0]
    assert 2.99 < results.pop("qwen2-7b/idle-memory")["median"] < 3
    for name, result in results.items():
        assert len(result["runs"]) == 2, result
        assert result["median"] == statistics.median(result["runs"]) > 0
        # Sixteen experts are too few to be skewed as much as 128.
        assert (result["verdict"] == "invalid") == name.startswith("qwen3-skewed")
    assert 25 < report["routing"]["qwen3-30b-a3b-gptq-skewed"]["lru_hits"] < 77
    assert results["mixtral-resident/decode-1"]["notes"] == ["routing not checked"]
    assert results["qwen2-7b/long-prompt"]["target"] == results["qwen2-7b/prefill"]["median"] / 2

    drawn = {element.text for element in ElementTree.parse("out.svg").iter()}
    assert drawn & set(NAMED) == {"qwen2-7b/idle-memory"} | {
        name for name, result in results.items() if result["verdict"] != "invalid"
    }
    assert run([SCRIPT, "--show", "out.json"]).stdout == done.stdout


def test_the_hybrid_rows_are_measured(models):
    run(rehearsal("hybrid", "--runs=1"))
    results = saved()["rows"]
    assert list(results) == ["qwen3.5-skewed-offloaded/decode-1", "qwen3.5-resident/decode-1"]
    assert all(row["median"] > 0 for row in results.values())


def test_block_formats_are_held_to_shares_of_gptq(models):
    run(rehearsal("q4_k_m/decode-1", "iq2_m/prefill", "qwen3-q4_k_m-offloaded/*-1", "--runs=1"))
    report = saved()
    results = report["rows"]
    assert len(results) == 6 and all(row["runs"] for row in results.values()), results
    gptq, gguf = results["qwen2-7b/decode-1"], results["q4_k_m/decode-1"]
    assert 0 < gguf["token_bytes"] < gptq["token_bytes"]
    assert gguf["target"] == pytest.approx(
        0.9 * gptq["median"] * gptq["token_bytes"] / gguf["token_bytes"]
    )
    assert results["iq2_m/prefill"]["notes"][0].endswith("% of qwen2-7b/prefill")
    offloaded = results["qwen3-q4_k_m-offloaded/decode-1"]
    assert offloaded["target"] == 0.85 * results["qwen3-skewed-offloaded/decode-1"]["median"]
    # The two have the same routers, and other weights of the same size.
    hits = [routing["lru_hits"] for routing in report["routing"].values()]
    assert hits[0] == pytest.approx(hits[1], abs=10)


def test_another_build_serves_the_same_files_and_may_fail(models):
    other = Path("other").absolute()
    refusal = 'case "$*" in *mixtral*) echo no experts >&2; exit 1;; esac'
    other.write_text(f'#!/bin/sh\necho "$1" >>asked\n{refusal}\nexec {shlex.join(COMMAND)} "$@"')
    other.chmod(0o755)
    rows = ("qwen2-7b/prefill", "mixtral-resident/decode-1")
    assert run(rehearsal(*rows, "--runs=1", "--beside", other)).returncode == 0
    assert Path("asked").read_text().split() == ["--version", "serve", "serve"]
    dense, experts = saved()["rows"].values()
    change = dense["median"] / dense["other_runs"][0] - 1
    assert dense["notes"][0].startswith(f"{change:+.1%} on the other build's ")
    assert experts["median"] > 0 and experts["notes"][-1].endswith("no experts")


def test_quantizing_is_timed_and_its_peak_memory_is_read(models, monkeypatch):
    driver = Path("nvidia-smi").absolute()
    # Its first answer is 1 GiB, its second 3 GiB, and then 2 GiB.
    used = "echo >>asked; case $(wc -l <asked) in 1) echo 1024;; 2) echo 3072;; *) echo 2048;; esac"
    driver.write_text(f"#!/bin/sh\ncase $1 in *used) {used};; esac")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", f"{driver.parent}:{os.environ['PATH']}")
    done = run(rehearsal("quantize"))
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    results = saved()["rows"]
    assert [results[f"quantize-{name}/peak-memory"]["median"] for name in ("hqq", "gptq")] == [2, 0]
    for name, target in (("quantize-hqq/time", 60), ("quantize-gptq/time", 480)):
        assert results[name]["median"] > 0 and results[name]["target"] == target


@pytest.mark.parametrize(("correct", "restarts"), [(89, False), (90, True)])
def test_a_model_that_is_too_predictable_runs_without_prefetch(
    models, monkeypatch, correct, restarts
):
    # No router runs early on the CPU.
    early = {"expert_predictions_total": 100, "expert_correct_predictions_total": correct}
    real_metrics = program.Server.metrics
    monkeypatch.setattr(program.Server, "metrics", lambda server: real_metrics(server) | early)
    binary = program.Program(COMMAND, TIMEOUT, TIMEOUT)
    (models / "run").mkdir()
    stage = Stage(binary, models / "run", tiny=True)
    rows = choose_rows(["mixtral-offloaded"], ["*-16"])
    try:
        for result in measure_rows(rows, binary, stage, Method("cpu", 1, TINY_LENGTHS), Report({})):
            assert len(result.runs) == 1, result.notes
            assert ("without prefetch" in result.notes) == restarts
            assert ("--no-expert-prefetch" in stage.server.process.args) == restarts
    finally:
        stage.close()


def test_a_stopped_run_keeps_its_results_and_leaves_nothing_behind(models, monkeypatch):
    # Once the first row is saved, the next measurement stands still.
    slow = Path("slow").absolute()
    stall = 'case "$*" in *--url*) [ -e out.json ] && touch stalled && exec sleep 999;; esac'
    slow.write_text(f'#!/bin/sh\n{stall}\nexec {shlex.join(COMMAND)} "$@"')
    slow.chmod(0o755)
    monkeypatch.setenv("SPILLWAY", str(slow))
    with subprocess.Popen(rehearsal("dense"), stdout=subprocess.DEVNULL) as process:
        wait_until(Path("stalled").exists)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        servers = children.read_text().split()[:1] if children.exists() else []
        process.terminate()
    assert process.returncode == 143
    assert saved()["rows"]["qwen2-7b/decode-1"]["median"] > 0
    assert not any(Path("/proc", server).exists() for server in servers)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["qwen4"], "--list"),
        (["--folder=absent"], "absent"),
        (["--beside=absent"], "absent"),
        (["--show", __file__], "--json"),
    ],
)
def test_bad_input_gets_one_line(models, arguments, cause):
    done = run(rehearsal(*arguments))
    assert done.returncode == 1 and cause in done.stderr and done.stderr.count("\n") == 1


def test_the_chart_gives_each_workload_its_own_scale():
    medians = {"a/decode-1": 100, "a/prefill": 30_000, "b/decode-1": 25}
    rows = {name: Result(name, "tokens/s", None, median=it) for name, it in medians.items()}
    _background, *bars = ElementTree.fromstring(draw_chart(Report({}, rows))).findall("{*}rect")
    fast, slow, prefill = (float(bar.get("width")) for bar in bars)
    assert fast == 4 * slow == prefill > 0


def test_a_peer_s_figure_in_saved_results_is_not_shown(tmp_path):
    row = {"name": "a/prefill", "unit": "tokens/s", "limit": None, "runs": [7], "median": 7}
    results = {"conditions": {}, "routing": {}, "rows": {"a/prefill": row | {"llama_cpp": 302}}}
    (tmp_path / "saved.json").write_text(json.dumps(results))
    (loaded,) = Report.load([tmp_path / "saved.json"]).rows.values()
    assert str(loaded).split() == ["a/prefill", "7", "tokens/s"]


def test_the_lru_replay_on_routing_with_known_hits():
    draw = random.Random(0)
    uniform = [[draw.sample(range(128), 8) for _ in range(48)] for _ in range(128)]
    assert lru_hit_percent(uniform, 128) == pytest.approx(25, abs=1)
    for cycle, hits in ((4, 100), (5, 0)):
        assert lru_hit_percent([[[token % cycle]] for token in range(40)], 16) == hits


@pytest.mark.parametrize(
    ("name", "median", "routing", "verdict"),
    [
        ("qwen2-7b/decode-1", 420, None, ""),
        ("qwen2-7b/ready", 5, None, "met"),
        ("qwen2-7b/ready", 5.1, None, "short"),
        ("awq/decode-1", 381, None, "met"),
        ("awq/decode-1", 379, None, "short"),
        ("gptq-8bit/decode-1", 121, None, "met"),
        ("gptq-8bit/decode-1", 119, None, "short"),
        ("gptq-8bit/prefill", 1, None, ""),
        ("q4_k_m/decode-1", 181, None, "met"),
        ("q4_k_m/decode-1", 179, None, "short"),
        ("q4_k_m/decode-16", 339, None, "short"),
        ("qwen3-q4_k_m-offloaded/decode-1", 341, Routing(82.9, 80, 80), "met"),
        ("qwen3-q4_k_m-offloaded/decode-1", 339, Routing(82.9, 80, 80), "short"),
        ("qwen3-resident/decode-1", 900, Routing(27.9, 25, 80), ""),
        ("qwen3-resident/decode-1", 900, Routing(28.1, 25, 80), "invalid"),
    ],
)
def test_verdicts(name, median, routing, verdict):
    base = Result("base", "", None, median=400, token_bytes=4)
    result = Result(name, "", None, runs=[0, median, 1e9], token_bytes=8)
    result.judge(NAMED[name], base, routing)
    assert result.verdict == verdict
