"""The check of GGUF files against llama.cpp, rehearsed with a tiny model and stand-in tools."""

import json
import math
import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from scripts.compare_gguf.checks import Findings, first_difference, perplexity_of
from tests.support.server import COMMAND, ROOT, TIMEOUT, spillway

GOOD = Findings(9, None, 20.19, 20, 1049, 1000, "Paris.", "stop")


def test_a_disagreement_fails_the_run(tmp_path):
    spillway("bench", "--write-model", "tiny", "--format", "q4_k_m", "--out", tmp_path)
    # Without a space before them, letters are tokenized as their bytes.
    (tmp_path / "text").write_text("abcdefghijklmnop\n")
    ids = [*b"abcdefghijklmnoP"]
    for tool, said in (("tokenize", ids), ("perplexity", "Final estimate: PPL = 2.5 +/- 0.1")):
        (tmp_path / f"llama-{tool}").write_text(f"#!/bin/sh\necho '{said}'")
        (tmp_path / f"llama-{tool}").chmod(0o755)
    model = tmp_path / "tiny-Q4_K_M.gguf"
    sizes = ("--windows=2", "--window-tokens=8")
    done = subprocess.run(
        [sys.executable, "-m", "scripts.compare_gguf", model, "--text", tmp_path / "text", *sizes],
        env=os.environ | {"SPILLWAY": shlex.join(COMMAND), "LLAMA_CPP_BIN": str(tmp_path)},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "against 2.500" in done.stdout
    assert "token 15 differs; the perplexity differs" in done.stdout


def test_only_the_second_half_of_each_window_is_scored():
    prompts = []

    class Server:
        def request(self, _path, body):
            prompts.append(body["prompt"])
            scores = [None, *(-token for token in body["prompt"][1:]), -999]
            return json.dumps({"choices": [{"logprobs": {"token_logprobs": scores}}]})

    found = perplexity_of(Server(), list(range(12)), [77], 6)
    assert prompts == [[77, 1, 2, 3, 4, 5], [77, 7, 8, 9, 10, 11]]
    assert math.log(found) == pytest.approx((4 + 5 + 10 + 11) / 4)


@pytest.mark.parametrize(
    "change",
    [
        {"first_difference": first_difference([1, 2], [1, 2, 3])},
        {"perplexity": 20.21},
        {"perplexity": 19.79},
        {"perplexity": math.nan},
        {"loaded_bytes": 1051},
        {"finish_reason": "length"},
        {"answer": "Paris.<|im_end|>"},
    ],
)
def test_each_check_can_fail(change):
    assert not GOOD.faults() and len(replace(GOOD, **change).faults()) == 1
