"""Runs each sh and python block of the API's pages as it is printed, with only the ports changed.

It has to succeed, and print something that is no error. A comment on the line before steers it:

    <!-- example: expect="Paris" -->  the output holds this text
    <!-- example: server=tools -->    it asks a model that calls get_weather, not the usual one
    <!-- example: silent -->          it prints nothing, and prepares the blocks after it
    <!-- example: skip -->            it is not run
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.scripted_model import AFTER_RESULT, calls_text, write_scripted_model
from tests.support.server import ROOT, TIMEOUT, Server

# tests/e2e/clients runs those of clients.md.
PAGES = ("api", "responses", "anthropic", "tools", "structured-output", "grpc")
BLOCK = re.compile(r"(?:<!-- example: ([^\n]*) -->\n)?```(sh|python)\n(.*?)```", re.DOTALL)


@dataclass
class Example:
    page: str
    language: str
    code: str
    expect: str = ""
    server: str = "chat"
    silent: bool = False
    skip: bool = False


def examples_of(page):
    examples = []
    for comment, language, code in BLOCK.findall((ROOT / f"docs/{page}.md").read_text()):
        words = (word.partition("=") for word in shlex.split(comment))
        options = {key: value or True for key, _, value in words}
        examples.append(Example(page, language, code, **options))
    assert examples, f"{page}.md has no example"
    return [example for example in examples if not example.skip]


EXAMPLES = [example for page in PAGES for example in examples_of(page)]


def run(example, server, folder):
    code = example.code.replace(":8000", f":{server.port}").replace(":8001", f":{server.grpc_port}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    command = ["python", "-c", code] if example.language == "python" else ["sh", "-ec", code]
    return subprocess.check_output(command, cwd=folder, env=env, text=True, timeout=TIMEOUT)


@pytest.fixture(scope="module")
def tools_server(tmp_path_factory):
    call = calls_text("hermes", ("get_weather", {"city": "Paris"}))
    model = write_scripted_model(
        tmp_path_factory.mktemp("scripted"),
        f"<think>\nI need the weather.\n</think>\n\n{call}",
        cues={AFTER_RESULT: "It is sunny in Paris."},
        reasoning="model",
    )
    with Server(model, "--threads", 1) as server:
        yield server


@pytest.mark.parametrize(
    "example",
    [example for example in EXAMPLES if not example.silent],
    ids=lambda example: f"{example.page}-{example.language}",
)
def test_an_example_works_as_printed(request, tmp_path, example):
    if "grpcurl" in example.code and not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not installed")
    server = request.getfixturevalue(f"{example.server}_server")
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    for earlier in EXAMPLES[: EXAMPLES.index(example)]:
        if earlier.silent and earlier.page == example.page:
            run(earlier, server, tmp_path)
    output = run(example, server, tmp_path)
    assert output.strip() and example.expect in output and '"error":' not in output
