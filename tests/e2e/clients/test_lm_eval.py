"""lm-eval's four kinds of request, through the server and through its own transformers back end."""

import huggingface_hub.constants
import numpy as np
import pytest

from tests.e2e.clients.manual import OFFLINE, example
from tests.support import bounds
from tests.support.server import BASE_MODEL, ROOT


@pytest.fixture(scope="module")
def reports(base_server, tmp_path_factory):
    """lm-eval's report on the server, and then its report on transformers."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        patch.setenv("HF_DATASETS_CACHE", str(tmp_path_factory.mktemp("datasets")))
        # Another test may have imported it, and so read the variable, already.
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        patch.chdir(ROOT)
        names = {}
        exec(example("import lm_eval", base_server), names)
        reference = names["lm_eval"].simple_evaluate(
            model="hf",
            model_args={"pretrained": BASE_MODEL, "dtype": "float32"},
            device="cpu",
            tasks=names["manager"].all_tasks,
            task_manager=names["manager"],
            batch_size=8,
            bootstrap_iters=0,
        )
    return names["report"], reference


def responses(report, task):
    return [response for sample in report["samples"][task] for (response,) in sample["resps"]]


def scored_texts(report, task):
    return [
        arguments[-1] for sample in report["samples"][task] for arguments in sample["arguments"]
    ]


@pytest.mark.parametrize(("task", "count"), [("next_words", 6), ("best_choice", 18)])
def test_continuations_are_scored_alike(reports, base_server, task, count):
    served, expected = (np.array(responses(report, task)) for report in reports)
    tokens = np.array([len(base_server.tokenize(text)) for text in scored_texts(reports[0], task)])
    errors = np.abs(served[:, 0] - expected[:, 0]) / tokens
    assert len(errors) == count
    bounds.LM_EVAL.check(base_server, errors)
    is_greedy = served[:, 1].tolist()
    assert is_greedy == expected[:, 1].tolist() and set(is_greedy) == {False, True}


def test_whole_passages_are_scored_alike(reports, base_server):
    served, expected = (np.array(responses(report, "whole_passage")) for report in reports)
    tokens = [len(base_server.tokenize(text)) for text in scored_texts(reports[0], "whole_passage")]
    assert len(tokens) == 2
    for mean_error in np.abs(served - expected) / tokens:
        bounds.LM_EVAL.check(base_server, [mean_error])


def test_generations_are_equal(reports):
    served, expected = (responses(report, "continuation") for report in reports)
    assert served == expected and served[0] == " Friday"


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("next_words", "acc"),
        ("best_choice", "acc"),
        ("best_choice", "acc_norm"),
        ("continuation", "exact_match"),
    ],
)
def test_accuracies_are_equal(reports, task, metric):
    served, expected = (report["results"][task][f"{metric},none"] for report in reports)
    assert served == expected > 0
