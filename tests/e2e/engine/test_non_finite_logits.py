"""A request whose logits are not finite fails alone, and leaves nothing behind in the cache."""

import shutil

import numpy as np
import pytest

from tests.support.grpc_client import connect, fails_with, pb
from tests.support.server import Server, events
from tests.support.weights import edit_tensors

NAN_TOKEN = 1000
# The model must not draw that token by itself.
BIAS = {"logit_bias": {ord("a"): 100}}


@pytest.fixture
def server(tiny_model, tmp_path):
    def with_nan(tensors):
        if (embedding := tensors.get("model.embed_tokens.weight")) is not None:
            embedding[NAN_TOKEN] = np.nan
        return tensors

    folder = shutil.copytree(tiny_model, tmp_path / "model")
    edit_tensors(folder, with_nan)
    with Server(folder, "--threads", 1) as server:
        yield server


def test_non_finite_logits_fail_their_request_alone_and_are_counted(server):
    before = server.metric("spillway_non_finite_failures_total")
    other_stream = {"prompt": "Hi", "max_tokens": 200, "stream": True, **BIAS}
    with server.open("/v1/completions", other_stream) as response, connect(server) as stub:
        error = server.refusal("/v1/completions", {"prompt": [1, NAN_TOKEN]}, status=500)
        assert "finite" in error["message"]
        body = {"prompt": "Hi", "logit_bias": {NAN_TOKEN: 100}}
        *chunks, last = server.stream("/v1/completions", body)
        assert last == {"error": error} and len(chunks) <= 1
        with fails_with("INTERNAL", "finite"):
            stub.Generate(pb.GenerateRequest(prompt_tokens={"ids": [NAN_TOKEN]}))
        assert "".join(chunk["choices"][0]["text"] for chunk in events(response)) == "a" * 200
    assert server.metric("spillway_non_finite_failures_total") == before + 3
    # These get the pages that held NaN.
    choices = server.call("/v1/completions", {"prompt": "Hi", "n": 32, **BIAS})["choices"]
    assert {choice["text"] for choice in choices} == {"a" * 16}
