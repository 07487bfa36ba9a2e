"""Runs the workload against the server, in phases with a rest after each."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from scripts.soak.grpc_client import GrpcClient
from scripts.soak.http_client import HttpClient
from scripts.soak.job import Behaviour, Job, Observed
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
        self.records: list[tuple[Job, Observed]] = []

    def _call(self, job: Job, grpc: GrpcClient, stalled_before: float = 0) -> Observed:
        def on_stream_start() -> None:
            if job.behaviour is Behaviour.PAUSES:
                time.sleep(self._pause)
            elif job.behaviour is Behaviour.STALLS:
                wait_for(lambda: self._target.metrics()[STALLED] > stalled_before)

        observed = Observed()
        try:
            (self._http if job.protocol == "http" else grpc).call(job, observed, on_stream_start)
        except Exception as error:  # A reply can be malformed in any way.
            observed.fault = f"{type(error).__name__}: {error}"
        self.records.append((job, observed))
        return observed

    def _read_slowly(self, grpc: GrpcClient, over: threading.Event) -> None:
        """Only one runs at a time, so a rise in the counter of stalls must be this stream's."""
        while not over.is_set():
            job = next(self._slow_readers)
            self._call(job, grpc, self._target.metrics()[STALLED])
            over.wait(2 / self._pace)

    def _probe(self, over: threading.Event) -> None:
        while not over.wait(0.25):
            self.probes.take()

    def _send_rounds(self, seconds: float, grpc: GrpcClient) -> None:
        """Sends whole rounds. A server that falls behind lowers the pace, as CLIENTS is a limit."""
        end = time.monotonic() + seconds
        free = threading.Semaphore(CLIENTS)
        with ThreadPoolExecutor(CLIENTS) as clients:
            while time.monotonic() < end and self._target.process.poll() is None:
                for group in self._workload.shuffled_round():
                    for job in group:
                        free.acquire()
                        call = clients.submit(self._call, job, grpc)
                        call.add_done_callback(lambda _: free.release())
                    time.sleep(len(group) / self._pace)

    def warm_up(self) -> None:
        """Fills the caches of grammars and masks, whose slow growth would look like a leak."""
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
                self._send_rounds(seconds, grpc)
            finally:
                over.set()
            for other in others:
                other.result()
