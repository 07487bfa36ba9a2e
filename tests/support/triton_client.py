"""Calls tritonclient as the users of Triton's vLLM backend do."""

import json
import queue
from contextlib import contextmanager

import numpy as np
import tritonclient.grpc as triton

from tests.support.grpc_client import DIRECT
from tests.support.server import TIMEOUT

MODEL = "vllm_model"


def triton_client(server, **options):
    return triton.InferenceServerClient(server.grpc_address, channel_args=DIRECT, **options)


def tensor(name, value):
    if isinstance(value, bool):
        return triton.InferInput(name, [1], "BOOL").set_data_from_numpy(np.array([value]))
    text = json.dumps(value) if isinstance(value, dict) else value
    data = text.encode() if isinstance(text, str) else text
    return triton.InferInput(name, [1], "BYTES").set_data_from_numpy(np.array([data], object))


def inputs(text, settings=None, **flags):
    values = {"text_input": text, "sampling_parameters": settings, **flags}
    return [tensor(name, value) for name, value in values.items() if value is not None]


def texts(result, output="text_output"):
    return [element.decode() for element in result.as_numpy(output)]


def is_final(result):
    return result.get_response().parameters["triton_final_response"].bool_param


@contextmanager
def open_stream(client, **options):
    """Yields a function that waits for the stream's next result, or raises its next error."""
    arrived = queue.Queue()

    def receive():
        result, error = arrived.get(timeout=TIMEOUT)
        if error:
            raise error
        return result

    client.start_stream(lambda result, error: arrived.put((result, error)), **options)
    try:
        yield receive
    finally:
        client.stop_stream(cancel_requests=True)


def until_final(receive):
    results = [receive()]
    while not is_final(results[-1]):
        results.append(receive())
    return results
