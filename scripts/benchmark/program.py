"""Runs the spillway binary: its commands, and its server on loopback."""

import http.client
import json
import math
import os
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Any


class Failure(Exception):
    """Ends one row."""


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


class Program:
    def __init__(self, command: list[str], time_limit: float, call_limit: float) -> None:
        self.command = command
        self.environment = {k: v for k, v in os.environ.items() if k != "SPILLWAY_API_KEY"}
        self._deadline = time.monotonic() + time_limit
        self._call_limit = call_limit

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def patience(self, calls: int = 1) -> float:
        """How long the next call may take, if it is worth this many."""
        return max(0.001, min(calls * self._call_limit, self._deadline - time.monotonic()))

    def run(self, *arguments: object, calls: int = 1) -> str:
        patience = self.patience(calls)
        try:
            done = subprocess.run(
                [*self.command, *map(str, arguments)],
                env=self.environment,
                capture_output=True,
                errors="replace",
                timeout=patience,
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"{arguments[0]} was stopped after {patience:.0f} s") from None
        if done.returncode != 0:
            raise Failure(last_line(done.stderr) or f"{arguments[0]} ended with {done.returncode}")
        return done.stdout


class Server:
    def __init__(self, program: Program, flags: list[object], log: Path) -> None:
        self._program = program
        self._log = log
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        address = ["--host", "127.0.0.1", "--http-port", self._port, "--grpc-port", 0]
        self._started = time.monotonic()
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*program.command, "serve", *map(str, address + flags)],
                env=program.environment,
                stdout=output,
                stderr=output,
            )

    def wait_until_ready(self) -> float:
        """Returns the seconds since the process was started."""
        deadline = time.monotonic() + self._program.patience()
        while self.process.poll() is None:
            try:
                self.request("/health")
                return time.monotonic() - self._started
            except (OSError, http.client.HTTPException, Failure):
                if time.monotonic() > deadline:
                    raise Failure("the server was not ready in time") from None
                time.sleep(0.01)
        cause = last_line(self._log.read_text(errors="replace"))
        raise Failure(f"the server ended with {self.process.returncode}: {cause}")

    def request(self, path: str, body: dict[str, Any] | None = None) -> str:
        link = http.client.HTTPConnection("127.0.0.1", self._port, timeout=self._program.patience())
        with closing(link):
            if body is None:
                link.request("GET", path)
            else:
                link.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = link.getresponse()
            text = response.read().decode(errors="replace")
        if response.status != 200:
            raise Failure(f"{path} answered {response.status}: {text[:200]}")
        return text

    def metrics(self) -> dict[str, float]:
        """Under their names and labels, less the common prefix."""
        lines = self.request("/metrics").splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if line.startswith("spillway_"))
        return {name.removeprefix("spillway_"): float(value) for name, value in samples}

    def held_bytes(self, *pools: str) -> float:
        metrics = self.metrics()
        return sum(metrics[f'memory_bytes{{pool="{pool}"}}'] for pool in pools)

    def check_generation(self, prompt_tokens: int, tokens: int) -> None:
        """Kernels may be faster on NaN, and a model that repeats itself reuses its experts."""
        body = {
            "prompt": list(range(300, 300 + prompt_tokens)),
            "max_tokens": tokens,
            "temperature": 1,
            "seed": 1,
            "ignore_eos": True,
            "logprobs": 0,
            "return_tokens_as_token_ids": True,
        }
        drawn = json.loads(self.request("/v1/completions", body))["choices"][0]["logprobs"]
        scores = drawn["token_logprobs"]
        if len(scores) != tokens or not all(s is not None and math.isfinite(s) for s in scores):
            raise Failure("the logits are not finite")
        if len(set(drawn["tokens"])) <= tokens // 2:
            raise Failure("the model repeats its tokens")
