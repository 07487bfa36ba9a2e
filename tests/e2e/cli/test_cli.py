"""The commands as a user meets them: start-up, variables, signals, chat and bench."""

import json
import os
import pty
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from tests.support.braked_server import braked_server, open_sequences
from tests.support.scripted_model import write_scripted_model
from tests.support.server import CHAT_MODEL, COMMAND, PATIENCE, Server, wait_until

FREE_PORTS = ("--http-port", "0", "--grpc-port", "0")
ON_CPU = ("--device", "cpu", "--threads", "1")
SHORT_BENCH = ("--prompt-tokens", "32", "--decode-tokens", "64", "--prefill-tokens", "300")
# Asked to "show", it fails with the history in its message.
TELLTALE_TEMPLATE = """
{%- set said = messages | rejectattr("role", "equalto", "assistant") | map(attribute="content") %}
{%- if messages[-1].content == "show" %}{{ raise_exception("[" ~ said | join(",") ~ "]") }}
{%- endif %}
{%- for message in messages %}{{ message.content }}{% endfor %}"""


@contextmanager
def started(*arguments, env=None, **streams):
    inherited = {name: value for name, value in os.environ.items() if "SPILLWAY_" not in name}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, env=inherited | (env or {}), bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def run(*arguments, env=None, feed=""):
    with started(*arguments, env=env) as process:
        output, log = process.communicate(feed.encode(), timeout=PATIENCE)
    return process.returncode, output.decode(), log.decode()


def refusal(*arguments, env=None):
    code, output, log = run(*arguments, env=env)
    assert code in (1, 2), log
    assert output == ""
    assert log.startswith("spillway: ") and log.count("\n") == 1 and len(log) < 400, log
    return log


def read_until(stream, pattern):
    text = b""
    while not re.search(pattern.encode(), text, re.DOTALL):
        assert select.select([stream], [], [], PATIENCE)[0], text
        more = os.read(stream.fileno(), 65536)
        assert more, text
        text += more
    return text.decode(errors="replace")


@contextmanager
def serving(*arguments, env=None):
    with started("serve", *ON_CPU, *FREE_PORTS, *arguments, env=env) as process:
        process.log = read_until(process.stderr, r"curl .*}'\n")
        process.url = "http://" + re.search(r"HTTP on (\S+),", process.log)[1]
        yield process


def fetch(url, body=None, key=""):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(request, timeout=PATIENCE)


@contextmanager
def silent_listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        yield listener, listener.getsockname()[1]


@pytest.fixture
def tiny_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")


@pytest.fixture
def endless(tiny_copy):
    """A model whose replies stop only at the end of the context."""
    for path in tiny_copy.glob("*config.json"):
        settings = json.loads(path.read_text()).items()
        path.write_text(json.dumps({key: value for key, value in settings if "eos" not in key}))
    return tiny_copy


def test_version_and_help():
    assert re.fullmatch(r"spillway \d+\.\d+\.\d+\n", run("--version")[1])
    code, output, _ = run("serve", "--help")
    assert code == 0 and "--memory-budget SIZE" in output


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "serve"),
        ("launch", "launch"),
        ("serve --modle x", "--modle"),
        ("serve --model", "--model"),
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
        ("serve --api-key two s3cret", "no flag"),
        ("serve --host --api-key=s3cret", "--host"),
        ("serve --max-batch --api-key=s3cret", "--max-batch"),
        ("--api-key s3cret serve", "--api-key"),
        ("srve --api-key s3cret", "srve"),
        ("chat --api-key s3cret", "--api-key"),
    ],
)
def test_a_slip_on_the_command_line_never_shows_the_key(arguments, named):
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


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_taken_port_is_found_before_the_model_is_read(flag):
    with silent_listener() as (_, port):
        assert flag in refusal("serve", "--model", "/no/such/model", *FREE_PORTS, flag, port)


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


def test_start_up_describes_the_model_and_gives_a_request_that_works(tiny_model):
    with serving("--model", tiny_model, "--memory-budget", "64MiB", "--api-key", "key") as server:
        for fact in ("tiny: Qwen2", "GPTQ 4-bit", "cpu", "64", "Kernels", "Context"):
            assert fact in server.log
        request = server.log[server.log.index("curl ") :]
        env = {"PATH": os.environ["PATH"], "SPILLWAY_API_KEY": "key"}
        reply = subprocess.run(request, shell=True, env=env, capture_output=True, timeout=PATIENCE)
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
        assert server.wait(PATIENCE) == 0


