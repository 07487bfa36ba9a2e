"""Runs the workload against the server, in phases with a rest after each."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from scripts.soak.grpc_client import GrpcClient
from scripts.soak.http_client import HttpClient
from scripts.soak.job import Conduct, Job, Seen
from scripts.soak.probes import Probes
from scripts.soak.server import Target, wait_for
from scripts.soak.workload import Workload

CLIENTS = 64
STALLED = 'requests_total{outcome="stalled"}'


class Load:
    def __init__(self, target: Target, workload: Workload, pace: float, pause: float) -> None:
        self._target = target
        self._workload = workload
        self._slow_readers = workload.slow_readers()
        self._pace = pace
        self._pause = pause
        self._http = HttpClient(target.port)
        self._grpc_address = target.grpc_address()
        self.probes = Probes(target)
        self.records: list[tuple[Job, Seen]] = []

    def _call(self, job: Job, grpc: GrpcClient, stalled_before: float = 0) -> Seen:
        def linger() -> None:
            if job.conduct is Conduct.PAUSES:
                time.sleep(self._pause)
            elif job.conduct is Conduct.STALLS:
                wait_for(lambda: self._target.metrics()[STALLED] > stalled_before)

        seen = Seen()
        try:
            (self._http if job.protocol == "http" else grpc).call(job, seen, linger)
        except Exception as error:  # A reply can be malformed in any way.
            seen.fault = f"{type(error).__name__}: {error}"
        self.records.append((job, seen))
        return seen

    def _read_slowly(self, grpc: GrpcClient, over: threading.Event) -> None:
        """One at a time, so that the counter of stalls says when it was this one's turn."""
        while not over.is_set():
            job = next(self._slow_readers)
            self._call(job, grpc, self._target.metrics()[STALLED])
            over.wait(2 / self._pace)

    def _probe(self, over: threading.Event) -> None:
        while not over.wait(0.25):
            self.probes.take()

    def _deal(self, seconds: float, grpc: GrpcClient) -> None:
        """Whole decks. A server that falls behind the pace slows the dealing."""
        end = time.monotonic() + seconds
        free = threading.Semaphore(CLIENTS)
        with ThreadPoolExecutor(CLIENTS) as clients:
            while time.monotonic() < end and self._target.process.poll() is None:
                for card in self._workload.deck():
                    for job in card:
                        free.acquire()
                        call = clients.submit(self._call, job, grpc)
                        call.add_done_callback(lambda _: free.release())
                    time.sleep(len(card) / self._pace)

    def warm_up(self) -> None:
        """A bounded cache that filled slowly would pass for a leak."""
        with closing(GrpcClient(self._grpc_address)) as grpc, ThreadPoolExecutor(8) as clients:
            list(clients.map(lambda job: self._call(job, grpc), self._workload.new_schemas()))

    def run_phase(self, seconds: float) -> None:
        """Leaves no connection open."""
        over = threading.Event()
        with closing(GrpcClient(self._grpc_address)) as grpc, ThreadPoolExecutor(2) as beside:
            others = [
                beside.submit(self._read_slowly, grpc, over),
                beside.submit(self._probe, over),
            ]
            try:
                self._deal(seconds, grpc)
            finally:
                over.set()
            for other in others:
                other.result()
