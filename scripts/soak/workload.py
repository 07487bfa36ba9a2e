"""Makes requests in shuffled rounds of about 100. Each has every kind, so a short run does too."""

import itertools
import random
import string
from collections.abc import Iterator
from dataclasses import replace

from scripts.soak.job import GRPC_ROUTES, HTTP_ROUTES, Behaviour, Job, Kind

COMPLETIONS, CHAT, RESPONSES = HTTP_ROUTES
GENERATE, GRPC_CHAT, KSERVE = GRPC_ROUTES
# These routes report each token's id, and take `n`.
TOKEN_ROUTES = (COMPLETIONS, CHAT, GENERATE, GRPC_CHAT)
CHAT_ROUTES = (CHAT, RESPONSES, GRPC_CHAT)
# The most bytes that the template adds to a prompt, with its tool. A byte is at most one token.
TEMPLATE_BYTES = 512
# A stalled stream must be able to outgrow every buffer.
SMALLEST_CONTEXT = 2048
# The server keeps 128 grammars, and the masks of about 300 such as these.
SCHEMAS_TO_FILL_CACHES = 512


class Workload:
    def __init__(self, seed: int, context: int, longest_prompt: int) -> None:
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._context = context
        self._longest = min(longest_prompt, context - 2 * TEMPLATE_BYTES)
        self._prefixes = [self._text(self._longest // 2) for _ in range(4)]

    def _text(self, length: int) -> str:
        return "".join(self._random.choices(string.ascii_letters + " .é", k=length))

    def _prompt(self) -> str:
        short = self._text(self._random.randint(1, 40))
        draw = self._random.random()
        if draw < 0.1:
            return self._text(self._random.randint(self._longest // 2, self._longest))
        return self._random.choice(self._prefixes) + short if draw < 0.3 else short

    def _job(self, route: str, stream: bool) -> Job:
        job = Job(
            f"soak-{next(self._numbers)}",
            route,
            stream,
            self._prompt(),
            self._random.randint(1, 24),
        )
        if route in TOKEN_ROUTES:
            job.n = self._random.choice([1, 1, 1, 3])
            job.own_tokens = tuple(self._random.sample(range(300, 1000), 16))
        return job

    def _guided(self, route: str, stream: bool, kind: Kind) -> Job:
        # Half of the schemas are new, so that no cache of grammars can hold them all.
        word = self._random.choice(["known", self._text(8)])
        job = self._job(route, stream)
        return replace(job, kind=kind, word=word, own_tokens=(), max_tokens=TEMPLATE_BYTES // 2)

    def _cancelled(self, route: str, stream: bool, behaviour: Behaviour) -> Job:
        delay = self._random.choice([0, 0.001, 0.005, 0.02, 0.1])
        job = replace(self._job(route, stream), behaviour=behaviour, delay=delay, max_tokens=200)
        return replace(job, prompt=self._text(self._longest)) if delay == 0.005 else job

    def _burst(self) -> list[Job]:
        """More sequences at once than the batch, the queue or the memory budget can hold."""
        routes = itertools.islice(itertools.cycle(TOKEN_ROUTES), 16)
        return [
            replace(self._job(route, index % 3 == 0), n=4, max_tokens=48)
            for index, route in enumerate(routes)
        ]

    def shuffled_round(self) -> list[list[Job]]:
        """The jobs of each group start together."""
        jobs = []
        for route, stream in itertools.product(HTTP_ROUTES + GRPC_ROUTES, (False, True)):
            jobs += [self._job(route, stream) for _ in range(3)]
            jobs.append(replace(self._job(route, stream), kind=Kind.INVALID))
            jobs.append(self._cancelled(route, stream, Behaviour.LEAVES_WAITING))
            if stream:
                jobs.append(self._cancelled(route, stream, Behaviour.LEAVES_READING))
            elif route in HTTP_ROUTES:
                jobs.append(self._cancelled(route, stream, Behaviour.LEAVES_SENDING))
            if route in CHAT_ROUTES:
                jobs += [self._guided(route, stream, kind) for kind in (Kind.SCHEMA, Kind.TOOL)]
        groups = [[job] for job in jobs] + [self._burst()]
        self._random.shuffle(groups)
        return groups

    def new_schemas(self) -> list[Job]:
        """Enough requests to fill the server's caches of grammars and masks."""
        kinds = [Kind.SCHEMA, Kind.TOOL] * (SCHEMAS_TO_FILL_CACHES // 2)
        jobs = (self._guided(CHAT, False, kind) for kind in kinds)
        return [replace(job, prompt="Hi", n=1, word=self._text(8)) for job in jobs]

    def slow_readers(self) -> Iterator[Job]:
        """Streams whose replies are too large for the socket buffers, so the server must wait."""
        kinds = itertools.product((Behaviour.STALLS, Behaviour.PAUSES), (CHAT, GENERATE, KSERVE))
        for number, (behaviour, route) in enumerate(itertools.cycle(kinds)):
            tokens = self._context - TEMPLATE_BYTES if behaviour is Behaviour.STALLS else 700
            yield Job(
                f"slow-{number}", route, True, "Hi", tokens, alternatives=20, behaviour=behaviour
            )
