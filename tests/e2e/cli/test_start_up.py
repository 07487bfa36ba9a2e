"""Starting and stopping the program: its flags, variables, messages and signals."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from tests.e2e.cli.commands import (
    FREE_PORTS,
    ON_CPU,
    fetch,
    refusal,
    run,
    serving,
    started,
)
from tests.support.server import CHAT_MODEL, DEFAULT_MODEL, TIMEOUT, Server, wait_until
from tests.support.weights import edit_tensors


@contextmanager
def silent_listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        yield listener, listener.getsockname()[1]


def test_version_and_help():
    assert re.fullmatch(r"spillway \d+\.\d+\.\d+\n", run("--version")[1])
    code, output, _ = run("serve", "--help")
    assert code == 0 and "--memory-budget SIZE" in output
    assert run("help", "serve")[1] == run("serve", "-h")[1] == output


def test_each_command_has_help_that_fits_and_examples_that_parse():
    overview = run("--help")[1]
    commands = re.findall(r"^  (\w+)  ", overview, re.MULTILINE)
    assert {"serve", "chat", "list", "rm", "bench"} < set(commands)
    for text in (overview, *(run(command, "--help")[1] for command in commands)):
        assert max(map(len, text.splitlines())) <= 100
        examples = re.findall(r"^  (?:echo .* )?spillway (.*)", text, re.MULTILINE)
        assert examples
        for example in examples:
            # A stray value is the last fault to be noticed, and keeps the example from running.
            if not example.startswith("rm "):
                assert "no flag before it" in refusal(*shlex.split(example), "stray", "stray")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "serve"),
        ("launch", "launch"),
        ("serve --modle x", "--modle"),
        ("serve --model", "--model"),
        ("run org/name", "`spillway chat`"),
        ("ls", "`spillway list`"),
        ("--port 1", "after the commands serve, health"),
        ("serve --max-bach 1", "nearest is --max-batch"),
        ("serve --max_model_len 1", "use --max-model-len"),
        ("serve a --model b", "twice"),
        ("serve a b", "no flag"),
        ("chat --system Be brief", "no flag"),
        ("serve --max-model-len 32kb", "32k"),
        ("serve --port x", "--http-port: "),
        ("serve -hf org/name", "use --model"),
        ("serve -mg 0", "use --device"),
        ("serve org/name -c 4096", "use --max-context"),
        ("serve -ngl 99", "--device cpu"),
        ("serve --gpu-memory-utilization=0.9", "use --memory-budget"),
        ("serve --tensor-parallel-size 2 org/name", "one GPU"),
        ("serve --model-path org/name", "use --model"),
        ("serve --max-total-tokens 9", "use --max-context"),
        ("chat --temp 0", "use --temperature"),
        ("chat --keepalive 5m", "stays loaded"),
        ("pull https://example.invalid/org/name", "not on huggingface.co"),
        ("serve --device gpu", "cuda:N"),
        ("serve --memory-budget lots", "8GiB"),
        ("serve --max-batch 0", "--max-batch"),
        ("serve --threads 1.5", "--threads"),
        ("serve --http-port 65536", "--http-port"),
        ("serve --kernel-tier sm61", "portable"),
        ("serve --quantize hqq:9", "--quantize"),
        ("serve --expert-cache some", "8GiB"),
        ("serve --drain-timeout 30s", "--drain-timeout"),
        ("serve --step-timeout 0", "--step-timeout"),
        ("serve --log-format xml", "text, json"),
        ("chat --expert-misses disk", "auto, gpu, cpu"),
        ("bench --warm-up long", "short"),
        ("bench --skew 1", "--write-model"),
        ("bench --write-model tiny-moe --skew 5", "0 to 4"),
        ("bench --concurrency 1,,2", "--concurrency"),
        ("bench --write-model tiny", "--out"),
        ("bench --out folder", "--write-model"),
        ("bench --write-model tiny --runs 5", "--runs"),
    ],
)
def test_a_bad_command_line_is_one_message(arguments, named):
    assert named in refusal(*arguments.split())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("serve --apikey s3cret", "--apikey"),
        ("serve --api_key=s3cret", "--api_key"),
        ("serve --token --s3cret", "--token"),
        ("serve --api-keys3cret", "--api-key"),
        ("serve '--api-key s3cret'", "--api-key"),
        ("serve -ks3cret", "-k"),
        ("serve -hft s3cret", "HF_TOKEN"),
        ("serve --api-key two s3cret", "no flag"),
        ("serve --host --api-key=s3cret", "--host"),
        ("serve --max-batch --api-key=s3cret", "--max-batch"),
        ("--api-key s3cret serve", "--api-key"),
        ("srve --api-key s3cret", "srve"),
        ("chat --api-key s3cret", "--api-key"),
    ],
)
def test_a_mistake_on_the_command_line_never_shows_the_key(arguments, named):
    message = refusal(*shlex.split(arguments))
    assert named in message and "s3cret" not in message


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--model /no/such/model", "/no/such/model"),
        ("--memory-budget 64KiB", "--memory-budget"),
        ("--chat-template /no/such/template", "/no/such/template"),
        ("--quantize hqq", "quantized"),
        ("--device cuda:99", "--device cuda"),
        ("--kernel-tier sm80", "needs a GPU"),
    ],
)
def test_a_start_that_cannot_work_is_one_message(tiny_model, arguments, named):
    assert named in refusal(
        "serve", "--model", tiny_model, *ON_CPU, *FREE_PORTS, *arguments.split()
    )


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_a_missing_file_is_named(tiny_copy, name, monkeypatch):
    (tiny_copy / name).unlink()
    # The remedy repeats the command, so an absolute path would tie its length to the machine.
    monkeypatch.chdir(tiny_copy.parent)
    assert name in refusal("serve", "--model", f"./{tiny_copy.name}", *ON_CPU, *FREE_PORTS)


def test_missing_tensors_end_start_up_with_one_short_message(tiny_copy):
    (tiny_copy / "model.safetensors.index.json").unlink()
    edit_tensors(tiny_copy, lambda tensors: {k: v for k, v in tensors.items() if "norm" not in k})
    code, _, log = run("serve", "--model", tiny_copy, *ON_CPU, *FREE_PORTS)
    (message,) = log.splitlines()
    assert code == 1 and "5 tensors missing" in message
    assert len(re.findall(r"norm\.weight", message)) == 3


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_taken_port_is_found_before_the_model_is_read(flag):
    with silent_listener() as (_, port):
        assert flag in refusal("serve", "--model", "/no/such/model", *FREE_PORTS, flag, port)


def test_without_grpc_its_port_may_be_taken(tiny_model):
    with silent_listener() as (_, port):
        flags = (*ON_CPU, "--grpc-port", port, "--drain-delay", 0)
        with Server(tiny_model, *flags, env={"SPILLWAY_NO_GRPC": "true"}) as server:
            assert server.complete(prompt="a", max_tokens=1)["finish_reason"]
            assert run("health", "--http-port", server.port) == (0, "ready\n", "")
            server.process.terminate()
            assert server.process.wait(TIMEOUT) == 0
            assert "gRPC off" in server.log() and "drained" in server.log()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("SPILLWAY_MAX_BATCH", "many"),
        ("SPILLWAY_HTTP_PORT", "tcp://spillway:8000"),
        ("SPILLWAY_DRAIN_TIMEOUT", "nan"),
        ("SPILLWAY_LOG_FORMAT", "xml"),
        ("SPILLWAY_VLLM_METRICS", "perhaps"),
    ],
)
def test_a_bad_variable_is_named(variable, value):
    log = refusal("serve", "--model", "/no/such/model", env={variable: value})
    assert variable in log and value in log


@pytest.mark.parametrize("variable", ["SPILLWAY_VLLM_METRICS", "SPILLWAY_NO_EXPERT_PREFETCH"])
def test_a_bad_switch_is_told_its_values(variable):
    log = refusal("serve", "--model", "/no/such/model", env={variable: "perhaps"})
    assert "'perhaps' is not valid; give true or false" in log


def test_a_misspelt_variable_gets_the_nearest_name(tiny_model):
    nearest = {
        "SPILLWAY_MAX_BACTH": "SPILLWAY_MAX_BATCH",
        "SPILLWAY_APIKEY": "SPILLWAY_API_KEY",
        "SPILLWAY_PORT": "SPILLWAY_HTTP_PORT",
        "SPILLWAY_BUDGET": "SPILLWAY_MEMORY_BUDGET",
        "SPILLWAY_MODEL_ID": "SPILLWAY_MODEL",
        "spillway_threads": "SPILLWAY_THREADS",
    }
    quiet = {"SPILLWAY": "x", "SPILLWAY_TEST_MODELS": "x", "SPILLWAY_RUNS": "x", "SPILLWAY_OLD": ""}
    with serving("--model", tiny_model, env=dict.fromkeys(nearest, "hush") | quiet) as server:
        assert dict(re.findall(r"^warning: .*'(\w+)'.* (\w+)$", server.log, re.M)) == nearest
        assert "hush" not in server.log


def test_every_variable_may_be_empty(tiny_model):
    flags = set(re.findall(r"^ +--([\w-]+)", run("serve", "--help")[1], re.MULTILINE))
    assert {"model", "drain-timeout", "vllm-metrics"} <= flags
    env = {"SPILLWAY_" + flag.upper().replace("-", "_"): "" for flag in flags}
    with serving("--model", tiny_model, env=env) as server:
        assert "warning" not in server.log
        assert fetch(server.url + "/v1/models").status == 200


@pytest.mark.parametrize(("value", "on"), [("1", True), ("true", True), ("false", False)])
def test_a_switch_can_be_a_variable(tiny_model, value, on):
    with serving("--model", tiny_model, env={"SPILLWAY_VLLM_METRICS": value}) as server:
        assert (b"vllm:" in fetch(server.url + "/metrics").read()) == on


def test_health_tells_ready_from_live_from_gone(tiny_model):
    with Server(tiny_model, *ON_CPU, "--api-key=key", "--drain-delay=3600") as server:
        env = {"SPILLWAY_HTTP_PORT": str(server.port), "SPILLWAY_HOST": "0.0.0.0"}
        env["http_proxy"] = f"http://{server.grpc_address}"
        assert run("health", env=env) == (0, "ready\n", "")
        assert run("health", "--url", server.url + "/v1/")[0] == 0
        assert "404" in refusal("health", "--url", server.url + "/elsewhere")
        server.process.terminate()
        wait_until(lambda: server.request("/health")[0] == 503)
        assert "503: the server is shutting down" in refusal("health", env=env)
        assert run("health", "--live", env=env) == (0, "live\n", "")
    code, _, log = run("health", "--live", env=env)
    assert code == 1 and "no answer" in log


def test_variables_set_what_flags_leave_out(tiny_model):
    env = {
        "SPILLWAY_MODEL": str(tiny_model),
        "SPILLWAY_API_KEY": "open-sesame",
        "SPILLWAY_MAX_CONTEXT": "99",
        "SPILLWAY_SERVED_MODEL_NAME": "from-variable",
        "SPILLWAY_MEMORY_BUDGET": "",
    }
    with serving("--served-model-name", "from-flag", env=env) as server:
        (model,) = json.load(fetch(server.url + "/v1/models", key="open-sesame"))["data"]
        assert (model["id"], model["max_model_len"]) == ("from-flag", 99)
        with pytest.raises(urllib.error.HTTPError, match="401"):
            fetch(server.url + "/v1/models")
        assert "open-sesame" not in server.log


def test_the_flags_that_other_servers_share_with_us_work(tiny_model):
    env = {"SPILLWAY_MODEL": "/no/such/model", "SPILLWAY_HTTP_PORT": "none"}
    for flags in ((tiny_model, "--max-model-len", "2k"), ("-m", tiny_model, "--max-context=2K")):
        with serving("--port", 0, *flags, env=env) as server:
            (model,) = json.load(fetch(server.url + "/v1/models"))["data"]
            assert (model["id"], model["max_model_len"]) == ("tiny", 2048)


def test_start_up_describes_the_model_and_gives_a_request_that_works(tiny_model):
    with serving("--model", tiny_model, "--memory-budget", "64MiB", "--api-key", "key") as server:
        for fact in ("tiny: Qwen2", "GPTQ 4-bit", "cpu", "64", "Kernels", "Context"):
            assert fact in server.log
        request = server.log[server.log.index("curl ") :]
        env = {"PATH": os.environ["PATH"], "SPILLWAY_API_KEY": "key"}
        reply = subprocess.run(request, shell=True, env=env, capture_output=True, timeout=TIMEOUT)
        assert json.loads(reply.stdout)["usage"]["completion_tokens"] > 0


def test_the_budget_named_in_a_refusal_is_enough(tiny_model):
    log = refusal("serve", "--model", tiny_model, *ON_CPU, *FREE_PORTS, "--memory-budget", "64KiB")
    with serving(
        "--model", tiny_model, "--memory-budget", re.findall(r"[\d.]+MiB", log)[-1]
    ) as server:
        assert fetch(server.url + "/v1/completions", {"prompt": [1], "max_tokens": 1}).status == 200


@pytest.mark.parametrize(("stop", "drain"), [(signal.SIGINT, 3600), (signal.SIGTERM, 0)])
def test_a_signal_ends_open_streams_and_exits_cleanly(tiny_model, stop, drain):
    with serving("--model", tiny_model, "--drain-timeout", drain) as server:
        server.stderr.close()
        server.send_signal(signal.SIGPIPE)
        request = {"prompt": [1], "max_tokens": 30000, "ignore_eos": True, "stream": True}
        with fetch(server.url + "/v1/completions", request) as stream:
            stream.readline()
            server.send_signal(stop)
            assert b'data: {"error"' in stream.read()
        assert server.wait(TIMEOUT) == 0


def test_a_signal_ends_a_load():
    # Quantizing on one thread keeps the load going long after the ports have opened.
    with Server(CHAT_MODEL, "--quantize", "hqq", *ON_CPU, ready_path="/health/live") as server:
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0
        assert "Ready" not in server.log()


def test_a_load_that_hangs_is_logged_and_can_be_left(tiny_moe_model, tmp_path):
    os.mkfifo(tmp_path / "pipe")  # which nobody opens, so opening it never returns
    flags = ("--expert-cache", 0, "--trace-routing", tmp_path / "pipe")
    with Server(tiny_moe_model, *ON_CPU, *flags, ready_path="/health/live") as server:
        wait_until(lambda: re.search(r"loading for \d+ s: (\d+) of \1 layers", server.log()))
        server.process.send_signal(signal.SIGINT)
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize(
    ("command", "code"), [(("serve", *FREE_PORTS), 0), (("chat",), 0), (("pull",), 1)]
)
def test_a_signal_ends_a_download(tmp_path, command, code):
    with silent_listener() as (hub, port):
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        with started(*command, env=env) as process, hub.accept()[0] as connection:
            assert DEFAULT_MODEL.encode() in connection.recv(4096)
            process.terminate()
            assert process.wait(TIMEOUT) == code
