"""Connects Anthropic's Python SDK to a server under test."""

import anthropic

from tests.support.server import TIMEOUT


def anthropic_client(server, **credentials):
    """It checks every reply and event against the SDK's types, and does not retry."""
    return anthropic.Anthropic(
        base_url=server.url,
        max_retries=0,
        timeout=TIMEOUT,
        _strict_response_validation=True,
        **(credentials or {"api_key": server.key or "unused"}),
    )
