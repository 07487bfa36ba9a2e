import pytest

from tests.e2e.anthropic_api.cues import CUES, GREETING, KEY, MAX_CONTEXT, NAME, PAGE
from tests.support.anthropic_client import anthropic_client
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    model = write_scripted_model(folder, GREETING, cues=CUES, reasoning="model")
    flags = ("--threads", 1, "--max-context", MAX_CONTEXT, "--served-model-name", NAME)
    with Server(model, *flags, "--api-key", KEY, "--cors-origin", PAGE, key=KEY) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    with anthropic_client(server) as connected:
        yield connected
