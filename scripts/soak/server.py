"""The server under test, as seen from outside: its log, its gauges and its process."""

import http.client
import json
import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.benchmark.program import Failure, Program, Server
from scripts.soak.job import TIMEOUT

POOLS = ("weights", "kv", "prefix", "scratch", "experts")
# These must fall back to their first values at rest. Prefixes and experts are kept on purpose.
IDLE_GAUGES = (
    "requests_running",
    "requests_waiting",
    "queue_bytes",
    "kv_usage_ratio",
    'memory_bytes{pool="kv"}',
    'memory_bytes{pool="scratch"}',
)


def wait_for(condition: Callable[[], bool], timeout: float = TIMEOUT) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def pool_bytes(metrics: dict[str, float], *pools: str) -> float:
    return sum(metrics[f'memory_bytes{{pool="{pool}"}}'] for pool in pools)


@dataclass
class Footprint:
    # Resident memory that no file backs, less the pools that keep what they hold when idle.
    memory: float
    descriptors: int
    threads: int


class Target(Server):
    def __init__(self, command: list[str], flags: list[object], log: Path) -> None:
        fixed: list[object] = ["--host", "127.0.0.1", "--log-format", "json", "--drain-delay", 0]
        super().__init__(Program(command, math.inf, 5 * TIMEOUT), flags + fixed, log)
        self.port = self._port

    def log_lines(self, event: str) -> list[dict[str, Any]]:
        lines = self._log.read_text(errors="replace").split("\n")[:-1]
        parsed = (json.loads(line) for line in lines if line.startswith("{"))
        return [line for line in parsed if line["event"] == event]

    def generation_lines(self) -> list[dict[str, Any]]:
        return [line for line in self.log_lines("request") if line.get("route") != "/v1/models"]

    def grpc_address(self) -> str:
        wait_for(lambda: bool(self.log_lines("ready")))
        return str(self.log_lines("ready")[0]["grpc"])

    def context(self) -> int:
        return int(json.loads(self.request("/v1/models"))["data"][0]["max_model_len"])

    def footprint(self) -> Footprint:
        folder = Path(f"/proc/{self.process.pid}")
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        # Some sandboxes give only the total.
        memory: float = int(status.get("RssAnon", status["VmRSS"]).split()[0]) << 10
        metrics = self.metrics()
        if any(name.startswith("model_info") and 'device="cpu' in name for name in metrics):
            memory -= pool_bytes(metrics, "prefix", "experts")
        # The server may not yet have noticed that a connection, such as that scrape's, has closed.
        descriptors = []
        for _ in range(5):
            time.sleep(0.05)
            descriptors.append(len(list((folder / "fd").iterdir())))
        return Footprint(memory, min(descriptors), int(status["Threads"]))

    def busy_gauges(self, idle: dict[str, float]) -> list[str]:
        now = self.metrics()
        return [f"{name} is {now[name]:g}" for name in IDLE_GAUGES if now[name] > idle[name]]

    def stop(self) -> None:
        """An orderly exit also writes the rest of the log."""
        self.process.send_signal(signal.SIGTERM)
        wait_for(lambda: self.process.poll() is not None)
        if self.process.returncode != 0:
            raise Failure(f"after SIGTERM, the server's exit status was {self.process.returncode}")


@contextmanager
def serving(command: list[str], flags: list[object], log: Path) -> Iterator[Target]:
    target = Target(command, flags, log)

    def interrupt(*_: object) -> None:
        target.process.kill()  # or the clients would first wait for their replies
        raise KeyboardInterrupt

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)
    try:
        target.wait_until_ready()
        yield target
    except (OSError, http.client.HTTPException) as error:
        if not wait_for(lambda: target.process.poll() is not None, timeout=5):
            raise
        ending = log.read_text(errors="replace")[-2000:]
        raise Failure(f"the server ended with {target.process.returncode}:\n{ending}") from error
    finally:
        target.process.kill()
        target.process.wait()
