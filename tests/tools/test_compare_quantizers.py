"""The comparison of quantizers, rehearsed with a tiny model and without the reference packages."""

import re
import shlex
import subprocess
import sys

import pytest

from scripts.benchmark.program import Failure
from scripts.compare_quantizers.__main__ import print_row
from scripts.compare_quantizers.corpus import cut_windows, make_texts, read_tokenizer
from scripts.compare_quantizers.trials import trial, verdicts
from tests.support.server import COMMAND, ROOT, TIMEOUT

SCRIPT = ROOT / "scripts/compare_quantizers.sh"
ARTICLES = [f"Article {number} says that " + "water runs downhill. " * 20 for number in range(4)]


@pytest.fixture
def tokenizer(tiny_model):
    return read_tokenizer(tiny_model)


def test_the_texts_are_whole_windows_of_different_articles(tokenizer):
    texts = make_texts(["Too short.", *ARTICLES], tokenizer, 2, 32)
    assert [re.findall(r"\d", text) for text in texts] == [["0", "2"], ["1", "3"]]
    for text in texts:
        assert list(map(len, cut_windows(text, tokenizer, 32))) == [32, 32]
    with pytest.raises(Failure, match="do not fill 3 windows"):
        make_texts(ARTICLES, tokenizer, 3, 32)


@pytest.mark.parametrize(
    ("perplexities", "expected"),
    [
        ({"rtn-4": 20, "awq-4": 19.9, "gptq-4": 20, "hqq-4": 21, "gptq-3": 30}, [True, False]),
        ({"rtn-4": 20, "rtn-4-symmetric": 22, "gptq-4-symmetric": 21}, [False]),
        ({"hqq-4": 101.9, "hqq-4-reference": 100}, [True]),
        ({"hqq-4": 102.1, "hqq-4-reference": 100}, [False]),
        ({"gptq-4-act-order": 9, "gptq-4-reference": 10, "gptq-4-act-order-reference": 8}, [False]),
    ],
)
def test_each_trial_is_judged_against_its_own_rivals(perplexities, expected):
    found = verdicts({trial(name): value for name, value in perplexities.items()})
    assert [met for _, met in found] == expected


@pytest.mark.parametrize(
    "name", ["rtn", "rtn-5", "awq-4-reference", "hqq-4-act-order", "awq-4-symmetric"]
)
def test_a_trial_that_cannot_run_is_refused(name):
    with pytest.raises(ValueError, match=name):
        trial(name)


def test_wide_figures_stay_apart(capsys):
    record = {"perplexity": 1e9, "kl_divergence": 1e4, "bytes": 2**45, "seconds": 1e9}
    print_row("gptq-2-act-order-symmetric-reference", record)
    figures = capsys.readouterr().out.split()[1:]
    assert figures == ["1000000000.000", "10000.0000", "33554432.0", "1000000000"]


def test_a_run_measures_resumes_and_reports_a_miss(tiny_model, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setenv("SPILLWAY", shlex.join(COMMAND))
    monkeypatch.setenv("REFERENCE_PYTHON", sys.executable)
    calibration, held_out = make_texts(ARTICLES, tokenizer, 2, 32)
    (tmp_path / "calibration.txt").write_text(calibration)
    (tmp_path / "held-out.txt").write_text(held_out)

    def compare(*more):
        flags = [f"--model={tiny_model}", f"--folder={tmp_path}", "--threads=1", "--windows=2"]
        command = [SCRIPT, *flags, "--window-tokens=32", *more]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)

    done = compare("rtn-8", "gptq-2")
    assert done.returncode == 0, done.stderr
    fine, coarse = re.findall(r"^\w+-\d +\S+ +(\S+) +(\S+)", done.stdout, re.MULTILINE)
    assert float(fine[0]) < float(coarse[0]) and float(fine[1]) > float(coarse[1])

    (tmp_path / "gptq-2-reference.made.json").write_text("{}")
    (tmp_path / "gptq-2-reference.kl.json").write_text('{"kl_divergence": 0}')
    (tmp_path / "gptq-2-reference.score.json").write_text('{"perplexity": 1}')
    done = compare("gptq-2", "gptq-2-reference")
    assert done.returncode == 1 and "MISSED  gptq-2 is +" in done.stdout
    assert "other settings" in compare("--group-size=32").stderr
