"""Whether a random model routes as it was written to. One that collapses would flatter a cache."""

import json
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmark.program import Failure

# Percentages. The skewed rate and the prediction rate are those of the real Qwen3-30B-A3B.
UNIFORM_HITS, SKEWED_HITS, TOLERANCE = 25, 80, 3
REAL_PREDICTIONS = 89

Token = list[list[int]]  # the experts chosen in each layer


@dataclass
class Routing:
    lru_hits: float
    wanted_hits: float
    predicted: float | None  # None if no router ran early

    @property
    def valid(self) -> bool:
        return abs(self.lru_hits - self.wanted_hits) <= TOLERANCE

    @property
    def too_predictable(self) -> bool:
        return self.predicted is not None and self.predicted > REAL_PREDICTIONS

    def __str__(self) -> str:
        early = "no early routing"
        if self.predicted is not None:
            early = f"early routing predicts {self.predicted:.1f}%"
        return (
            f"a quarter LRU hits {self.lru_hits:.1f}% ({'within' if self.valid else 'OUTSIDE'} "
            f"{self.wanted_hits}+-{TOLERANCE}); {early}"
            + (f", above {REAL_PREDICTIONS}%, so prefetch is off" if self.too_predictable else "")
        )


def last_tokens(trace: Path, count: int) -> list[Token]:
    # The server may be in the middle of a line.
    lines = trace.read_text().split("\n")[:-1]
    if len(lines) < count:
        raise Failure(f"the routing trace has {len(lines)} tokens, not {count}")
    return [json.loads(line)["layers"] for line in lines[-count:]]


def lru_hit_percent(tokens: list[Token], experts: int) -> float:
    """Each layer keeps a quarter of its experts. The first quarter of the tokens is warm-up."""
    hits = lookups = 0
    for choices in zip(*tokens, strict=True):
        cached: list[int] = []  # most recent first
        for index, chosen in enumerate(choices):
            if index >= len(tokens) // 4:
                hits += sum(expert in cached for expert in chosen)
                lookups += len(chosen)
            others = [expert for expert in cached if expert not in chosen]
            cached = (sorted(chosen, reverse=True) + others)[: experts // 4]
    return 100 * hits / lookups
