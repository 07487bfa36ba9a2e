"""guidellm's own command, run to its end."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.e2e.clients.manual import OFFLINE, example
from tests.support.server import TIMEOUT

REQUESTS, OUTPUT_TOKENS = 8, 8


def test_a_run_completes_with_no_errored_request(chat_server, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | OFFLINE | {"PATH": path, "GUIDELLM__MAX_WORKER_PROCESSES": "1"}
    before = chat_server.outcomes("completed")
    done = subprocess.run(
        ["sh", "-c", "exec " + example("guidellm", chat_server)],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    (run,) = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    totals = {"successful": REQUESTS, "errored": 0, "incomplete": 0, "total": REQUESTS}
    assert run["metrics"]["request_totals"] == totals
    assert chat_server.outcomes("completed") == before + REQUESTS
    requests = run["requests"]["successful"]
    # guidellm times the chunks that have text. With ignore_eos, some tokens may have none.
    chunks = [request["info"]["timings"]["token_iterations"] for request in requests]
    assert max(chunks) == OUTPUT_TOKENS
    for request in requests:
        assert request["output_metrics"]["text_tokens"] == OUTPUT_TOKENS
        messages = json.loads(request["request_args"])["body"]["messages"]
        count = chat_server.call("/tokenize", {"messages": messages})["count"]
        assert request["input_metrics"]["text_tokens"] == count
