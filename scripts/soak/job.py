"""One request on either protocol, and what its client observed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

HTTP_ROUTES = ("/v1/completions", "/v1/chat/completions", "/v1/responses")
GRPC_ROUTES = ("Generate", "Chat", "ModelStreamInfer")
# In seconds. Only a request that has been lost waits this long.
TIMEOUT = 120
# An error inside a stream has no status, so only the log has its cause.
ERROR_IN_STREAM = "an error in the stream"


class Behaviour(StrEnum):
    READS = "reads"
    LEAVES_SENDING = "leaves while sending"  # HTTP only
    LEAVES_WAITING = "leaves while waiting"  # after Job.delay: in the queue, or in the prefill
    LEAVES_READING = "leaves while reading"
    PAUSES = "pauses"
    STALLS = "stalls"


class Kind(StrEnum):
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
    kind: Kind = Kind.TEXT
    # The only tokens that may be drawn, which tells this request's from any other's.
    own_tokens: tuple[int, ...] = ()
    alternatives: int = 0
    # For SCHEMA and TOOL: the one value that the answer may hold.
    word: str = ""
    behaviour: Behaviour = Behaviour.READS
    delay: float = 0

    @property
    def protocol(self) -> str:
        return "http" if self.route in HTTP_ROUTES else "grpc"

    @property
    def temperature(self) -> float:
        return -1 if self.kind is Kind.INVALID else 1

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
class Observed:
    # The outcome as the log names it, such as OK or INVALID_ARGUMENT. None if the client left.
    code: str | None = None
    reply_ids: set[str] = field(default_factory=set)
    choices: defaultdict[int, Choice] = field(default_factory=lambda: defaultdict(Choice))
    usage: Counter[str] = field(default_factory=Counter)
    error: str = ""  # the message that came with the code
    fault: str = ""

    def set_usage(self, prompt: int, completion: int, cached: int) -> None:
        self.usage = Counter(prompt=prompt, completion=completion, cached=cached)
