"""The Messages API's errors, and the routes and inputs that no API here serves."""

import json
import socket
from contextlib import closing

import anthropic
import pytest

from tests.e2e.anthropic_api.cues import KEY, MAX_CONTEXT, NAME, PAGE, WEATHER, asking, user
from tests.support.anthropic_client import anthropic_client
from tests.support.paused_server import paused_server
from tests.support.server import Server

PATH, COUNT_PATH = "/v1/messages", "/v1/messages/count_tokens"
IMAGE_URL = "data:image/png;base64,AA=="
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def message_of(body, kind):
    assert body == {"type": "error", "error": {"type": kind, "message": body["error"]["message"]}}
    return body["error"]["message"]


def refusal(server, path, body, status=400, kind="invalid_request_error"):
    got, text = server.request(path, body)
    assert got == status, text[:300]
    return message_of(json.loads(text), kind)


BAD_PROMPTS = {
    "messages is empty": {"messages": []},
    "messages[0].role is 'tool'": {"messages": [{"role": "tool", "content": "Hi"}]},
    "messages[0].content is missing": {"messages": [{"role": "user"}]},
    "messages[0].content must be": {"messages": [user(7)]},
    "messages[0].content[0].type is 'image', but images and files are not served": {
        "messages": [user([{"type": "image"}])]
    },
    "messages[0].content[0].type is 'document'": {
        "messages": [user([{"type": "document", "source": {"type": "base64"}}])]
    },
    "messages[0].content[0].type is tool_use": {"messages": [user([{"type": "tool_use"}])]},
    "messages[0].content[0].tool_use_id is missing": {
        "messages": [user([{"type": "tool_result"}])]
    },
    "system must be": {"system": 7},
    "tools[0].input_schema is missing": {"tools": [{"name": "f"}]},
    "tools[0].type is 'bash_20250124'": {"tools": [{"type": "bash_20250124", "name": "bash"}]},
    "tools[1].name is 'a b'": {"tools": [SEARCH, WEATHER | {"name": "a b"}]},
    "tool_choice names 'web_search'": {
        "tools": [SEARCH],
        "tool_choice": {"type": "tool", "name": "web_search"},
    },
    "tool_choice.type is 'required'": {"tool_choice": {"type": "required"}},
    "thinking.type is 'on'": {"thinking": {"type": "on"}},
    "grammar is not supported": {"grammar": "root ::= x"},
    "compaction is not supported": {"compaction": {"type": "summarize"}},
}
BAD_SETTINGS = {
    "max_tokens is missing": {"max_tokens": None},
    "max_tokens must be at least 0": {"max_tokens": -1},
    "stop_sequences strings must have": {"stop_sequences": [""]},
    "thinking.budget_tokens must be": {"thinking": {"type": "enabled", "budget_tokens": -1}},
    "output_config.format.schema is missing": {
        "output_config": {"format": {"type": "json_schema"}}
    },
    "output_format ": {"output_format": {"type": "json_schema", "schema": {"type": "no"}}},
    "n must be 1": {"n": 2},
}


@pytest.mark.parametrize("opening", BAD_PROMPTS | BAD_SETTINGS)
def test_a_bad_request_names_its_own_field(server, opening):
    body = asking("Hi", stream=True) | (BAD_PROMPTS | BAD_SETTINGS)[opening]
    for path in (PATH, COUNT_PATH) if opening in BAD_PROMPTS else (PATH,):
        assert refusal(server, path, body).startswith(opening)


def test_a_long_prompt_gets_the_words_that_make_agents_compact(client):
    messages = [user("a" * MAX_CONTEXT)]
    count = client.messages.count_tokens(model=NAME, messages=messages).input_tokens
    with pytest.raises(anthropic.BadRequestError) as raised:
        client.messages.create(**asking(*messages))
    message = message_of(raised.value.body, "invalid_request_error")
    assert message.startswith(f"prompt is too long: {count} tokens > {MAX_CONTEXT} maximum")
    assert raised.value.request_id == raised.value.response.headers["X-Request-Id"]


def test_faults_of_the_transport_have_the_same_shape(server):
    assert "not valid JSON" in refusal(server, PATH, b"{")
    assert "use POST" in refusal(server, PATH, None, 405)
    assert "32 MiB" in refusal(server, PATH, b" " * (33 << 20), 413, "request_too_large")
    assert NAME in refusal(server, PATH, asking("Hi", model="other"), 404, "not_found_error")
    assert COUNT_PATH in refusal(server, f"{PATH}/batches", {}, 404, "not_found_error")


