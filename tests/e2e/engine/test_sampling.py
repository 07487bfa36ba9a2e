"""Each sampling and stopping field has its effect. The tiny model's first 256 ids are bytes."""

import json
import math
import shutil
from collections import Counter

import pytest

from tests.support.grpc_client import connect, pb
from tests.support.server import Server, token_ids

PROMPT = list(b"Once upon a time")
HI = [{"role": "user", "content": "Hi"}]
EOS = 1023
AS_IDS = {"return_tokens_as_token_ids": True}


def sample(server, **fields):
    settings = {"prompt": PROMPT, "max_tokens": 24, "temperature": 1, "ignore_eos": True}
    return server.generate_ids(**settings | fields)


def draws(server, **fields):
    """How often each token comes first, in 256 tries."""
    body = {"prompt": PROMPT, "max_tokens": 1, "n": 256, "seed": 1, "logprobs": 0, **AS_IDS}
    choices = server.call("/v1/completions", body | fields)["choices"]
    return Counter(token_ids(choice)[0] for choice in choices)


@pytest.fixture(scope="module")
def likeliest(tiny_server):
    """The first token's top 20, as (id, probability), likeliest first."""
    choice = tiny_server.complete(prompt=PROMPT, max_tokens=1, logprobs=20, **AS_IDS)
    top = choice["logprobs"]["top_logprobs"][0]
    return [(int(name.split(":")[1]), math.exp(logprob)) for name, logprob in top.items()]


def test_a_seed_fixes_the_output(tiny_server):
    seeds = (0, 1, -1, 2**63, 2**64 - 2)
    outputs = [sample(tiny_server, seed=seed) for seed in seeds]
    assert outputs == [sample(tiny_server, seed=seed) for seed in seeds]
    assert len(set(map(tuple, outputs))) == len(seeds)
    assert sample(tiny_server) != sample(tiny_server)


@pytest.mark.parametrize(
    "fields", [{"top_k": 1}, {"top_p": 1e-9}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-30}]
)
def test_the_narrowest_settings_are_greedy(tiny_server, fields):
    assert sample(tiny_server, **fields) == sample(tiny_server, temperature=0)


def test_top_k_keeps_exactly_the_likeliest(tiny_server, likeliest):
    assert set(draws(tiny_server, top_k=3, temperature=5)) == {id for id, _ in likeliest[:3]}


def test_draws_follow_the_biased_distribution(tiny_server, likeliest):
    (first, first_chance), (second, second_chance) = likeliest[:2]
    bias = {first: 50, second: 50 + math.log(first_chance / second_chance / 3)}
    counts = draws(tiny_server, logit_bias=bias)
    assert set(counts) == {first, second}
    assert abs(counts[first] - 192) < 35  # five standard deviations


def test_logprobs_are_from_before_the_temperature_and_the_bias(tiny_server, likeliest):
    token, chance = likeliest[5]
    choice = tiny_server.complete(
        prompt=PROMPT, max_tokens=1, temperature=0.5, logit_bias={token: 100}, logprobs=0
    )
    assert choice["logprobs"]["token_logprobs"] == [pytest.approx(math.log(chance), abs=1e-4)]


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_a_penalty_takes_its_amount_from_a_generated_token(tiny_server, penalty):
    # Each greedy choice must be the best once the penalty is applied to the model's own scores.
    fields = {"prompt": PROMPT, "max_tokens": 60, "ignore_eos": True, "logprobs": 20, **AS_IDS}
    scores = tiny_server.complete(**fields, **{penalty: -0.5})["logprobs"]
    seen = Counter()
    for token, top in zip(scores["tokens"], scores["top_logprobs"], strict=True):
        times = {name: seen[name] if "freq" in penalty else min(seen[name], 1) for name in top}
        adjusted = {name: top[name] + 0.5 * times[name] for name in top}
        assert adjusted[token] == pytest.approx(max(adjusted.values()), abs=1e-4)
        seen[token] += 1
    assert scores["tokens"] != tiny_server.complete(**fields)["logprobs"]["tokens"]


def test_a_high_repetition_penalty_avoids_the_prompt_and_the_output(tiny_server):
    prompt = PROMPT + sample(tiny_server, temperature=0)
    output = sample(
        tiny_server, prompt=prompt, temperature=0, repetition_penalty=100, max_tokens=99
    )
    assert len(set(output) - set(prompt)) == 99


@pytest.mark.parametrize(
    ("fields", "length", "reason"),
    [
        ({}, 1, "stop"),
        ({"min_tokens": 3}, 4, "stop"),
        ({"ignore_eos": True}, 16, "length"),
        ({"ignore_eos": True, "stop_token_ids": [EOS]}, 1, "stop"),
    ],
)
def test_min_tokens_and_ignore_eos_override_the_end_token(tiny_server, fields, length, reason):
    choice = tiny_server.complete(prompt=PROMPT, logit_bias={EOS: 100}, logprobs=0, **fields)
    assert (len(choice["logprobs"]["tokens"]), choice["finish_reason"]) == (length, reason)


