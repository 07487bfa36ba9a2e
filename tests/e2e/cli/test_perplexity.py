"""`spillway perplexity`, against the same sums over transformers' logits."""

import json
import random
import shutil
import string
import subprocess
from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer, processors

from tests.parity.models.expert_cases import MIXTRAL, random_expert_model
from tests.parity.models.model_cases import POSITIONS, VOCABULARY, Case, random_model
from tests.support.server import COMMAND, TIMEOUT, spillway

# Longer than a step on the CPU, so that a window takes several.
WINDOW = 300
LONG_LLAMA = Case("llama", shape={"max_position_embeddings": 512})
DRAW = random.Random(0)
TEXT = "".join(DRAW.choices(string.ascii_lowercase + "      \n.é", k=1000))


@pytest.fixture(scope="module")
def save(tiny_model, tmp_path_factory):
    """Writes a model with the tiny tokenizer, which may be made to add BOS."""

    def write(model, with_bos=False):
        folder = tmp_path_factory.mktemp("scored")
        model.save_pretrained(folder)
        tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
        if with_bos:
            bos = [("<|im_start|>", VOCABULARY - 2)]
            tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", None, bos)
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "text.txt").write_text(TEXT)
        return folder

    return write


@pytest.fixture(scope="module")
def llama(save):
    return save(random_model(LONG_LLAMA))


@pytest.fixture(scope="module")
def on_cpu(tiny_server):
    """The CPU's bounds are about four times its errors. A GPU rounds its activations."""
    return tiny_server.on_cpu()


def windows_of(folder, length):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    opening, ids = tokenizer.encode("").ids, tokenizer.encode(TEXT, add_special_tokens=False).ids
    step = length - len(opening)
    return [opening + ids[first : first + step] for first in range(0, len(ids), step)]


@torch.no_grad()
def predictions(model, windows):
    """The log-probabilities before each scored token, and that token's loss."""
    rows = torch.cat([model(torch.tensor([window])).logits[0, :-1] for window in windows])
    rows = rows.double().log_softmax(-1)
    targets = torch.tensor([token for window in windows for token in window[1:]])
    return rows, -rows.gather(1, targets[:, None])[:, 0]


def standard_error(values):
    return values.std().item() / len(values) ** 0.5


def command(folder, *flags):
    return ["perplexity", "--model", folder, "--text", folder / "text.txt", "--threads", 1, *flags]


def score(folder, *flags):
    return json.loads(spillway(*command(folder, "--json", *flags)))


def refusal(folder, *flags):
    arguments = [*COMMAND, *map(str, command(folder, *flags))]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=TIMEOUT)
    assert (done.returncode, done.stdout, done.stderr.count("spillway: ")) == (1, "", 1), done
    return done.stderr


@pytest.mark.parametrize(
    ("case", "with_bos", "flags", "length", "count"),
    [
        (LONG_LLAMA, True, ["--window-tokens", WINDOW], WINDOW, None),
        (LONG_LLAMA, False, ["--window-tokens", 2, "--windows", 40], 2, 40),
        (Case("gpt2"), False, [], POSITIONS, None),
    ],
)
def test_perplexity_is_that_of_transformers(save, on_cpu, case, with_bos, flags, length, count):
    model = random_model(case)
    folder = save(model, with_bos)
    windows = windows_of(folder, length)[:count]
    _, losses = predictions(model, windows)
    found = score(folder, *flags)
    assert (found["tokens"], found["windows"]) == (len(losses), len(windows))
    expected = losses.mean().exp().item()
    assert found["perplexity"] == pytest.approx(expected, rel=4e-4 if on_cpu else 2e-3)
    error = expected * standard_error(losses)
    assert found["perplexity_error"] == pytest.approx(error, rel=1e-3 if on_cpu else 5e-3)


