"""Runs Spillway's commands with pipes, and without the SPILLWAY_* variables of the test run."""

import json
import os
import re
import select
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

from tests.support.server import COMMAND, TIMEOUT

FREE_PORTS = ("--http-port", "0", "--grpc-port", "0")
ON_CPU = ("--device", "cpu", "--threads", "1")


@contextmanager
def started(*arguments, env=None, **streams):
    inherited = {name: value for name, value in os.environ.items() if "SPILLWAY_" not in name}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, env=inherited | (env or {}), bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def run(*arguments, env=None, feed=""):
    with started(*arguments, env=env) as process:
        output, log = process.communicate(feed.encode(), timeout=TIMEOUT)
    return process.returncode, output.decode(), log.decode()


def refusal(*arguments, env=None):
    code, output, log = run(*arguments, env=env)
    assert code in (1, 2), log
    assert output == ""
    assert log.startswith("spillway: ") and log.count("\n") == 1 and len(log) < 400, log
    return log


def read_until(stream, pattern):
    text = b""
    while not re.search(pattern.encode(), text, re.DOTALL):
        assert select.select([stream], [], [], TIMEOUT)[0], text
        more = os.read(stream.fileno(), 65536)
        assert more, text
        text += more
    return text.decode(errors="replace")


@contextmanager
def serving(*arguments, env=None):
    with started("serve", *ON_CPU, *FREE_PORTS, *arguments, env=env) as process:
        process.log = read_until(process.stderr, r"curl .*}'\n")
        process.url = "http://" + re.search(r"HTTP on (\S+),", process.log)[1]
        yield process


def fetch(url, body=None, key=""):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(request, timeout=TIMEOUT)
