"""A dense torch file of GPT-J-6B's size, as gptq-gptj leaves it. Writes 11 GiB."""

import shutil
import subprocess

import pytest

from tests.gpu.card import GIB, OtherGpuUser
from tests.support.sequences import assert_rescored, generate, random_prompt
from tests.support.server import COMMAND, TIMEOUT, Server

PROMPT = random_prompt(200)


@pytest.fixture(scope="module")
def gptj(tmp_path_factory, tiny_model):
    """The file, the folder for --base, and transformers' log-probabilities for the prompt."""
    import torch
    from transformers import GPTJConfig, GPTJForCausalLM

    if not torch.cuda.is_available():
        pytest.skip("needs a torch that runs on the GPU")
    file = tmp_path_factory.mktemp("weights") / "GPTJQ.pt"
    base = tmp_path_factory.mktemp("base")
    config = GPTJConfig(bos_token_id=0, eos_token_id=0)
    config.save_pretrained(base)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tiny_model / name, base)
    torch.manual_seed(0)
    with torch.device("cuda"), torch.no_grad():
        model = GPTJForCausalLM(config).eval()
        tokens = torch.tensor(PROMPT)
        logprobs = model(tokens[None]).logits[0, :-1].log_softmax(-1)
        expected = logprobs.gather(1, tokens[1:, None])[:, 0].tolist()
    torch.save(model.half().state_dict(), file)
    del model
    torch.cuda.empty_cache()
    assert file.stat().st_size > 11 * GIB
    yield file, base, expected
    file.unlink()


def test_it_serves_as_transformers_runs_it(gptj):
    file, base, expected = gptj
    with Server(file, "--base", base) as server:
        assert_rescored(server, PROMPT[:1], PROMPT[1:], expected)


def test_a_small_budget_is_told_to_quantize_and_then_serves(gptj):
    file, base, _ = gptj
    flags = ("--base", base, "--memory-budget", "8GiB")
    arguments = ("serve", "--model", file, *flags, "--http-port", 0, "--grpc-port", 0)
    refused = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=TIMEOUT
    )
    print(refused.stderr)
    assert refused.returncode == 1 and "--quantize hqq" in refused.stderr

    with OtherGpuUser() as card:
        before = card.free_bytes()
        with Server(file, *flags, "--quantize", "hqq") as server:
            print(server.log().split("\n\n")[0])
            assert_rescored(server, PROMPT, *generate(server, PROMPT, 100))
            assert before - card.free_bytes() < 9 * GIB
