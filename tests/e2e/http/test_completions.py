"""/v1/completions and tokenizing on GPT-2, through openai-python."""

import openai
import pytest

from tests.support.openai_client import openai_client
from tests.support.server import BASE_MODEL

# The client library marks the completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

COUNTING = "1, 2, 3, 4, 5, 6,"
HELLO_WORLD = [15496, 995]  # GPT-2's ids for "Hello world"
END_OF_TEXT = 50256


@pytest.fixture(scope="module")
def client(base_server):
    with openai_client(base_server) as client:
        yield client


@pytest.fixture(scope="module")
def complete(client):
    return lambda **fields: client.completions.create(model="any", temperature=0, **fields)


def test_the_model_is_listed_with_its_context(client):
    (model,) = client.models.list()
    assert (model.id, model.object, model.max_model_len) == (BASE_MODEL, "model", 1024)
    assert client.models.retrieve(BASE_MODEL) == model


def test_a_completion_continues_its_prompt(complete):
    reply = complete(prompt=COUNTING, max_tokens=4)
    assert (reply.object, reply.model) == ("text_completion", BASE_MODEL)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" 7, 8,", "length")
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (12, 4, 16)


def test_a_stream_has_a_chunk_for_each_token_and_then_the_usage(complete):
    options = {"include_usage": True}
    *chunks, last = complete(prompt=COUNTING, max_tokens=4, stream=True, stream_options=options)
    assert [chunk.choices[0].text for chunk in chunks] == [" 7", ",", " 8", ","]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, None, None, "length"]
    assert {chunk.id for chunk in chunks} == {last.id}
    assert (last.choices, last.usage.total_tokens) == ([], 16)


@pytest.mark.parametrize("stop", [", 9", ["never", ", 8, 0", ", 9"]])
def test_no_part_of_a_stop_string_is_sent(complete, stop):
    chunks = [chunk.choices[0] for chunk in complete(prompt=COUNTING, stop=stop, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == " 7, 8"
    assert chunks[-1].finish_reason == "stop"


def test_echo_scores_the_prompt_and_the_completion(complete):
    choice = complete(prompt=COUNTING, max_tokens=2, echo=True, logprobs=3).choices[0]
    scores = choice.logprobs
    assert choice.text == "".join(scores.tokens) == COUNTING + " 7,"
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    for i in range(1, len(scores.tokens)):
        assert scores.top_logprobs[i][scores.tokens[i]] == scores.token_logprobs[i] < 0
        assert len(scores.top_logprobs[i]) in (3, 4)
        assert scores.text_offset[i] == len("".join(scores.tokens[:i]))
    assert scores.token_logprobs[-1] == max(scores.top_logprobs[-1].values())


def test_max_tokens_zero_only_scores(complete):
    reply = complete(prompt=HELLO_WORLD, max_tokens=0, echo=True, logprobs=0)
    assert reply.choices[0].text == "Hello world"
    assert reply.choices[0].logprobs.tokens == ["Hello", " world"]
    assert reply.usage.completion_tokens == 0


def test_a_batch_of_token_arrays_is_scored_as_lm_eval_expects(complete):
    prompts = [HELLO_WORLD, [*HELLO_WORLD, 13], [13]]
    reply = complete(
        prompt=prompts, max_tokens=1, echo=True, logprobs=1, logit_bias={END_OF_TEXT: 100}
    )
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        assert len(choice.logprobs.token_logprobs) == len(prompt) + 1
        assert (choice.logprobs.tokens[-1], choice.finish_reason) == ("<|endoftext|>", "stop")
    assert reply.usage.prompt_tokens == 6


def test_tokenizing_goes_both_ways(base_server):
    reply = base_server.call("/tokenize", {"prompt": "Hello world"})
    assert reply == {"tokens": HELLO_WORLD, "count": 2, "max_model_len": 1024}
    text = 'naïve 東京 😀\n\t"\\\x00<|endoftext|>'
    assert base_server.call("/detokenize", {"tokens": base_server.tokenize(text)})["prompt"] == text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("words", [1025, 1_000_000])
def test_a_prompt_longer_than_the_context_is_refused(complete, stream, words):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 1024") as refusal:
        complete(prompt=" word" * words, stream=stream)
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/tokenize"])
def test_chat_on_a_base_model_names_the_remedy(base_server, path):
    error = base_server.refusal(path, {"messages": [{"role": "user", "content": "Hi"}]})
    assert "--chat-template" in error["message"]
