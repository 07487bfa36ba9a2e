"""A real server whose engine is paused in the middle of a step until the test resumes it."""

import json
import os
import socket
import threading
from contextlib import contextmanager, suppress

from tests.support.server import Server


class FullPipe:
    """A server that traces its routing to this pipe blocks in each step of one token."""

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

    def drain(self):
        self._reader.start()

    def close(self):
        self._closing.set()
        if self._reader.is_alive():
            self._reader.join()
        os.close(self._pipe)


@contextmanager
def paused_server(moe_model, pipe_path, *flags):
    """Yields a Server with JSON logs, on which no request ends before `resume()`.

    It runs one sequence at a time, so that every decode step has one token. A request must ask for
    at least two.
    """
    pipe = FullPipe(pipe_path)
    tracing = ("--expert-cache", "1MiB", "--trace-routing", pipe_path, "--max-batch", 1)
    try:
        with Server(moe_model, "--threads", 1, "--log-format", "json", *tracing, *flags) as server:
            server.resume = pipe.drain
            yield server
    finally:
        pipe.close()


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