# The small budget makes the engines take their logits in several chunks.
@pytest.mark.parametrize("flags", [[], ["--device", "cpu", "--memory-budget", "8MiB"]])
@torch.no_grad()
def test_divergence_is_that_of_transformers(save, flags):
    # A vocabulary that is no multiple of 16 has padding between its rows of logits.
    reference, model = random_model(LONG_LLAMA), random_model(LONG_LLAMA)
    for each in (reference, model):
        each.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
    # A sharper head makes the divergence differ by its direction.
    model.lm_head.weight *= 2
    model.model.layers[1].mlp.down_proj.weight *= 0.5
    folder = save(model)
    windows = windows_of(folder, WINDOW)
    rows, losses = predictions(model, windows)
    true_rows, true_losses = predictions(reference, windows)
    divergences = (true_rows.exp() * (true_rows - rows)).sum(-1)
    ratio = (losses - true_losses).mean().exp().item()
    expected = {
        "perplexity": losses.mean().exp().item(),
        "reference_perplexity": true_losses.mean().exp().item(),
        "perplexity_ratio": ratio,
        "perplexity_ratio_error": ratio * standard_error(losses - true_losses),
        "kl_divergence": divergences.mean().item(),
        "kl_divergence_error": standard_error(divergences),
        "kl_divergence_p99": divergences.quantile(0.99, interpolation="higher").item(),
        "kl_divergence_max": divergences.max().item(),
    }
    found = score(folder, "--reference", save(reference), "--window-tokens", WINDOW, *flags)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=5e-3)
    agreement = (rows.argmax(-1) == true_rows.argmax(-1)).double().mean().item()
    assert 0.2 < agreement < 0.9
    assert found["top_token_agreement"] == pytest.approx(agreement, abs=0.01)


def test_flags_that_cost_precision_leave_the_reference_alone(llama):
    same = score(llama, "--reference", llama)
    assert (same["kl_divergence_max"], same["top_token_agreement"]) == (0, 1)
    for flags in (["--quantize", "hqq"], ["--kv-bits", 8], ["--head-bits", 8]):
        found = score(llama, "--reference", llama, *flags)
        assert found["kl_divergence"] > 0
        assert found["reference_perplexity"] == same["perplexity"] != found["perplexity"]
    text = spillway(*command(llama, "--reference", llama))
    assert f"Perplexity     {same['perplexity']:.4f} ± " in text and "top token 100.00%" in text


def test_offloaded_experts_are_scored(save, on_cpu, tmp_path):
    model = random_expert_model(MIXTRAL)
    folder = save(model)
    _, losses = predictions(model, windows_of(folder, POSITIONS))
    offloading = ("--expert-cache", 0, "--host-memory", 0, "--expert-folder", tmp_path)
    found = score(folder, "--reference", folder, *offloading)
    assert list(tmp_path.iterdir()) and found["kl_divergence"] < 1e-4
    expected = losses.mean().exp().item()
    assert found["perplexity"] == pytest.approx(expected, rel=4e-3 if on_cpu else 0.01)


def test_a_reference_that_reads_text_differently_is_refused(llama, save, tmp_path):
    model = random_model(LONG_LLAMA)
    assert "--reference: its tokenizer" in refusal(llama, "--reference", save(model, with_bos=True))
    swapped = shutil.copytree(llama, tmp_path / "swapped")
    settings = json.loads((swapped / "tokenizer.json").read_text())
    vocabulary = settings["model"]["vocab"]
    vocabulary["Q"], vocabulary["Z"] = vocabulary["Z"], vocabulary["Q"]
    (swapped / "tokenizer.json").write_text(json.dumps(settings))
    assert "--reference: its tokenizer" in refusal(llama, "--reference", swapped)
    model.resize_token_embeddings(VOCABULARY + 16, mean_resizing=False)
    assert "has 1040 tokens, and the model's 1024" in refusal(llama, "--reference", save(model))


def test_bad_input_gets_its_cause(llama, save, tmp_path):
    (tmp_path / "blank.txt").write_text("\n")
    assert "has no text" in refusal(llama, "--text", tmp_path / "blank.txt")
    assert "use 512 or less" in refusal(llama, "--window-tokens", 513)
    assert "--reference: " in refusal(llama, "--reference", tmp_path / "absent")
    assert "two models need" in refusal(llama, "--reference", llama, "--memory-budget", "3MiB")
    short = random_model(replace(LONG_LLAMA, shape={}))
    assert "use 256 or less" in refusal(llama, "--reference", save(short), "--window-tokens", 257)
    short.model.norm.weight.data[0] = torch.nan
    assert "the reference gives logits that" in refusal(llama, "--reference", save(short))
