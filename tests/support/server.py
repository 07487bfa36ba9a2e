"""Runs `spillway serve` on loopback and talks to it. Needs only the standard library."""

import http.client
import itertools
import json
import os
import re
import shlex
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = shlex.split(os.environ.get("SPILLWAY", str(ROOT / "build/spillway")))
DEFAULT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASE_MODEL = "openai-community/gpt2"
POOLS = ("weights", "kv", "prefix", "scratch", "experts")
MIB = 1 << 20
# In seconds. Only a test that is going to fail waits this long.
TIMEOUT = 180


def spillway(*arguments):
    """Runs a command to its end, and returns its output."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(*arguments, exit_codes=(1,)):
    """Runs a command that must fail with one line, and returns that line."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode in exit_codes and len(done.stderr.splitlines()) == 1, done
    return done.stderr.strip()


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def make_certificate(folder, name="server"):
    """Writes a self-signed certificate for this machine, and returns its file and its key's."""
    certificate, key = Path(folder) / f"{name}.crt", Path(folder) / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1")
    files = ("-out", certificate, "-keyout", key)
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return certificate, key


def wait_until(condition, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.02)


def retry_until_conclusive(attempt):
    """Repeats a check that must act within one of the server's own time limits.

    `attempt(margin)` returns False if it sees that it came too late. It is then repeated with twice
    the margin, by which it should multiply that limit where it can.
    """
    margins = (2**power for power in itertools.count())
    wait_until(lambda: attempt(next(margins)))


def events(response):
    """Yields the JSON of each server-sent event, and checks that [DONE] comes last."""
    for line in response:
        if line == b"data: [DONE]\n":
            assert response.read() == b"\n"
            return
        if line.startswith(b"data: "):
            yield json.loads(line.removeprefix(b"data: ").decode())
    raise AssertionError("the stream ended without [DONE]")


class Server:
    """`with Server(model, *flags) as server:` serves until the block ends.

    Entering waits until `ready_path` answers 200. `key` is sent with every request. `tls` is what
    make_certificate returned.
    """

    def __init__(self, model, *flags, env=None, key=None, ready_path="/health", tls=None):
        self.port, self.grpc_port = free_ports(2)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.tls_context = tls and ssl.create_default_context(cafile=tls[0])
        if tls:
            flags = ("--tls-cert", tls[0], "--tls-key", tls[1], *flags)
        self.grpc_address = f"127.0.0.1:{self.grpc_port}"
        self.key = key
        self._ready_path = ready_path
        self._env = os.environ | (env or {})
        ports = ("--http-port", self.port, "--grpc-port", self.grpc_port)
        arguments = ("serve", "--model", model, "--host", "127.0.0.1", *ports, *flags)
        self._argv = [*COMMAND, *map(str, arguments)]

    def __enter__(self):
        self._log = tempfile.TemporaryFile("a+b")
        self.process = subprocess.Popen(
            self._argv, env=self._env, stdout=self._log, stderr=self._log
        )
        try:
            wait_until(self._answers)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()

    def _answers(self):
        assert self.process.poll() is None, self.log()
        try:
            return self.request(self._ready_path)[0] == 200
        except OSError:
            return False

    def log(self):
        # The server shares the file's offset, and moves it with every line that it writes.
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def connect(self):
        if self.tls_context:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=TIMEOUT, context=self.tls_context
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)

    @contextmanager
    def sending(self, path, body=None, method=None):
        """Sends a request and yields its connection. A body that is not bytes goes as JSON."""
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(self.connect()) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
            yield connection

    @contextmanager
    def open(self, path, body=None, method=None):
        """Yields the response, unread. Leaving the block drops the connection."""
        with self.sending(path, body, method) as connection, connection.getresponse() as response:
            yield response

    def request(self, path, body=None, method=None):
        """Returns the status and the text."""
        with self.open(path, body, method) as response:
            return response.status, response.read().decode()

    def call(self, path, body=None):
        status, text = self.request(path, body)
        assert status == 200, text
        return json.loads(text)

    def refusal(self, path, body=None, status=400, method=None):
        """Returns the error object of a request that must fail with this status."""
        got, text = self.request(path, body, method)
        assert got == status, text[:300]
        error = json.loads(text)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def stream(self, path, body):
        """Returns all the chunks of a streamed request."""
        with self.open(path, body | {"stream": True}) as response:
            assert response.status == 200, response.read()
            return list(events(response))

    def complete(self, **fields):
        """Returns the first choice of a completion, which is greedy unless told otherwise."""
        return self.call("/v1/completions", {"temperature": 0, **fields})["choices"][0]

    def generate_ids(self, **fields):
        return token_ids(self.complete(logprobs=0, return_tokens_as_token_ids=True, **fields))

    def tokenize(self, text):
        return self.call("/tokenize", {"prompt": text})["tokens"]

    def render(self, messages, **fields):
        """The prompt that the chat template makes of these messages."""
        tokens = self.call("/tokenize", {"messages": messages, **fields})["tokens"]
        return self.call("/detokenize", {"tokens": tokens})["prompt"]

    def cached_tokens(self, prompt, **fields):
        """Completes the prompt, and returns how many of its tokens the prefix cache supplied."""
        reply = self.call("/v1/completions", {"prompt": prompt, "max_tokens": 1, **fields})
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def metrics(self):
        """Each sample's value, under its name and labels as /metrics writes them."""
        lines = self.request("/metrics")[1].splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def metric(self, name, **labels):
        pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
        return self.metrics()[f"{name}{{{pairs}}}" if labels else name]

    def pool_bytes(self, *pools):
        """What these memory pools hold together at one moment. With no name, it counts all."""
        now = self.metrics()
        return int(sum(now[f'spillway_memory_bytes{{pool="{pool}"}}'] for pool in pools or POOLS))

    def process_bytes(self, name):
        """A size from /proc/PID/status, such as VmRSS."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s*(\d+) kB", status)[1]) << 10

    def on_cpu(self):
        """The label goes on with the processor's name, as in `cpu (AMD EPYC)`."""
        return 'device="cpu' in self.request("/metrics")[1]

    def outcomes(self, outcome):
        return self.metric("spillway_requests_total", outcome=outcome)

    def wait_for_load(self, running, waiting):
        def reached():
            now = self.metrics()
            load = now["spillway_requests_running"], now["spillway_requests_waiting"]
            return load == (running, waiting)

        wait_until(reached)


def token_ids(choice):
    """The ids of a completion that was asked for logprobs and return_tokens_as_token_ids."""
    return [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]]
