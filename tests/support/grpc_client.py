"""Generates the stubs of Spillway's gRPC API, as a client's project would."""

import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from tests.support.server import ROOT

PROTO_ROOT = ROOT / "proto"
DIRECT = [("grpc.enable_http_proxy", 0)]

sys.path.append(str(PROTO_ROOT))
pb, _services = grpc.protos_and_services("spillway/v1/inference.proto")


@contextmanager
def connect(server, options=(), certificate=None):
    """Yields a stub of spillway.v1.Inference, with its channel as `channel`.

    With the file of the server's `certificate`, it speaks TLS.
    """
    options = [*DIRECT, *options]
    if certificate:
        trust = grpc.ssl_channel_credentials(Path(certificate).read_bytes())
        channel = grpc.secure_channel(server.grpc_address, trust, options)
    else:
        channel = grpc.insecure_channel(server.grpc_address, options)
    with channel:
        stub = _services.InferenceStub(channel)
        stub.channel = channel
        yield stub


@contextmanager
def fails_with(code, message=""):
    with pytest.raises(grpc.RpcError) as failure:
        yield failure
    assert failure.value.code() == grpc.StatusCode[code], failure.value
    assert message in failure.value.details()