def test_a_signal_ends_a_load():
    # Quantizing on one thread keeps the load going long after the ports have opened.
    with Server(CHAT_MODEL, "--quantize", "hqq", *ON_CPU, ready_path="/health/live") as server:
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert "Ready" not in server.log()


def test_a_load_that_hangs_is_logged_and_can_be_left(tiny_moe_model, tmp_path):
    os.mkfifo(tmp_path / "pipe")  # which nobody opens, so opening it never returns
    flags = ("--expert-cache", 0, "--trace-routing", tmp_path / "pipe")
    with Server(tiny_moe_model, *ON_CPU, *flags, ready_path="/health/live") as server:
        wait_until(lambda: re.search(r"loading for \d+ s: (\d+) of \1 layers", server.log()))
        server.process.send_signal(signal.SIGINT)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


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
            assert b"HuggingFaceTB/SmolLM2-135M-Instruct" in connection.recv(4096)
            process.terminate()
            assert process.wait(PATIENCE) == code


def test_piped_chat_answers_as_the_server_does_with_the_history(tiny_model):
    messages = [{"role": "system", "content": "Be brief."}]
    with serving("--model", tiny_model) as server:
        for question in ("One?", "Two?"):
            messages.append({"role": "user", "content": question})
            request = {"messages": messages, "temperature": 0, "max_tokens": 8}
            answer = json.load(fetch(server.url + "/v1/chat/completions", request))
            messages.append(answer["choices"][0]["message"])
    options = ("--system", "Be brief.", "--temperature", "0", "--max-tokens", "8")
    code, output, _ = run("chat", "--model", tiny_model, *ON_CPU, *options, feed="One?\n\nTwo?")
    assert (code, output) == (0, f"{messages[2]['content']}\n{messages[4]['content']}\n")


def test_chat_drops_the_oldest_turns_when_the_context_fills(tiny_model, tmp_path):
    (tmp_path / "template").write_text(TELLTALE_TEMPLATE)
    options = ("--chat-template", tmp_path / "template", "--max-context", "40", "--max-tokens", "1")
    feed = "".join(f"{number}\n" for number in range(100, 130)) + "show\n"
    code, _, log = run("chat", "--model", tiny_model, *ON_CPU, *options, "--system", "S", feed=feed)
    system, *kept, _ = re.search(r"\[(S,.*)\]", log)[1].split(",")
    assert (code, system) == (1, "S")
    assert 1 < len(kept) < 30
    assert kept == [str(number) for number in range(130 - len(kept), 130)]


def test_chat_keeps_reasoning_out_of_its_output(tmp_path):
    model = write_scripted_model(tmp_path, "<think>\nHmm.\n</think>\n\nYes.", reasoning="model")
    code, output, log = run("chat", "--model", model, *ON_CPU, feed="Well?")
    assert (code, output) == (0, "Yes.\n")
    assert "Hmm." in log


def test_chat_continues_raw_text_with_a_base_model(tiny_copy):
    (tiny_copy / "tokenizer_config.json").write_text("{}")
    with serving("--model", tiny_copy) as server:
        request = {"prompt": "Once", "temperature": 0, "max_tokens": 128}
        text = json.load(fetch(server.url + "/v1/completions", request))["choices"][0]["text"]
    code, output, log = run("chat", "--model", tiny_copy, *ON_CPU, "--temperature=0", feed="Once")
    assert (code, output) == (0, text + "\n")
    assert "raw text" in log


def test_ctrl_c_stops_a_reply_and_ctrl_d_leaves(endless):
    keyboard, terminal = pty.openpty()
    with started("chat", "--model", endless, *ON_CPU, stdin=terminal) as chat:
        read_until(chat.stderr, "\n> $")
        for _ in range(2):
            os.write(keyboard, b"Go on\n")
            read_until(chat.stdout, "[^\n]")
            chat.send_signal(signal.SIGINT)
            read_until(chat.stderr, "\n> $")
            assert len(read_until(chat.stdout, "\n$")) < 30000
        os.write(keyboard, b"\x04")
        assert chat.wait(PATIENCE) == 0
    os.close(keyboard)
    os.close(terminal)


