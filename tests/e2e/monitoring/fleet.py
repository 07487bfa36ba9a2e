"""Servers in every state that an operator may meet, and load for them."""

import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.support.server import Server, spillway

STREAMS = 6


def address(server):
    return f"127.0.0.1:{server.port}"


@contextmanager
def running_fleet(folder, dense_model):
    """Yields servers that are `tight` with offloaded experts, `dense`, `loading` and `down`."""
    moe = folder / "tiny-moe"
    spillway("bench", "--write-model", "tiny-moe", "--skew", 1, "--out", moe)
    memory = json.loads(spillway("inspect", moe, "--device", "cpu", "--json"))["memory"]
    budget = memory["least_budget_bytes"] + memory["experts_bytes"] // 2
    small = ("--device", "cpu", "--threads", 1)
    tight = ("--memory-budget", budget, "--max-batch", STREAMS, "--expert-folder", folder)
    with ExitStack() as stack:
        silent_hub = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        hub |= {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder), "HF_HUB_OFFLINE": "0"}
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        yield SimpleNamespace(
            tight=stack.enter_context(Server(moe, *small, *tight)),
            dense=stack.enter_context(Server(dense_model, *small)),
            loading=stack.enter_context(Server("a/b", *small, env=hub, ready_path="/health/live")),
            down=SimpleNamespace(port=closed.getsockname()[1]),
        )


@contextmanager
def under_load(server, streams=STREAMS):
    """Keeps sending prompts that fit the budget together, and whose outputs then outgrow it."""
    context = server.call("/v1/models")["data"][0]["max_model_len"]
    stop = threading.Event()

    def keep_asking(seed):
        draw = random.Random(seed)
        while not stop.is_set():
            prompt = draw.choices(range(1024), k=draw.randint(context // 10, context // 8))
            tokens = draw.randint(context // 12, context // 8)
            server.complete(prompt=prompt, max_tokens=tokens, ignore_eos=True, temperature=1)

    with ThreadPoolExecutor(streams) as pool:
        clients = [pool.submit(keep_asking, seed) for seed in range(streams)]
        try:
            yield
        finally:
            stop.set()
    for client in clients:
        client.result()
