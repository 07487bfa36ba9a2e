"""The examples of docs/clients.md. These tests run them, since the clients are slow to import."""

import re

from tests.support.server import ROOT

# With these, a client talks to nothing but the server.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "no_proxy": "127.0.0.1",
}


def example(opening, server):
    """The code of the example that starts so, aimed at this server."""
    pattern = rf"```\w+\n({re.escape(opening)}.*?)```"
    code = re.search(pattern, (ROOT / "docs/clients.md").read_text(), re.DOTALL)[1]
    return code.replace(":8000", f":{server.port}")
