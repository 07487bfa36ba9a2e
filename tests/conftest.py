"""Models and servers that tests share. Set SPILLWAY_DEVICE to choose where they run."""

import os

import pytest

from tests.support.server import BASE_MODEL, CHAT_MODEL, Server, spillway

# Parallel workers already fill the cores, and torch's and NumPy's threads would spin against them.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("MKL_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A developer's own key and headers for Anthropic must not reach a server under test.
for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a very small random model, for tests in which the text does not matter."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    spillway("bench", "--write-model", "tiny", "--out", folder)
    return folder


@pytest.fixture(scope="session")
def tiny_moe_model(tmp_path_factory):
    """The same with experts."""
    folder = tmp_path_factory.mktemp("models") / "tiny-moe"
    spillway("bench", "--write-model", "tiny-moe", "--out", folder)
    return folder


@pytest.fixture(scope="session")
def tiny_server(tiny_model):
    with Server(tiny_model, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def chat_server():
    """A small trained chat model, quantized as the default model is."""
    with Server(CHAT_MODEL, "--quantize", "hqq:8") as server:
        yield server


@pytest.fixture(scope="session")
def base_server():
    """GPT-2, which has no chat template."""
    with Server(BASE_MODEL) as server:
        yield server
