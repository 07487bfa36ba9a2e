"""Full-size models with experts in a small GPU budget. Needs 60 GB of RAM and as much disk."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gpu.card import GIB, OtherGpuUser
from tests.support import bounds
from tests.support.sequences import (
    assert_rescored,
    generate,
    random_model,
    random_prompt,
    rescoring_errors,
)
from tests.support.server import Server, wait_until

RAM_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
pytestmark = pytest.mark.skipif(RAM_BYTES < 60 * GIB, reason="needs 60 GiB of RAM")

DESKTOP = ("--memory-budget", "11GiB", "--kernel-tier", "sm80", "--threads", 6)


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    with random_model(tmp_path_factory, "mixtral-8x7b") as folder:
        yield folder


def serve_streams_and_a_long_prompt(server, each_moment):
    """Returns the prompts and outputs of 16 streams, which a 16,000-token prompt joins."""
    prompts = [random_prompt(100 + index, seed=index) for index in range(16)]
    with ThreadPoolExecutor(17) as pool:
        streams = [pool.submit(generate, server, prompt, 24) for prompt in prompts]
        wait_until(lambda: server.metric("spillway_generated_tokens_total") >= 32)
        long = pool.submit(generate, server, random_prompt(16_000), 4)
        while not all(future.done() for future in (long, *streams)):
            each_moment()
            time.sleep(0.02)
        long.result()
        return [(prompt, *stream.result()) for prompt, stream in zip(prompts, streams, strict=True)]


def test_experts_are_evicted_for_the_kv_cache_inside_the_budget(mixtral):
    with OtherGpuUser() as card:
        before = card.free_bytes()
        with Server(mixtral, "--memory-budget", "8GiB") as server:
            idle = server.pool_bytes("experts")
            moments = []

            def note():
                moments.append(
                    (
                        before - card.free_bytes(),
                        server.pool_bytes("kv"),
                        server.pool_bytes("experts"),
                    )
                )

            outputs = serve_streams_and_a_long_prompt(server, note)
            used, kv, experts = zip(*moments, strict=True)
            print(f"GiB: used {max(used) / GIB:.2f}, kv {max(kv) / GIB:.2f}, ", end="")
            print(f"experts {idle / GIB:.2f} to {min(experts) / GIB:.2f}")
            assert max(used) < 9 * GIB
            assert max(kv) >= 16_000 * 32 * 2 * 8 * 128 * 2
            assert min(experts) <= idle - max(kv)
            errors = [
                error for output in outputs[:6] for error in rescoring_errors(server, *output)
            ]
            bounds.RESCORED_EXPERTS.check(server, errors)
            wait_until(lambda: server.pool_bytes("kv", "scratch") == 0)
            prefix = server.pool_bytes("prefix")
            assert prefix <= GIB
            assert idle - prefix - GIB / 8 <= server.pool_bytes("experts") <= idle


def test_requests_complete_while_another_process_takes_memory(mixtral):
    with OtherGpuUser() as card:
        card.take(card.free_bytes() - 10 * GIB)
        with Server(mixtral) as server:
            assert server.metric("spillway_memory_budget_bytes") < 10 * GIB
            card.take(card.free_bytes() // 2)
            serve_streams_and_a_long_prompt(server, lambda: None)
            # Less is now free than the budget counts on.
            card.take(card.free_bytes() - 128 * 2**20)
            generate(server, random_prompt(20_000), 4)
            assert server.outcomes("completed") == 18


def test_a_desktop_serves_a_long_prompt_from_ram_or_from_disk(tmp_path_factory, tmp_path):
    with random_model(tmp_path_factory, "qwen3-30b-a3b", "--skew", 1.2) as model:
        prompt = random_prompt(2000)
        on_disk = ("--host-memory", "7.2GiB", "--expert-folder", tmp_path)
        with Server(model, *DESKTOP, *on_disk) as server:
            read = server.metric("spillway_expert_moved_bytes_total", over="disk")
            generate(server, random_prompt(32_000), 4)
            output = generate(server, prompt, 200)
            assert server.metric("spillway_expert_moved_bytes_total", over="disk") > read
            assert server.metric("spillway_expert_host_bytes") <= 7.2 * GIB
        for file in tmp_path.glob("*.experts"):
            file.unlink()

        with Server(model, *DESKTOP) as server:
            assert_rescored(server, prompt, *output, bounds.RESCORED_EXPERTS)
            generate(server, random_prompt(32_000), 16)
            peak = server.process_bytes("VmHWM")
            print(f"peak RSS {peak / GIB:.2f} GiB")
            assert peak < 20 * GIB
