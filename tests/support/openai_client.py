"""Connects openai-python to a server under test."""

import openai

from tests.support.server import TIMEOUT


def openai_client(server, key="unused"):
    """It does not retry, since a retry would hide a failure."""
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=TIMEOUT)
