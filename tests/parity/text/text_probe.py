"""Drives the text layer through the C++ program in tests/tools/text_probe."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, Self

from huggingface_hub import hf_hub_download

from tests.support.server import ROOT

BUILD = Path(os.environ.get("SPILLWAY", ROOT / "build" / "spillway")).parent
PROGRAM = Path(os.environ.get("TEXT_PROBE", BUILD / "tests" / "text_probe"))


class ProbeError(Exception):
    """The status that the text layer returned."""


class Probe:
    def __init__(self, folder: Path | None = None) -> None:
        self._process = subprocess.Popen(
            [PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )
        if folder is not None:
            self.ask(load=str(folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        assert self._process.returncode == 0

    def ask(self, **request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise ProbeError(answer["error"])
        return answer["result"]

    def render(
        self,
        source: str | None,
        messages: Any,
        tools: Any = None,
        add_generation_prompt: bool = True,
        **kwargs: Any,
    ) -> Any:
        """A source of None takes the template of the loaded folder."""
        return self.ask(
            render=source,
            messages=messages,
            tools=tools,
            add_generation_prompt=add_generation_prompt,
            kwargs=kwargs,
        )


def tokenizer_folder(model: str) -> Path:
    """Fetches a model's tokenizer without its weights."""
    for name in ("config.json", "tokenizer_config.json"):
        hf_hub_download(model, name)
    return Path(hf_hub_download(model, "tokenizer.json")).parent
