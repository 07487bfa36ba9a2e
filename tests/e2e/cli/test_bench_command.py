"""`spillway bench`: what it measures, and when it refuses to give a figure."""

import json
import re
import socket

import pytest

from tests.e2e.cli.commands import (
    ON_CPU,
    fetch,
    refusal,
    run,
    serving,
    started,
)
from tests.support.paused_server import open_sequences, paused_server
from tests.support.server import TIMEOUT, Server, wait_until

SHORT_BENCH = ("--prompt-tokens", "32", "--decode-tokens", "64", "--prefill-tokens", "300")


def test_bench_measures_each_workload(tiny_model):
    with serving("--model", tiny_model, "--api-key", "key") as server:
        bench = ("bench", "--url", server.url + "/v1", *SHORT_BENCH, "--concurrency", "1,4")
        assert "401" in refusal(*bench)
        code, output, log = run(*bench, "--runs=2", "--json", env={"SPILLWAY_API_KEY": "key"})
        assert code == 0, log
        rows = json.loads(output)["results"]
        described = [(row["workload"], row["concurrency"], len(row["runs"])) for row in rows]
        assert described == [("decode", 1, 2), ("decode", 4, 2), ("prefill", 1, 2)]
        assert all(row["tokens_per_second"] == sum(row["runs"]) / 2 > 0 for row in rows)
        metrics = fetch(server.url + "/metrics").read().decode()
        generated = re.search(r"^spillway_generated_tokens_total\S* (\S+)", metrics, re.MULTILINE)
        assert float(generated[1]) >= 3 * (1 + 4) * 64

        _, table, _ = run(*bench, "--api-key=key", "--only=prefill")
        assert table.splitlines()[-1].split()[:3] == ["prefill", "1", "300"]


@pytest.mark.parametrize(("flags", "cached"), [((), 320), (("--no-prefix-cache",), 0)])
def test_bench_reuses_a_prefix_only_where_it_says_so(tiny_model, flags, cached):
    with Server(tiny_model, *ON_CPU, *flags) as server:
        bench = ("bench", "--url", server.url, "--prefill-tokens=320", "--runs=2", "--json")
        assert run(*bench, "--only=prefill")[0] == 0
        assert server.metric("spillway_cached_prompt_tokens_total") == 0
        code, output, log = run(*bench, "--only=prefix")
    assert code == 0, log
    rows = {row["workload"]: row["cached_tokens"] for row in json.loads(output)["results"]}
    assert rows == {"cold": [0, 0], "cached": [cached, cached]}
    assert ("no cached tokens" in log) == (cached == 0)


@pytest.mark.parametrize(("warm_up", "tokens"), [("full", 320), ("short", 40), ("none", 0)])
def test_bench_can_shorten_its_warm_up(tiny_server, warm_up, tokens):
    before = tiny_server.metric("spillway_prompt_tokens_total")
    flags = ("--only=prefill", "--prefill-tokens=320", "--runs=1", "--warm-up", warm_up)
    assert run("bench", "--url", tiny_server.url, *flags)[0] == 0
    assert tiny_server.metric("spillway_prompt_tokens_total") - before == 320 + tokens


def test_bench_gives_no_figure_for_work_that_the_server_cannot_do(tiny_model):
    with serving("--model", tiny_model, "--max-batch", "2", "--max-context", "200") as server:
        bench = ("bench", "--url", server.url, *SHORT_BENCH, "--json")
        assert "--prefill-tokens" in refusal(*bench)
        assert "--max-batch" in refusal(*bench, "--only=decode", "--concurrency=4")


def test_bench_fails_if_the_server_stops(tiny_moe_model, tmp_path):
    with paused_server(tiny_moe_model, tmp_path / "pipe", "--drain-timeout", 0) as server:
        with started("bench", "--url", server.url, "--concurrency=1", "--json") as bench:
            wait_until(lambda: open_sequences(server) > 0)
            server.process.terminate()
            output, log = bench.communicate(timeout=TIMEOUT)
        assert (bench.returncode, output) == (1, b"")
        assert b"a request failed" in log


def test_bench_says_when_no_server_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "--url" in refusal("bench", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}")


def test_write_model_keeps_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert str(tmp_path) in refusal("bench", "--write-model", "tiny", "--out", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
