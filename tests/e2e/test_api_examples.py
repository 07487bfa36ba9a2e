"""Runs the examples of docs/api.md as they are printed, against the default model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/api.md").read_text()


def run_example(opening, server, folder):
    pattern = rf"```(sh|python)\n({re.escape(opening)}.*?)```"
    language, code = re.search(pattern, MANUAL, re.DOTALL).groups()
    code = code.replace(":8000", f":{server.port}").replace(":8001", f":{server.grpc_port}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    return subprocess.check_output([language, "-c", code], cwd=folder, env=env, text=True)


@pytest.mark.parametrize("opening", ["curl", "from openai", "grpcurl"])
def test_a_client_gets_a_sensible_answer(chat_server, tmp_path, opening):
    if opening == "grpcurl" and not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not installed")
    assert "Paris" in run_example(opening, chat_server, tmp_path)


def test_the_python_grpc_client_streams_a_sensible_answer(chat_server, tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    run_example("python -m grpc_tools", chat_server, tmp_path)
    assert "Paris" in run_example("import grpc", chat_server, tmp_path)
