"""/v1/chat/completions on a small trained model, through openai-python."""

import pytest

from tests.support.openai_client import openai_client

QUESTION = "What is the capital of France?"
SYSTEM = {"role": "system", "content": "Answer in one sentence."}
MESSAGES = [SYSTEM, {"role": "user", "content": QUESTION}]


@pytest.fixture(scope="module")
def completions(chat_server):
    with openai_client(chat_server) as client:
        yield client.chat.completions


@pytest.fixture(scope="module")
def answer(completions):
    return completions.create(
        model="any", messages=MESSAGES, temperature=0, logprobs=True, top_logprobs=2
    )


def test_the_answer_is_sensible_and_ends_by_itself(answer):
    choice = answer.choices[0]
    assert (answer.object, choice.message.role) == ("chat.completion", "assistant")
    assert "Paris" in choice.message.content and "<|im_end|>" not in choice.message.content
    assert choice.finish_reason == "stop"


def test_logprobs_spell_out_the_answer(answer):
    entries = answer.choices[0].logprobs.content
    assert len(entries) == answer.usage.completion_tokens
    spelled = b"".join(bytes(entry.bytes) for entry in entries).decode()
    assert spelled == answer.choices[0].message.content + "<|im_end|>"
    for entry in entries:
        best, second = entry.top_logprobs
        assert (best.token, best.logprob) == (entry.token, entry.logprob)
        assert second.logprob <= best.logprob <= 0


def test_the_stream_helper_rebuilds_the_same_answer(completions, answer):
    with completions.stream(
        model="any", messages=MESSAGES, temperature=0, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    message = streamed.choices[0].message
    assert (message.role, message.content) == ("assistant", answer.choices[0].message.content)
    cached = {"prompt_tokens_details"}
    assert streamed.usage.model_dump(exclude=cached) == answer.usage.model_dump(exclude=cached)
    # The prompt is the same as before, so all of its whole pages but for the last token are cached.
    pages = (answer.usage.prompt_tokens - 1) // 16
    assert streamed.usage.prompt_tokens_details.cached_tokens == 16 * pages


def test_the_prompt_is_the_models_own_template(chat_server, answer):
    assert chat_server.render(MESSAGES) == (
        "<|im_start|>system\nAnswer in one sentence.<|im_end|>\n"
        f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    )
    count = chat_server.call("/tokenize", {"messages": MESSAGES})["count"]
    assert count == answer.usage.prompt_tokens


def test_content_parts_and_the_developer_role_become_plain_messages(chat_server):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "{{ 1 + 1 }}"}]
    messages = [SYSTEM | {"role": "developer"}, {"role": "user", "content": parts}]
    assert chat_server.render(messages, add_generation_prompt=False) == (
        "<|im_start|>system\nAnswer in one sentence.<|im_end|>\n"
        "<|im_start|>user\nOne\n{{ 1 + 1 }}<|im_end|>\n"
    )


def test_a_request_as_guidellm_sends_it(tiny_server):
    unset = ("stop", "seed", "temperature", "tools", "n", "logprobs", "response_format")
    body = dict.fromkeys(unset) | {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
        "max_tokens": 5,
        "max_completion_tokens": 20,
        "ignore_eos": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "a_field_from_the_future": {"is": ["ignored"]},
    }
    *chunks, last = tiny_server.stream("/v1/chat/completions", body)
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == list(range(1, 21))
    assert ["role" in chunk["choices"][0]["delta"] for chunk in chunks] == [True] + [False] * 19
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 20)
