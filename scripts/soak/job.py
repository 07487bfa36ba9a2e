"""One request, whatever its wire, and what its client saw."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

HTTP_ROUTES = ("/v1/completions", "/v1/chat/completions", "/v1/responses")
GRPC_ROUTES = ("Generate", "Chat", "ModelStreamInfer")
# Seconds. Only a request that has been lost waits this long.
PATIENCE = 120
# Such an error has no status, so only the log has its cause.
ERROR_IN_STREAM = "an error in the stream"


class Conduct(StrEnum):
    READS = "reads"
    LEAVES_SENDING = "leaves while sending"  # HTTP only
    LEAVES_WAITING = "leaves while waiting"  # after Job.delay: in the queue, or in the prefill
    LEAVES_READING = "leaves while reading"
    PAUSES = "pauses"
    STALLS = "stalls"


class Demand(StrEnum):
    TEXT = "text"
    SCHEMA = "schema"
    TOOL = "tool"
    INVALID = "invalid"


class Fault(Exception):
    """The server broke its protocol."""


@dataclass
class Job:
    id: str
    route: str
    stream: bool
    prompt: str
    max_tokens: int
    n: int = 1
    demand: Demand = Demand.TEXT
    # The only tokens that may be drawn, which tells this request's from any other's.
    own_tokens: tuple[int, ...] = ()
    alternatives: int = 0
    # For SCHEMA and TOOL: the one value that the answer may hold.
    word: str = ""
    conduct: Conduct = Conduct.READS
    delay: float = 0

    @property
    def protocol(self) -> str:
        return "http" if self.route in HTTP_ROUTES else "grpc"

    @property
    def temperature(self) -> float:
        return -1 if self.demand is Demand.INVALID else 1

    @property
    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {"word": {"enum": [self.word]}},
            "required": ["word"],
            "additionalProperties": False,
        }


@dataclass
class Choice:
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    arguments: str = ""
    endings: int = 0


@dataclass
class Seen:
    # As the log names it: OK, INVALID_ARGUMENT and so on. None if the client left first.
    code: str | None = None
    reply_ids: set[str] = field(default_factory=set)
    choices: defaultdict[int, Choice] = field(default_factory=lambda: defaultdict(Choice))
    usage: Counter[str] = field(default_factory=Counter)
    error: str = ""  # the message that came with the code
    fault: str = ""

    def set_usage(self, prompt: int, completion: int, cached: int) -> None:
        self.usage = Counter(prompt=prompt, completion=completion, cached=cached)