def test_the_key_comes_in_either_header(server):
    for credentials in ({"api_key": KEY}, {"auth_token": KEY}):
        with anthropic_client(server, **credentials) as client:
            assert client.messages.create(**asking("Hi")).content
    for key, token, status in [(KEY, "stale", 200), ("stale", KEY, 200), ("stale", "stale", 401)]:
        with closing(server.connect()) as connection:
            headers = {"x-api-key": key, "Authorization": f"Bearer {token}"}
            connection.request("POST", COUNT_PATH, json.dumps(asking("Hi")), headers)
            assert connection.getresponse().status == status
    with (
        anthropic_client(server, api_key="stale") as client,
        pytest.raises(anthropic.AuthenticationError) as raised,
    ):
        client.messages.create(**asking("Hi"))
    assert "API key" in message_of(raised.value.body, "authentication_error")


def test_a_browser_may_send_the_headers_of_the_sdk(server, tiny_server):
    wanted = "anthropic-dangerous-direct-browser-access,anthropic-version,x-api-key"
    with closing(server.connect()) as connection:
        headers = {"Origin": PAGE, "Access-Control-Request-Headers": wanted}
        connection.request("OPTIONS", PATH, headers=headers)
        allowed = connection.getresponse().headers
    assert allowed["Access-Control-Allow-Origin"] == PAGE
    assert allowed["Access-Control-Allow-Headers"] == wanted
    with anthropic_client(tiny_server) as client:
        with pytest.raises(anthropic.PermissionDeniedError) as raised:
            client.messages.create(**asking("Hi"), extra_headers={"Origin": PAGE})
        assert "--cors-origin" in message_of(raised.value.body, "permission_error")


def test_a_loading_server_is_overloaded(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with Server("a/b", env=env, ready_path="/health/live") as server:
            for path in (PATH, COUNT_PATH):
                assert "loading" in refusal(server, path, asking("Hi"), 503, "overloaded_error")


def test_a_full_queue_and_a_failure_in_mid_stream(tiny_moe_model, tmp_path):
    body = asking("Hi", stream=True, extra_body={"ignore_eos": True})
    flags = ("--drain-timeout", 0, "--max-queue", 1)
    with paused_server(tiny_moe_model, tmp_path / "pipe", *flags) as server:
        client = anthropic_client(server)
        streams = [client.messages.create(**body) for _ in range(2)]
        with pytest.raises(anthropic.RateLimitError) as raised:
            client.messages.create(**body)
        assert "queue is full" in message_of(raised.value.body, "rate_limit_error")
        server.process.terminate()
        for stream in streams:
            with pytest.raises(anthropic.APIStatusError) as raised:
                list(stream)
            assert "shutting down" in message_of(raised.value.body, "overloaded_error")
        client.close()


def test_an_unknown_route_lists_those_that_exist(server):
    message = server.refusal("/api/generate", {}, 404)["message"]
    assert "POST /v1/completions, /v1/chat/completions, /v1/responses, /v1/messages" in message
    assert "GET /v1/models, /health" in message and "base URL" not in message
    assert "ends in /v1" in server.refusal("/chat/completions", {}, 404)["message"]
    assert "adds /v1 itself" in refusal(server, f"/v1{PATH}", {}, 404, "not_found_error")


def test_embeddings_and_images_are_not_served(server):
    for path in ("/v1/embeddings", "/embedding", "/api/embed"):
        assert "embeddings are not served" in server.refusal(path, {}, 404)["message"]
    assert "images are not served" in server.refusal("/v1/images/generations", {}, 404)["message"]
    chat = {"messages": [user([{"type": "image_url", "image_url": {"url": IMAGE_URL}}])]}
    responses = {"input": [user([{"type": "input_image", "image_url": IMAGE_URL}])]}
    untyped = {"messages": [user([{"image": IMAGE_URL}])]}
    beside = {"messages": [user("Hi") | {"images": ["AA=="]}]}
    chats = [("/v1/chat/completions", body) for body in (chat, untyped, beside)]
    for path, body in [*chats, ("/v1/responses", responses)]:
        assert "images, audio and files are not served" in server.refusal(path, body)["message"]
