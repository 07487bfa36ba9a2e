"""Huge prompts: what they cost the tokenizer, and how those beyond the context are refused."""

import json
import re

import pytest

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server

CONTEXT = 32768
MOST_SPACES = 128  # in one token


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_scripted_model(tmp_path_factory.mktemp("spaces"), "Hi.")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    for run in ("Ġ" * 2**power for power in range(7)):
        vocab[run + run] = len(vocab)
        merges.append([run, run])
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(folder, "--threads", 1) as running:
        yield running


def test_a_run_of_spaces_takes_a_few_times_its_size(server):
    size = 12 << 20
    before = server.process_bytes("VmHWM")
    tokens = server.tokenize(" " * size)
    assert (len(tokens), len(set(tokens))) == (size // MOST_SPACES, 1)
    assert server.process_bytes("VmHWM") - before < 12 * size


def counted(server, path, body):
    error = server.refusal(path, body)
    assert error["code"] == "context_length_exceeded"
    return re.search(r"the prompt has (at least )?(\d+) tokens", error["message"]).groups()


@pytest.mark.parametrize("unit", ["a", "a1"])
def test_tokenizing_ends_soon_after_the_context_is_full(server, unit):
    text = unit * 1_000_000
    for path, body in [
        ("/v1/completions", {"prompt": ["Hi", text, text]}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}]}),
    ]:
        inexact, count = counted(server, path, body)
        assert inexact and CONTEXT < int(count) < 2 * CONTEXT


def test_a_prompt_that_is_a_little_too_long_is_counted_exactly(server):
    assert counted(server, "/v1/completions", {"prompt": "a" * 33000}) == (None, "33000")


def test_a_conversation_longer_than_the_context_is_refused_before_its_stream(server):
    messages = [{"role": "user", "content": "x" * (CONTEXT + 1)}]
    phrase = "This model's maximum context length is"
    for path, field in [("/v1/chat/completions", "messages"), ("/v1/responses", "input")]:
        assert phrase in server.refusal(path, {field: messages, "stream": True})["message"]
    with connect(server) as stub, fails_with("INVALID_ARGUMENT", phrase):
        next(stub.ChatStream(pb.ChatRequest(messages=messages)))
