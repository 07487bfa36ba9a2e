"""Offloaded experts, against resident ones. These tests need no package but pytest."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import bounds
from tests.support.sequences import SCORED
from tests.support.server import (
    COMMAND,
    POOLS,
    TIMEOUT,
    Server,
    retry_until_conclusive,
    spillway,
    token_ids,
    wait_until,
)

EXPERTS = 3 * 16  # in all layers of tiny-moe


def random_prompt(seed, length):
    return random.Random(seed).choices(range(1024), k=length)


def bytes_by_pool(server):
    metrics = server.metrics()
    return {pool: int(metrics[f'spillway_memory_bytes{{pool="{pool}"}}']) for pool in POOLS}


def scores_of(server, tokens):
    choice = server.complete(prompt=tokens, max_tokens=0, echo=True, **SCORED)
    return choice["logprobs"]["token_logprobs"][1:]


def assert_agrees(server, resident):
    """Sends prompts of several lengths at once, so that they also decode together."""
    prompts = [random_prompt(seed, length) for seed, length in enumerate((1, 9, 70, 300))]
    body = {"prompt": prompts, "max_tokens": 48, "ignore_eos": True, "echo": True, "seed": 1}
    got, wanted = [], []
    for choice in server.call("/v1/completions", body | SCORED)["choices"]:
        got += choice["logprobs"]["token_logprobs"][1:]
        wanted += scores_of(resident, token_ids(choice))
    assert len(got) == sum(len(prompt) + 47 for prompt in prompts)
    bounds.RESCORED_EXPERTS.compare(server, got, wanted)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-moe"
    spillway("bench", "--write-model", "tiny-moe", "--skew", 1, "--out", folder)
    return folder


@pytest.fixture(scope="module")
def resident(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unused")
    with Server(model, "--threads", 1, "--expert-folder", folder) as server:
        yield server
    assert not list(folder.iterdir())


@pytest.fixture(scope="module")
def expert_bytes(resident):
    return resident.pool_bytes("experts")


@pytest.fixture(autouse=True)
def expert_folder(tmp_path, monkeypatch):
    """Where the servers of one test keep their files by default."""
    monkeypatch.delenv("SPILLWAY_EXPERT_FOLDER", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/spillway/experts"


@pytest.fixture
def from_disk(expert_bytes):
    """Flags that leave most experts on disk, on any device."""
    return ("--threads", 1, "--expert-cache", expert_bytes // 8, "--host-memory", expert_bytes // 8)


def least_budget(model):
    ports = ("--http-port", "0", "--grpc-port", "0")
    command = [*COMMAND, "serve", "--model", model, *ports, "--memory-budget", "64KiB"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 1, done.stderr
    return re.search(r"needs ([\d.]+ ?[KMG]iB)", done.stderr)[1]


def budget_above_least(model, more_bytes):
    count, prefix = re.fullmatch(r"([\d.]+) ?(.)iB", least_budget(model)).groups()
    return int(float(count) * 1024 ** ("KMG".index(prefix) + 1)) + more_bytes


def test_a_model_that_fits_has_no_expert_cache(resident, expert_bytes):
    resident.complete(prompt=random_prompt(0, 20), max_tokens=8)
    assert expert_bytes > EXPERTS * 3 * 256 * 256 // 2
    assert "\nExperts  " in resident.log()
    assert not any(value for name, value in resident.metrics().items() if "_expert_" in name)


def test_the_flags_do_nothing_to_a_dense_model(tiny_model, tiny_server, expert_folder):
    flags = "--expert-cache 0 --host-memory 0 --pinned-memory 0 --expert-misses cpu"
    with Server(tiny_model, "--threads", 1, *flags.split(), "--no-expert-prefetch") as server:
        assert scores_of(server, list(range(40))) == scores_of(tiny_server, list(range(40)))
        assert "Experts" not in server.log()
    assert not expert_folder.exists()


@pytest.mark.parametrize("slots", [0, 1, EXPERTS // 4])
def test_a_small_expert_cache_gives_the_resident_answers(model, resident, expert_bytes, slots):
    cap = slots * expert_bytes // EXPERTS
    with Server(model, "--threads", 1, "--expert-cache", cap) as server:
        assert_agrees(server, resident)
        assert cap // 2 <= server.pool_bytes("experts") <= cap
        assert server.metric("spillway_expert_cache_misses_total") > 0
        if slots != 1:
            assert (server.metric("spillway_expert_cache_hits_total") > 0) == (slots > 0)


@pytest.mark.parametrize(
    "variables",
    [
        {"SPILLWAY_EXPERT_MISSES": "gpu", "SPILLWAY_PINNED_MEMORY": "0"},
        {"SPILLWAY_EXPERT_MISSES": "cpu", "SPILLWAY_NO_EXPERT_PREFETCH": "1"},
    ],
    ids=["gpu-unpinned", "cpu-without-prefetch"],
)
def test_each_path_of_a_miss_gives_the_resident_answers(model, resident, expert_bytes, variables):
    with Server(
        model, "--threads", 1, "--expert-cache", expert_bytes // 4, env=variables
    ) as server:
        assert_agrees(server, resident)
        served = "spillway_expert_misses_served_total"
        by_path = {path: server.metric(served, path=path) for path in ("gpu", "cpu")}
        forced = by_path.pop(variables["SPILLWAY_EXPERT_MISSES"])
        assert forced == server.metric("spillway_expert_cache_misses_total") > 0
        assert list(by_path.values()) == [0]
        if "SPILLWAY_PINNED_MEMORY" in variables:
            assert server.metric("spillway_expert_pinned_bytes") == 0
        else:
            assert server.metric("spillway_expert_prefetches_total") == 0


def test_routing_can_be_traced(model, from_disk, tmp_path):
    trace = tmp_path / "routing.jsonl"
    with Server(model, *from_disk, "--trace-routing", trace, "--drain-delay", 0) as server:
        server.complete(prompt=random_prompt(0, 20), max_tokens=9, ignore_eos=True)
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0
    assert len([json.loads(line) for line in trace.read_text().splitlines()]) == 8


def test_a_budget_below_the_least_is_refused_with_one_that_works(model, resident):
    with Server(model, "--threads", 1, "--memory-budget", least_budget(model)) as server:
        prompt = random_prompt(0, 60)
        bounds.RESCORED_EXPERTS.compare(
            server, scores_of(server, prompt), scores_of(resident, prompt)
        )
        assert server.pool_bytes() <= server.metric("spillway_memory_budget_bytes")


def test_experts_are_evicted_for_the_kv_cache_and_then_reloaded(model, expert_bytes):
    budget = budget_above_least(model, expert_bytes)
    flags = ("--threads", 1, "--memory-budget", budget, "--expert-cache", expert_bytes * 3 // 4)
    with Server(model, *flags, "--no-prefix-cache") as server, ThreadPoolExecutor() as pool:

        def after_a_short_request():
            server.complete(prompt=[1], max_tokens=64, ignore_eos=True, temperature=1)
            return bytes_by_pool(server)

        before = after_a_short_request()
        context = server.call("/v1/models")["data"][0]["max_model_len"]
        prompt = random_prompt(0, context - 64)
        reply = pool.submit(server.complete, prompt=prompt, max_tokens=64, ignore_eos=True)
        samples = []
        wait_until(lambda: samples.append(bytes_by_pool(server)) or reply.done())
        assert reply.result()["finish_reason"] == "length"
        tightest = min(samples, key=lambda sample: sample["experts"])
        assert tightest["experts"] < before["experts"] and tightest["kv"] > before["kv"]
        wait_until(lambda: after_a_short_request()["experts"] >= before["experts"])


@pytest.mark.parametrize("length", [230, 250, 270])
def test_a_prompts_scratch_goes_back_to_the_slots_while_it_decodes(model, length):
    """After some of these lengths the KV cache grows at once, which itself frees the scratch."""
    memory = json.loads(spillway("inspect", model, "--device", "cpu", "--json"))["memory"]
    budget = memory["least_budget_bytes"] + memory["experts_bytes"] // 2
    with Server(model, "--device", "cpu", "--threads", 1, "--memory-budget", budget) as server:
        server.complete(prompt=random_prompt(0, length), max_tokens=100, ignore_eos=True)
        held = bytes_by_pool(server)
    unused = budget - sum(held.values()) + held["scratch"]
    assert unused < memory["experts_bytes"] // 8, held


def test_the_file_is_written_once_for_each_model(
    model, resident, from_disk, expert_folder, tmp_path
):
    copy = shutil.copytree(model, tmp_path / "model")

    def serve_and_list(reference):
        with Server(copy, *from_disk) as server:
            assert_agrees(server, reference)
            assert server.metric("spillway_expert_moved_bytes_total", over="disk") > 0
        return {(path, path.stat().st_mtime_ns) for path in expert_folder.iterdir()}

    first = serve_and_list(resident)
    assert len(first) == 1
    assert serve_and_list(resident) == first

    other = tmp_path / "other"
    spillway("bench", "--write-model", "tiny-moe", "--format", "awq", "--out", other)
    shutil.copytree(other, copy, dirs_exist_ok=True)
    with Server(other, "--threads", 1) as changed:
        assert serve_and_list(changed) - first


def test_a_shard_of_equal_size_and_time_is_not_taken_for_the_old_one(model, from_disk, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    prompt = random_prompt(0, 100)
    with Server(copy, *from_disk) as server:
        before = scores_of(server, prompt)
    # Only the experts' scales change, which a few samples of the file would miss.
    for shard in copy.glob("*.safetensors"):
        content = bytearray(shard.read_bytes())
        start = 8 + int.from_bytes(content[:8], "little")
        for name, entry in json.loads(content[8:start]).items():
            if ".experts." in name and name.endswith("down_proj.scales"):
                first, end = (start + offset for offset in entry["data_offsets"])
                content[first:end] = bytes(end - first)
        (tmp_path / "newer").write_bytes(content)
        shutil.copystat(shard, tmp_path / "newer")
        (tmp_path / "newer").replace(shard)
    with Server(copy, *from_disk) as server, Server(copy, "--threads", 1) as resident:
        after = scores_of(server, prompt)
        bounds.RESCORED_EXPERTS.compare(server, after, scores_of(resident, prompt))
    changes = [abs(one - other) for one, other in zip(before, after, strict=True)]
    assert max(changes) > bounds.GPU_EXPERTS.largest


def test_expert_files_are_removed_once_their_weights_have_changed_or_gone(
    model, from_disk, expert_folder, tmp_path
):
    def serve(folder):
        """Returns the files that a start adds."""
        before = set(expert_folder.glob("*"))
        with Server(folder, *from_disk):
            return set(expert_folder.iterdir()) - before

    def touch(folder):
        for shard in folder.glob("*.safetensors"):
            shard.touch()

    first, second = (shutil.copytree(model, tmp_path / name) for name in ("first", "second"))
    (of_second,) = serve(second)
    own = {Path(shutil.copy(of_second, expert_folder / f"my-{of_second.name}"))}
    for name in ("notes.experts", "notes.experts.partial", f"notes-{'0' * 16}.experts"):
        own.add(expert_folder / name)
        (expert_folder / name).write_text("mine")
    with Server(first, *from_disk):
        in_use = set(expert_folder.iterdir())
        touch(first)
        newer = serve(first)
        assert set(expert_folder.iterdir()) == in_use | newer
    touch(first)
    (newest,) = serve(first)
    assert set(expert_folder.iterdir()) == own | {of_second, newest}
    shutil.rmtree(second)
    assert serve(first) == set()
    assert set(expert_folder.iterdir()) == own | {newest}


@pytest.mark.parametrize("stop_signal", [None, signal.SIGTERM], ids=["grace", "signal"])
def test_a_cut_file_fails_requests_and_then_the_server(model, from_disk, tmp_path, stop_signal):
    folder = tmp_path / "chosen"
    body = {"prompt": [1], "max_tokens": 30_000, "ignore_eos": True, "temperature": 1}

    def attempt(_margin):
        with Server(model, *from_disk, "--expert-folder", folder) as server:
            (path,) = folder.iterdir()
            with server.open("/v1/completions", body | {"stream": True}) as response:
                assert response.readline().startswith(b"data: ")
                cut_at = time.monotonic()
                os.truncate(path, 0)
                errors = [line for line in response if line.startswith(b'data: {"error"')]
            assert len(errors) == 1 and path.name.encode() in errors[0]
            assert path.name in server.refusal("/v1/completions", body, status=503)["message"]
            assert [server.request(route)[0] for route in ("/health", "/health/live")] == [503, 200]
            assert server.metric("spillway_ready") == 0
            if stop_signal:
                server.process.send_signal(stop_signal)
            assert server.process.wait(TIMEOUT) == 1
            assert path.name in server.log().splitlines()[-1]
        # Left alone, the server lingers for 10 s, so only a signal can have ended it sooner.
        return not stop_signal or time.monotonic() - cut_at < 10

    retry_until_conclusive(attempt)
    with Server(model, *from_disk, "--expert-folder", folder) as server:
        assert server.complete(prompt=[1], max_tokens=8, ignore_eos=True)


def test_a_stream_goes_on_during_a_long_prefill(model, resident, from_disk):
    endless = {"prompt": [1], "max_tokens": 30_000, "ignore_eos": True}
    prompt = random_prompt(0, 1000)  # a single step on any device
    wanted = scores_of(resident, prompt)

    def sees_tokens_between_layers():
        read_before = server.metric("spillway_prompt_tokens_total")
        reply = pool.submit(scores_of, server, prompt)
        counts = set()
        while not reply.done():
            now = server.metrics()
            started = now["spillway_prompt_tokens_total"] > read_before
            if started and now["spillway_requests_running"] == 2:
                counts.add(now["spillway_generated_tokens_total"])
        bounds.RESCORED_EXPERTS.compare(server, reply.result(), wanted)
        return len(counts) > 1

    with (
        ThreadPoolExecutor() as pool,
        Server(model, *from_disk) as server,
        server.sending("/v1/completions", endless),
    ):
        server.wait_for_load(running=1, waiting=0)
        # A fast device may finish between two scrapes.
        assert any(sees_tokens_between_layers() for _ in range(50))


def test_prompts_survive_cancellations_in_a_tight_budget(model, resident, expert_bytes):
    prompts = [random_prompt(seed, 100 + 60 * seed) for seed in range(12)]
    settings = {"max_tokens": 100, "ignore_eos": True, "echo": True, **SCORED}

    def ask(prompt):
        abandoned = {"prompt": prompt[::-1], "max_tokens": 30_000, "stream": True}
        with server.open("/v1/completions", settings | abandoned):
            time.sleep(0.01)  # so that some leave in the middle of a step
        return server.complete(prompt=prompt, **settings)

    budget = budget_above_least(model, 2 << 20)
    flags = ("--threads", 1, "--memory-budget", budget, "--expert-cache", expert_bytes // 4)
    with Server(model, *flags) as server, ThreadPoolExecutor(len(prompts)) as pool:
        for choice in pool.map(ask, prompts):
            got = choice["logprobs"]["token_logprobs"][1:]
            bounds.RESCORED_EXPERTS.compare(server, got, scores_of(resident, token_ids(choice)))
        server.wait_for_load(running=0, waiting=0)
        assert server.outcomes("cancelled") > 0
        assert server.pool_bytes() <= budget