@pytest.mark.parametrize("max_tokens", [1, 50, 51, 52])
def test_streamed_text_equals_unstreamed_when_characters_span_tokens(tiny_server, max_tokens):
    # Only the two bytes of "é" are drawn, in any order.
    body = {"prompt": PROMPT, "seed": 3, "temperature": 2, "max_tokens": max_tokens}
    body["logit_bias"] = dict.fromkeys("é".encode(), 100)
    expected = bytes(tiny_server.generate_ids(**body)).decode(errors="replace")
    chunks = tiny_server.stream("/v1/completions", body)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == expected
    assert tiny_server.complete(**body)["text"] == expected
    assert "é" in expected or max_tokens == 1


@pytest.mark.parametrize("max_tokens", [1, 30, 31])
def test_characters_that_span_tokens_come_whole_in_chat(tiny_server, max_tokens):
    sampling = {"seed": 3, "temperature": 2, "logit_bias": dict.fromkeys("é".encode(), 100)}
    request = pb.ChatRequest(messages=HI, sampling=sampling, stopping={"max_tokens": max_tokens})
    with connect(tiny_server) as stub:
        pieces = [choice for reply in stub.ChatStream(request) for choice in reply.choices]
    drawn = bytes(token for piece in pieces for token in piece.token_ids)
    assert "".join(piece.text for piece in pieces) == drawn.decode(errors="replace")

    body = {"messages": HI, "max_tokens": max_tokens, "logprobs": True, **sampling}
    choices = [chunk["choices"][0] for chunk in tiny_server.stream("/v1/chat/completions", body)]
    entries = [entry for choice in choices for entry in choice["logprobs"]["content"]]
    drawn = bytes(byte for entry in entries for byte in entry["bytes"])
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    assert text == drawn.decode(errors="replace") and ("é" in text or max_tokens == 1)


def test_part_of_a_character_is_named_by_its_bytes(tiny_server):
    choice = tiny_server.complete(prompt="é", max_tokens=0, echo=True, logprobs=0)
    assert choice["logprobs"]["tokens"] == [r"bytes:\xc3", r"bytes:\xa9"]


def test_streamed_choices_are_told_apart_by_index(tiny_server):
    body = {"prompt": ["a", "b"], "n": 2, "max_tokens": 5, "echo": True, "ignore_eos": True}
    texts, finishes = [""] * 4, []
    for chunk in tiny_server.stream("/v1/completions", body):
        (choice,) = chunk["choices"]
        texts[choice["index"]] += choice["text"]
        finishes += [choice["index"]] if choice["finish_reason"] else []
    assert [text[0] for text in texts] == list("aabb")
    assert len(set(texts)) == 4 and sorted(finishes) == [0, 1, 2, 3]


def test_generation_config_fills_in_what_a_request_leaves_out(tiny_model, tiny_server, tmp_path):
    greedy = sample(tiny_server, temperature=0)
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    defaults = {"top_k": 1, "eos_token_id": [EOS, greedy[0]], "max_new_tokens": 20}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    with Server(folder, "--threads", 1) as server:
        assert sample(server, max_tokens=None) == greedy[:20]
        assert sample(server, top_k=0, seed=1) == sample(tiny_server, seed=1)
        assert sample(server, ignore_eos=False) == greedy[:1]


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_generation_config_gives_penalties_too(tiny_model, tiny_server, tmp_path, penalty):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({penalty: -2, "min_new_tokens": 3}))
    plain = sample(tiny_server, temperature=0)
    penalized = sample(tiny_server, temperature=0, **{penalty: -2})
    assert penalized != plain
    with Server(folder, "--threads", 1) as server:
        assert sample(server, temperature=0) == penalized
        assert sample(server, temperature=0, **{penalty: 0}) == plain
        ending = {"ignore_eos": False, "logit_bias": {EOS: 100}}
        assert len(sample(server, **ending)) == 4
        assert len(sample(server, **ending, max_tokens=2)) == 2
        assert len(sample(server, **ending, min_tokens=0)) == 1


def test_generation_config_gives_stop_strings_and_suppressed_tokens(
    tiny_model, tiny_server, tmp_path
):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    likeliest = sample(tiny_server, temperature=0)[0]
    config = {"stop_strings": "xxx", "suppress_tokens": [likeliest]}
    (folder / "generation_config.json").write_text(json.dumps(config))
    with Server(folder, "--threads", 1) as server:
        assert likeliest not in sample(server, temperature=0)
        assert sample(server, temperature=0, logit_bias={likeliest: 0})[0] == likeliest
        exes = {"prompt": "Hi", "logit_bias": {ord("x"): 100}, "max_tokens": 5}
        assert server.complete(**exes)["text"] == ""
        assert server.complete(**exes, stop="y")["text"] == "xxxxx"
        assert server.complete(**exes, guided_regex="x{4}")["text"] == "xxxx"


def test_generation_ends_with_length_where_the_context_does(tiny_model):
    with Server(tiny_model, "--threads", 1, "--max-context", 64) as server:
        for room in (10, 1, 0):
            body = {"prompt": [1] * (64 - room), "max_tokens": 10**12, "ignore_eos": True}
            reply = server.call("/v1/completions", body)
            assert reply["usage"]["completion_tokens"] == room
            assert reply["choices"][0]["finish_reason"] == "length"
        assert server.refusal("/v1/completions", {"prompt": [1] * 65})["param"] == "prompt"
