"""What both programs make of one file."""

import glob
import json
import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from scripts.benchmark.model_files import read_gguf
from scripts.benchmark.program import Failure, Server
from scripts.compare_gguf.workshop import run

MOST_PERPLEXITY_CHANGE = 0.01
MOST_MEMORY_GROWTH = 0.05
QUESTION = "What is the capital of France? Answer in one sentence."
# What news articles lack.
UNUSUAL_TEXT = (
    "I'LL pay $1234567.89, won't I?\r\n\r\n\tdef f(x):\n        return x**2  # naïve café\n"
    "   Ελληνικά, русский, 日本語, العربية and 👩‍👩‍👧!!! ...   \n\n\nend "
)


@dataclass
class Findings:
    tokens: int  # that both split the texts into
    first_difference: int | None
    perplexity: float
    their_perplexity: float
    loaded_bytes: float
    file_bytes: int
    answer: str
    finish_reason: str

    @property
    def perplexity_change(self) -> float:
        return self.perplexity / self.their_perplexity - 1

    @property
    def memory_growth(self) -> float:
        return self.loaded_bytes / self.file_bytes - 1

    def faults(self) -> list[str]:
        stops = self.finish_reason == "stop" and self.answer.strip() and "<|" not in self.answer
        passed = {
            f"token {self.first_difference} differs": self.first_difference is None,
            "the perplexity differs": abs(self.perplexity_change) <= MOST_PERPLEXITY_CHANGE,
            "the weights grew": self.memory_growth <= MOST_MEMORY_GROWTH,
            "the chat does not stop at its turn's end": stops,
        }
        return [fault for fault, good in passed.items() if not good]


class LlamaCpp:
    def __init__(self, tools: Path, model: Path) -> None:
        self._tools = tools
        self._model = model

    def tokenize(self, text: str) -> list[int]:
        ids: list[int] = json.loads(self._run("llama-tokenize", text, "--ids")[0])
        return ids

    def perplexity(self, text: str, windows: int, window_tokens: int) -> float:
        sizes = ("--chunks", windows, "-c", window_tokens, "-b", window_tokens)
        said = "".join(self._run("llama-perplexity", text, *sizes, "--no-warmup"))
        if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", said)):
            raise Failure("llama-perplexity gave no figure; it needs two windows of text")
        return float(found[1])

    def _run(self, tool: str, text: str, *flags: object) -> tuple[str, str]:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(text.encode())
            done = run(
                self._tools / tool, "-m", self._model, "-f", file.name, "--no-escape", *flags
            )
        return done.stdout, done.stderr


def post(server: Server, path: str, **body: object) -> Any:
    return json.loads(server.request(path, body))


def perplexity_of(server: Server, ids: list[int], start: list[int], size: int) -> float:
    """As llama-perplexity: BOS replaces a window's first token, and only its second half counts."""
    scores = []
    for at in range(0, len(ids), size):
        window = start + ids[at + len(start) : at + size]
        reply = post(server, "/v1/completions", prompt=window, max_tokens=1, echo=True, logprobs=0)
        scores += reply["choices"][0]["logprobs"]["token_logprobs"][size // 2 + 1 : size]
    return math.exp(-fmean(scores))


def first_difference(ours: list[int], theirs: list[int]) -> int | None:
    pairs = zip([*ours, None], [*theirs, None], strict=False)
    return next((index for index, (one, other) in enumerate(pairs) if one != other), None)


def tensor_bytes(model: Path) -> int:
    parts = model.parent.glob(re.sub(r"-00001(-of-\d+\.gguf)$", r"-*\1", glob.escape(model.name)))
    return sum(sum(read_gguf(part)[1].values()) for part in parts)


def examine(
    model: Path, server: Server, peer: LlamaCpp, text: str, windows: int, window_tokens: int
) -> Findings:
    def tokenize(prompt: str) -> list[int]:
        ids: list[int] = post(server, "/tokenize", prompt=prompt)["tokens"]
        return ids

    messages = [{"role": "user", "content": QUESTION}]
    chat = post(server, "/v1/chat/completions", messages=messages, temperature=0, max_tokens=128)
    ids = peer.tokenize(text)
    if len(ids) < windows * window_tokens:
        raise Failure(f"the text has only {len(ids)} tokens; lower --windows")
    theirs = ids + peer.tokenize(UNUSUAL_TEXT)
    bos = tokenize("a")[:-1]
    return Findings(
        tokens=len(theirs),
        first_difference=first_difference(tokenize(text) + tokenize(UNUSUAL_TEXT), theirs),
        perplexity=perplexity_of(server, ids[: windows * window_tokens], bos, window_tokens),
        their_perplexity=peer.perplexity(text, windows, window_tokens),
        loaded_bytes=server.held_bytes("weights", "experts"),
        file_bytes=tensor_bytes(model),
        answer=chat["choices"][0]["message"]["content"] or "",
        finish_reason=chat["choices"][0]["finish_reason"],
    )
