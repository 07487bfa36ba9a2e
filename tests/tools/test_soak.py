"""The short form of scripts/soak.sh, which exits with 1 on any fault that its audit finds."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.server import COMMAND, ROOT, TIMEOUT


def soak(*arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"SPILLWAY": shlex.join(COMMAND), "PATH": path}
    command = [ROOT / "scripts/soak.sh", *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=3 * TIMEOUT)


def test_a_short_soak_finds_no_fault_and_probes_answer_beside_1000_streams():
    # Under ASan, resident memory is mostly its own records. It looks for leaks at the exit instead.
    sanitized = ("--growth", 1024) if "ASAN_OPTIONS" in os.environ else ()
    done = soak(6, "--pace", 40, *sanitized)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) cached", done.stdout)[1]) > 0
    assert re.search(r"^1000 streams +/health .* /metrics ", done.stdout, re.MULTILINE)


def test_a_flag_that_the_server_refuses_is_reported():
    done = soak(1, "--max-batch", "many")
    assert done.returncode == 1 and "--max-batch" in done.stdout
