"""--defaults fills in what a request leaves out, and --max-output-tokens caps its replies."""

import json
import shutil

import pytest

from tests.support.chat_client import ChatClient
from tests.support.grpc_client import connect, pb
from tests.support.scripted_model import write_scripted_model
from tests.support.scripted_styles import chat_template
from tests.support.server import Server, refusal
from tests.support.triton_client import MODEL, inputs, texts, triton_client

MESSAGES = [{"role": "user", "content": "Hi"}]
SAMPLING = {"temperature": 1.5, "top_k": 40, "presence_penalty": 1, "seed": 3}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model):
    """It writes the letter a, 20 times by default and 30 at most, whatever its checkpoint says."""
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("defaults") / "model")
    checkpoint = {"do_sample": False, "top_k": 2, "max_new_tokens": 5, "stop_strings": "bbb"}
    (folder / "generation_config.json").write_text(json.dumps(checkpoint))
    defaults = SAMPLING | {"max_tokens": 20, "logit_bias": {ord("a"): 100}, "stop": "bb"}
    defaults["stop_token_ids"] = [ord("d")]
    env = {"SPILLWAY_DEFAULTS": json.dumps(defaults), "SPILLWAY_MAX_OUTPUT_TOKENS": "30"}
    with Server(folder, "--threads", 1, env=env) as running:
        yield running


@pytest.mark.parametrize(("limit", "length"), [(None, 20), (25, 25), (10**9, 30)])
def test_every_api_gets_the_defaults_and_the_cap(server, limit, length):
    asked = {} if limit is None else {"max_tokens": limit}
    completion = server.call("/v1/completions", {"prompt": "Hi"} | asked)["choices"][0]
    chat = server.call("/v1/chat/completions", {"messages": MESSAGES} | asked)["choices"][0]
    response = server.call("/v1/responses", {"input": "Hi", "max_output_tokens": limit})
    got = [completion["text"], chat["message"]["content"]]
    got.append(response["output"][0]["content"][0]["text"])
    got.append(server.call("/v1/messages", {"messages": MESSAGES} | asked)["content"][0]["text"])
    with connect(server) as stub, triton_client(server) as triton:
        got.append(stub.Chat(pb.ChatRequest(messages=MESSAGES, stopping=asked)).choices[0].text)
        got += texts(triton.infer(MODEL, inputs("Hi", asked, exclude_input_in_output=True)))
    assert got == ["a" * length] * 6
    assert chat["finish_reason"] == "length"


def test_the_cap_also_bounds_min_tokens(server):
    assert server.complete(prompt="Hi", min_tokens=100)["text"] == "a" * 30


def test_asking_for_no_limit_lifts_the_defaults_but_not_the_cap(server):
    for name in ("n_predict", "num_predict"):
        assert server.complete(prompt="Hi", **{name: -1})["text"] == "a" * 30
    with triton_client(server) as triton:
        assert texts(triton.infer(MODEL, inputs("Hi", {"max_tokens": None}))) == ["Hi" + "a" * 30]


def test_sampling_ranks_between_the_request_and_the_checkpoint(server, tiny_server):
    def text(server, **fields):
        body = {"prompt": "Hi", "logit_bias": {0: 0}, "max_tokens": 20, "ignore_eos": True}
        return server.call("/v1/completions", body | fields)["choices"][0]["text"]

    assert text(server) == text(tiny_server, **SAMPLING)
    assert text(server) != text(server, seed=4) == text(tiny_server, **SAMPLING | {"seed": 4})


def test_a_default_stop_gives_way_to_the_request(server):
    body = {"prompt": "Hi", "logit_bias": {ord("b"): 100}, "max_tokens": 4}
    assert server.complete(**body)["text"] == ""
    assert server.complete(stop="c", **body)["text"] == "bbbb"
    assert server.complete(guided_regex="b{4}", **body)["text"] == "bbbb"


@pytest.mark.parametrize(
    ("field", "letter"), [("stop", "b"), ("stop_sequences", "b"), ("stop_token_ids", "d")]
)
def test_an_empty_list_clears_a_default_stop(server, field, letter):
    body = {"logit_bias": {ord(letter): 100}, "max_tokens": 4}
    assert server.complete(prompt="Hi", **body, **{field: None})["text"] == ""
    assert server.complete(prompt="Hi", **body, **{field: []})["text"] == letter * 4
    if field != "stop_sequences":
        with triton_client(server) as triton:
            got = texts(triton.infer(MODEL, inputs("Hi", body | {field: []})))
        assert got == ["Hi" + letter * 4]


def test_an_empty_logit_bias_clears_the_default(server):
    def text(bias):
        return server.complete(prompt="Hi", logit_bias=bias)["text"]

    assert text({}) == text({0: 0}) != text(None)


def test_template_variables_and_the_budget(tmp_path):
    template = "{{ mood }}/{{ place }}/{{ reasoning_effort }}/{{ enable_thinking }}/"
    script = ["<think>", "one ", "two", "</think>", "Done."]
    write_scripted_model(tmp_path, script, template=template + chat_template("hermes", "model"))
    defaults = {
        "chat_template_kwargs": {"mood": "calm", "place": "home"},
        "reasoning_effort": "none",
        "thinking_token_budget": 2,
    }
    with Server(tmp_path, "--threads", 1, "--defaults", json.dumps(defaults)) as server:

        def variables(**fields):
            return server.render(MESSAGES, **fields).split("/<|turn|>")[0]

        assert variables() == "calm/home/none/False"
        assert variables(chat_template_kwargs={"place": "sea"}) == "calm/sea/none/False"
        assert variables(reasoning_effort="high") == "calm/home/high/True"
        assert variables(enable_thinking=True) == "calm/home//True"
        assert variables(reasoning={"max_tokens": 9}) == "calm/home//True"

        chat = ChatClient(server)
        assert chat.ask("Hi", reasoning_effort="low").reasoning == "one "
        unlimited = {"thinking_token_budget": -1}
        assert chat.ask("Hi", reasoning_effort="low", extra_body=unlimited).reasoning == "one two"


@pytest.mark.parametrize(
    ("defaults", "cause"),
    [
        ("temperature=1", "is not a JSON object"),
        ('{"temprature": 1}', "'temprature' cannot have a default"),
        ('{"stream": true}', "'stream' cannot have a default"),
        ('{"top_p": 2}', "top_p must be from 0 to 1"),
        ('{"stop": 7}', "stop must be"),
        ('{"max_tokens": 0}', "max_tokens must be at least 1"),
        ('{"stop_token_ids": [99999]}', "outside the vocabulary"),
        ('{"chat_template_kwargs": {"mood": "odd"}}', "no such mood"),
    ],
)
def test_bad_defaults_stop_the_start(tiny_model, tmp_path, defaults, cause):
    template = tmp_path / "template.jinja"
    template.write_text("{{ raise_exception('no such mood') if mood }}{{ messages[0].content }}")
    flags = ("--http-port", 0, "--no-grpc", "--chat-template", template, "--defaults", defaults)
    message = refusal("serve", "--model", tiny_model, *flags, exit_codes=(1, 2))
    assert "--defaults" in message and cause in message
