"""Times /health and /metrics, under the soak's load and beside many open streams.

The probes must be answered, but their times are only reported.
"""

import json
import math
import selectors
import socket
import time
from contextlib import ExitStack

from scripts.benchmark.program import Failure
from scripts.soak.server import POOLS, Target, pool_bytes, wait_for

PATHS = ("/health", "/metrics")


class Probes:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.seconds: dict[str, list[float]] = {path: [] for path in PATHS}
        self.fewest_open = math.inf
        self.most_of_budget = 0.0

    def take(self) -> None:
        """Each probe opens a connection, as a supervisor's does."""
        started = time.perf_counter()
        self._target.request("/health")
        between = time.perf_counter()
        metrics = self._target.metrics()
        self.seconds["/health"].append(between - started)
        self.seconds["/metrics"].append(time.perf_counter() - between)
        self.fewest_open = min(self.fewest_open, open_sequences(metrics))
        share = pool_bytes(metrics, *POOLS) / metrics["memory_budget_bytes"]
        self.most_of_budget = max(self.most_of_budget, share)

    def __str__(self) -> str:
        def spread(seconds: list[float]) -> str:
            ordered = sorted(seconds)
            picks = (ordered[len(ordered) // 2], ordered[len(ordered) * 99 // 100], ordered[-1])
            return " / ".join(f"{1000 * pick:.1f}" for pick in picks)

        return ", ".join(f"{path} {spread(times)}" for path, times in self.seconds.items())


def open_sequences(metrics: dict[str, float]) -> float:
    return metrics["requests_running"] + metrics["requests_waiting"]


def probe_beside_streams(target: Target, streams: int, count: int) -> Probes:
    """Opens this many endless streams, and reads them between `count` probes."""
    fields = {"prompt": "Hi", "stream": True, "ignore_eos": True, "max_tokens": target.context()}
    body = json.dumps(fields)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: soak\r\nContent-Length: {len(body)}\r\n\r\n"
    probes = Probes(target)
    with ExitStack() as held, selectors.DefaultSelector() as selector:
        for _ in range(streams):
            link = held.enter_context(socket.create_connection(("127.0.0.1", target.port)))
            link.sendall((head + body).encode())
            selector.register(link, selectors.EVENT_READ, link)
        wait_for(lambda: open_sequences(target.metrics()) >= streams, timeout=180)
        for _ in range(count):
            time.sleep(0.01)
            for key, _events in selector.select(0):
                key.data.recv(1 << 20)
            probes.take()
    if probes.fewest_open < streams:
        raise Failure(f"only {probes.fewest_open:.0f} of {streams} streams stayed open")
    if not wait_for(lambda: open_sequences(target.metrics()) == 0):
        raise Failure("streams stayed open after their clients had left")
    return probes
