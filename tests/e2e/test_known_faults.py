"""Faults that users of other servers have reported, as a client or an operator would meet them."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.server import COMMAND, PATIENCE, Server, events, wait_until

HI = [{"role": "user", "content": "Hi"}]
POISON = 1000
# The model must not draw the poison by itself.
BIAS = {"logit_bias": {ord("a"): 100}}
# It takes one system message, which must come first. `hazard` makes it run away.
TEMPLATE = """\
{%- macro again() %}{{ again() }}{% endmacro %}
{%- if hazard == 'loops' %}
    {%- for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}
{%- elif hazard == 'recurses' %}{{ again() }}
{%- elif hazard == 'writes' %}
    {%- set line = 'x' * 99999 %}{% for a in range(99999) %}{{ line }}{% endfor %}
{%- endif %}
{%- for message in messages %}
    {%- if message.role == 'developer' or message.role == 'system' and not loop.first %}
        {{- raise_exception('the system message must come first') }}
    {%- endif %}
    {{- message.role }}:{{ message.content or '' }}
    {%- for call in message.tool_calls or [] %}{{ call.function.arguments.city }}{% endfor %};
{%- endfor %}"""


def edit_tensors(folder, edit):
    for path in folder.glob("*.safetensors"):
        save_file(edit({name: tensor.copy() for name, tensor in load_file(path).items()}), path)


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    """It has the template above, and a token whose embedding is NaN."""

    def poison(tensors):
        if (embedding := tensors.get("model.embed_tokens.weight")) is not None:
            embedding[POISON] = np.nan
        return tensors

    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("models") / "poisoned")
    edit_tensors(folder, poison)
    (folder / "strict.jinja").write_text(TEMPLATE)
    flags = ("--threads", 1, "--chat-template", folder / "strict.jinja", "--stall-timeout", 0.5)
    with Server(folder, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def stub(server):
    with connect(server) as stub:
        yield stub


def prompt_of(server, messages):
    return server.call("/detokenize", server.call("/tokenize", {"messages": messages}))["prompt"]


def test_missing_tensors_end_start_up_with_one_short_message(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "model.safetensors.index.json").unlink()
    edit_tensors(folder, lambda tensors: {k: v for k, v in tensors.items() if "norm" not in k})
    flags = ("--model", folder, "--device", "cpu", "--http-port", "0", "--grpc-port", "0")
    done = subprocess.run(
        [*COMMAND, "serve", *flags], capture_output=True, text=True, timeout=PATIENCE
    )
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and "5 tensors missing" in message
    assert len(re.findall(r"norm\.weight", message)) == 3


def test_non_finite_logits_fail_their_request_alone_and_are_counted(server, stub):
    before = server.metric("spillway_non_finite_failures_total")
    bystander = {"prompt": "Hi", "max_tokens": 200, "stream": True, **BIAS}
    with server.open("/v1/completions", bystander) as response:
        error = server.refusal("/v1/completions", {"prompt": [1, POISON]}, status=500)
        assert "finite" in error["message"]
        body = {"prompt": "Hi", "logit_bias": {POISON: 100}}
        *chunks, last = server.stream("/v1/completions", body)
        assert last == {"error": error} and len(chunks) <= 1
        with fails_with("INTERNAL", "finite"):
            stub.Generate(pb.GenerateRequest(prompt_tokens={"ids": [POISON]}))
        assert "".join(chunk["choices"][0]["text"] for chunk in events(response)) == "a" * 200
    assert server.metric("spillway_non_finite_failures_total") == before + 3
    # These get the pages that held NaN.
    choices = server.call("/v1/completions", {"prompt": "Hi", "n": 32, **BIAS})["choices"]
    assert {choice["text"] for choice in choices} == {"a" * 16}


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


def test_past_tool_arguments_reach_the_template_as_an_object(server, stub):
    arguments = '{"city": "Oslo"}'
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    history = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    assert prompt_of(server, history) == "assistant:Oslo;"
    message = {"role": "assistant", "tool_calls": [{"name": "f", "arguments_json": arguments}]}
    tokens = stub.Tokenize(pb.TokenizeRequest(messages=[message])).token_ids
    assert list(tokens) == server.tokenize("assistant:Oslo;")


def test_developer_messages_suit_a_template_with_one_leading_system_message(server):
    messages = [{"role": "developer", "content": "B"}, *HI, {"role": "developer", "content": "C"}]
    expected = "system:A\n\nB;user:Hi;user:C;"
    assert prompt_of(server, [{"role": "system", "content": "A"}, *messages]) == expected
    body = {"instructions": "A", "input": messages, "max_output_tokens": 1}
    usage = server.call("/v1/responses", body)["usage"]
    assert usage["input_tokens"] == len(server.tokenize(expected))


def test_a_response_is_served_without_its_tool_that_is_no_function(server):
    body = {"input": "Hi", "max_output_tokens": 1, "tools": [{"type": "web_search"}]}
    usage = server.call("/v1/responses", body)["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (len("user:Hi;"), 1)


def test_a_conversation_longer_than_the_context_is_refused_before_its_stream(server, stub):
    messages = [{"role": "user", "content": "x" * 32769}]
    phrase = "This model's maximum context length is"
    for path, field in [("/v1/chat/completions", "messages"), ("/v1/responses", "input")]:
        assert phrase in server.refusal(path, {field: messages, "stream": True})["message"]
    with fails_with("INVALID_ARGUMENT", phrase):
        next(stub.ChatStream(pb.ChatRequest(messages=messages)))


@pytest.mark.parametrize(
    ("hazard", "limit"), [("loops", "steps"), ("recurses", "depth"), ("writes", "output")]
)
def test_a_template_that_runs_away_costs_only_its_request(server, hazard, limit):
    body = {"messages": HI, "chat_template_kwargs": {"hazard": hazard}}
    assert limit in server.refusal("/v1/chat/completions", body)["message"]
    assert prompt_of(server, HI) == "user:Hi;"


@contextmanager
def long_prefill(protocol, server, stub, prompts):
    if protocol == "http":
        with server.sending("/v1/completions", {"prompt": prompts}):
            yield
    else:
        batch = {"prompts": [{"tokens": {"ids": prompt}} for prompt in prompts]}
        call = stub.Generate.future(pb.GenerateRequest(batch=batch))
        yield
        call.cancel()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_leaving_during_prefill_stops_the_work_and_frees_the_cache(server, stub, protocol):
    # So many prompts that even a GPU is still reading them.
    prompts = [[token] * 32000 for token in range(16)]
    cancelled, before = server.outcomes("cancelled"), server.metrics()
    with long_prefill(protocol, server, stub, prompts):
        wait_until(lambda: server.metric("spillway_kv_usage_ratio") > 0)
    wait_until(lambda: server.outcomes("cancelled") == cancelled + 1)
    steps = server.metric("spillway_steps_total")
    server.wait_for_load(running=0, waiting=0)
    wait_until(lambda: server.metric("spillway_kv_usage_ratio") == 0)
    after = server.metrics()
    # One step may be running, and the next submitted.
    assert after["spillway_steps_total"] <= steps + 2
    read = "spillway_prompt_tokens_total"
    assert after[read] - before[read] < sum(map(len, prompts)) / 2


def test_a_stalled_reader_of_a_response_is_cancelled(server):
    stalled = server.outcomes("stalled")
    body = {"input": "Hi", "stream": True, "ignore_eos": True, **BIAS}
    with server.sending("/v1/responses", body) as connection:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        wait_until(lambda: server.outcomes("stalled") == stalled + 1)
        server.wait_for_load(running=0, waiting=0)
        *_, last = (line for line in connection.getresponse() if line.startswith(b"data: {"))
    assert "read" in json.loads(last.removeprefix(b"data: "))["response"]["error"]["message"]


def write_wordy_model(folder, embedding):
    """Its layer adds nothing, so a token's logits are its normed embedding times all of them."""
    vocabulary, width = embedding.shape
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"]
    matrices += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    tensors = {f"layers.0.{name}": np.zeros((width, width), np.float16) for name in matrices}
    tensors |= {name: np.ones(width, np.float16) for name in norms} | {"embed_tokens": embedding}
    save_file({f"model.{k}.weight": v for k, v in tensors.items()}, folder / "model.safetensors")
    config = {"model_type": "llama", "vocab_size": vocabulary, "tie_word_embeddings": True}
    config |= {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 1}
    config |= {"num_hidden_layers": 1, "max_position_embeddings": 8192}
    (folder / "config.json").write_text(json.dumps(config))


def resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) << 10


def test_scoring_4096_tokens_of_a_large_vocabulary_stays_within_the_budget(tiny_model, tmp_path):
    vocabulary, budget = 151936, 96 << 20  # all the logits would take 2.3 GiB
    generator = np.random.default_rng(0)
    embedding = generator.normal(0, 0.2, (vocabulary, 32)).astype(np.float16)
    write_wordy_model(tmp_path, embedding)
    prompt = generator.integers(vocabulary, size=4096).tolist()
    body = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1}
    body["return_tokens_as_token_ids"] = True

    with Server(tmp_path, "--base", tiny_model, "--memory-budget", budget) as server:
        idle = resident_bytes(server)
        on_cpu = 'device="cpu"' in server.request("/metrics")[1]

        def finished():
            now = server.metrics()
            assert sum(now[name] for name in now if "spillway_memory_bytes" in name) <= budget
            assert not on_cpu or resident_bytes(server) - idle <= budget
            return now['spillway_requests_total{outcome="completed"}'] == 1

        with server.sending("/v1/completions", body) as connection:
            wait_until(finished)
            scores = json.load(connection.getresponse())["choices"][0]["logprobs"]["token_logprobs"]

    assert len(scores) == 4097
    weights = embedding.astype(np.float32)
    for position in range(1, 4096, 91):
        state = weights[prompt[position - 1]]
        logits = weights @ (state / np.sqrt(np.mean(state**2)))
        expected = logits[prompt[position]] - np.log(np.exp(logits).sum())
        assert scores[position] == pytest.approx(expected, abs=0.06)
