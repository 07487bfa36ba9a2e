"""One generation in each of the four ways to ask for it. None of them retries."""

import http.client
import json
from contextlib import closing, contextmanager

from tests.support.grpc_client import connect, pb
from tests.support.server import TIMEOUT, events

TOKENS = 24
KINDS = ("http", "http_stream", "grpc", "grpc_stream")
BODY = {"prompt": "Hi", "max_tokens": TOKENS, "ignore_eos": True}
RPC = pb.GenerateRequest(prompt="Hi", stopping={"max_tokens": TOKENS, "ignore_eos": True})


class Client:
    """Each method returns how many tokens came, or raises."""

    def __init__(self, connection, stub):
        self.connection = connection
        self.stub = stub

    def _post(self, body, request_id):
        headers = {"X-Request-Id": request_id}
        self.connection.request("POST", "/v1/completions", json.dumps(body), headers)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        assert response.headers["X-Request-Id"] == request_id
        return response

    def http(self, request_id):
        return json.load(self._post(BODY, request_id))["usage"]["completion_tokens"]

    def http_stream(self, request_id):
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in events(self._post(BODY | streamed, request_id)):
            assert "error" not in chunk, chunk
        return chunk["usage"]["completion_tokens"]

    def grpc(self, request_id):
        reply = self.stub.Generate(RPC, metadata=[("x-request-id", request_id)], timeout=TIMEOUT)
        return reply.usage.completion_tokens

    def grpc_stream(self, request_id):
        metadata = [("x-request-id", request_id)]
        replies = self.stub.GenerateStream(RPC, metadata=metadata, timeout=TIMEOUT)
        return sum(len(choice.token_ids) for reply in replies for choice in reply.choices)


@contextmanager
def client_of(target):
    """A Client with its own keep-alive connection and channel to `port` and `grpc_address`."""
    options = [("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]
    connection = http.client.HTTPConnection("127.0.0.1", target.port, timeout=TIMEOUT)
    with closing(connection), connect(target, options) as stub:
        yield Client(connection, stub)


def ask(target, kind, request_id=None):
    with client_of(target) as client:
        return getattr(client, kind)(request_id or kind)