def test_chat_stops_when_nobody_reads_it(endless):
    with started("chat", "--model", endless, *ON_CPU) as chat:
        chat.stdout.close()
        chat.stdin.write(b"Go on\n")
        assert chat.wait(PATIENCE) == 0


def test_bench_measures_each_workload(tiny_model):
    with serving("--model", tiny_model, "--api-key", "key") as server:
        bench = ("bench", "--url", server.url + "/v1", *SHORT_BENCH, "--concurrency", "1,4")
        assert "401" in refusal(*bench)
        code, output, log = run(*bench, "--runs=2", "--json", env={"SPILLWAY_API_KEY": "key"})
        assert code == 0, log
        rows = json.loads(output)["results"]
        described = [(row["workload"], row["concurrency"], len(row["runs"])) for row in rows]
        assert described == [("decode", 1, 2), ("decode", 4, 2), ("prefill", 1, 2)]
        assert all(row["tokens_per_second"] == sum(row["runs"]) / 2 > 0 for row in rows)
        metrics = fetch(server.url + "/metrics").read().decode()
        generated = re.search(r"^spillway_generated_tokens_total\S* (\S+)", metrics, re.MULTILINE)
        assert float(generated[1]) >= 3 * (1 + 4) * 64

        _, table, _ = run(*bench, "--api-key=key", "--only=prefill")
        assert table.splitlines()[-1].split()[:3] == ["prefill", "1", "300"]


@pytest.mark.parametrize(("flags", "cached"), [((), 320), (("--no-prefix-cache",), 0)])
def test_bench_reuses_a_prefix_only_where_it_says_so(tiny_model, flags, cached):
    with Server(tiny_model, *ON_CPU, *flags) as server:
        bench = ("bench", "--url", server.url, "--prefill-tokens=320", "--runs=2", "--json")
        assert run(*bench, "--only=prefill")[0] == 0
        assert server.metric("spillway_cached_prompt_tokens_total") == 0
        code, output, log = run(*bench, "--only=prefix")
    assert code == 0, log
    rows = {row["workload"]: row["cached_tokens"] for row in json.loads(output)["results"]}
    assert rows == {"cold": [0, 0], "cached": [cached, cached]}
    assert ("no cached tokens" in log) == (cached == 0)


@pytest.mark.parametrize(("warm_up", "tokens"), [("full", 320), ("short", 40), ("none", 0)])
def test_bench_can_shorten_its_warm_up(tiny_server, warm_up, tokens):
    before = tiny_server.metric("spillway_prompt_tokens_total")
    flags = ("--only=prefill", "--prefill-tokens=320", "--runs=1", "--warm-up", warm_up)
    assert run("bench", "--url", tiny_server.url, *flags)[0] == 0
    assert tiny_server.metric("spillway_prompt_tokens_total") - before == 320 + tokens


def test_bench_gives_no_figure_for_work_that_the_server_cannot_do(tiny_model):
    with serving("--model", tiny_model, "--max-batch", "2", "--max-context", "200") as server:
        bench = ("bench", "--url", server.url, *SHORT_BENCH, "--json")
        assert "--prefill-tokens" in refusal(*bench)
        assert "--max-batch" in refusal(*bench, "--only=decode", "--concurrency=4")


def test_bench_fails_if_the_server_stops(tiny_moe_model, tmp_path):
    with braked_server(tiny_moe_model, tmp_path / "brake", "--drain-timeout", 0) as server:
        with started("bench", "--url", server.url, "--concurrency=1", "--json") as bench:
            wait_until(lambda: open_sequences(server) > 0)
            server.process.terminate()
            output, log = bench.communicate(timeout=PATIENCE)
        assert (bench.returncode, output) == (1, b"")
        assert b"a request failed" in log


def test_bench_says_when_no_server_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "--url" in refusal("bench", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}")


def test_write_model_keeps_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert str(tmp_path) in refusal("bench", "--write-model", "tiny", "--out", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
