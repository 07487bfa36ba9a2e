"""A real server whose engine a test can stop in the middle of a step, and let go again."""

import json
import os
import socket
import threading
from contextlib import contextmanager, suppress

from tests.support.server import Server


class Brake:
    """A full pipe. A server that traces its routing there blocks in each step of one token."""

    def __init__(self, path):
        os.mkfifo(path)
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            while True:
                os.write(self._pipe, b"\n" * 4096)
        self._closing = threading.Event()
        self._reader = threading.Thread(target=self._read)

    def _read(self):
        while not self._closing.wait(0.01):
            with suppress(BlockingIOError):
                os.read(self._pipe, 1 << 20)

    def release(self):
        self._reader.start()

    def close(self):
        self._closing.set()
        if self._reader.is_alive():
            self._reader.join()
        os.close(self._pipe)


@contextmanager
def braked_server(moe_model, pipe_path, *flags):
    """Yields a Server with JSON logs, on which no request ends before `brake.release()`.

    It runs one sequence at a time, so that every decode step has one token. A request must ask for
    at least two.
    """
    brake = Brake(pipe_path)
    tracing = ("--expert-cache", "1MiB", "--trace-routing", pipe_path, "--max-batch", 1)
    try:
        with Server(moe_model, "--threads", 1, "--log-format", "json", *tracing, *flags) as server:
            server.brake = brake
            yield server
    finally:
        brake.close()


def log_lines(server, event=None):
    """The lines of a JSON log. Each has to parse, whichever are asked for."""
    lines = [json.loads(line) for line in server.log().split("\n")[:-1]]
    return [line for line in lines if event in (None, line["event"])]


def open_sequences(server):
    now = server.metrics()
    return now["spillway_requests_running"] + now["spillway_requests_waiting"]


def port_is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
