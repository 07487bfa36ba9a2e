"""What is measured, and what the figures must show."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

PACKAGES = {"hqq": "hqq", "gptq": "GPTQModel"}
NAME = re.compile(r"(rtn|hqq|gptq|awq)-([2348])(-symmetric)?(-act-order)?(-reference)?")
MOST_ABOVE_REFERENCE = 0.02


@dataclass(frozen=True)
class Trial:
    method: str
    bits: int
    symmetric: bool = False
    act_order: bool = False
    reference: bool = False

    @property
    def name(self) -> str:
        options = "-symmetric" * self.symmetric + "-act-order" * self.act_order
        return f"{self.method}-{self.bits}{options}" + "-reference" * self.reference

    @property
    def calibrated(self) -> bool:
        return self.method in ("gptq", "awq")


def trial(name: str) -> Trial:
    found = NAME.fullmatch(name)
    if not found:
        raise ValueError(name)
    method, bits, *options = found.groups()
    takers = (("rtn", "gptq"), ("gptq",), PACKAGES)
    if any(given and method not in taker for given, taker in zip(options, takers, strict=True)):
        raise ValueError(name)
    return Trial(method, int(bits), *map(bool, options))


def verdicts(perplexities: dict[Trial, float]) -> Iterator[tuple[str, bool]]:
    """One for each of Spillway's trials and each rival of it that was measured too."""
    for ours, perplexity in perplexities.items():
        if ours.reference:
            continue
        rounded = [v for k, v in perplexities.items() if (k.method, k.bits) == ("rtn", ours.bits)]
        if ours.calibrated and rounded:
            excess = perplexity / min(rounded) - 1
            yield f"{ours.name} is {excess:+.2%} from the best rtn", excess < 0
        if theirs := perplexities.get(replace(ours, reference=True)):
            excess = perplexity / theirs - 1
            claim = f"{ours.name} is {excess:+.2%} from {PACKAGES[ours.method]}"
            yield claim, excess <= MOST_ABOVE_REFERENCE
