"""What an operator relies on: readiness, shutdown, access and metrics."""

import re
import signal
import socket

import openai
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from tests.support.braked_server import braked_server, open_sequences
from tests.support.grpc_client import connect, fails_with, pb
from tests.support.server import PATIENCE, ROOT, Server, until_conclusive, wait_until

# The client library marks the completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

KEY = "correct-horse"
SHORT = {"prompt": "Hi", "max_tokens": 5, "ignore_eos": True}
SHORT_RPC = pb.GenerateRequest(prompt="Hi", stopping={"max_tokens": 5, "ignore_eos": True})
TEMPLATE = """{% if refuse %}{{ raise_exception("not today") }}{% endif -%}
{{ greeting }}{% for message in messages %}{{ message.content }}{% endfor %}"""


def client_of(server, key):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=PATIENCE)


@pytest.fixture(scope="module")
def private_server(tiny_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text(TEMPLATE)
    flags = ("--api-key", KEY, "--served-model-name", "our/model", "--chat-template", template)
    with Server(tiny_model, "--threads", 1, *flags) as server:
        yield server


def test_while_loading_it_is_live_but_not_ready(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with Server("a/b", env=env, ready_path="/health/live") as server, connect(server) as stub:
            for path, body in [("/health", None), ("/v1/models", None), ("/v1/completions", SHORT)]:
                assert "loading" in server.refusal(path, body, status=503)["message"]
            assert server.metric("spillway_ready") == 0
            health = HealthStub(stub.channel).Check(HealthCheckRequest(), wait_for_ready=True)
            assert health.status == HealthCheckResponse.NOT_SERVING
            with fails_with("UNAVAILABLE", "loading"):
                stub.Generate(SHORT_RPC)


def test_shutdown_tells_every_client_and_exits_cleanly(tiny_moe_model, tmp_path):
    with (
        braked_server(tiny_moe_model, tmp_path / "brake", "--drain-timeout", 0) as server,
        connect(server) as stub,
        client_of(server, "unused") as client,
        socket.create_connection(("127.0.0.1", server.port)),  # an idle one must not hold it up
    ):
        watch = HealthStub(stub.channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        call = stub.Generate.future(pb.GenerateRequest(prompt="Hi", stopping={"ignore_eos": True}))
        stream = client.completions.create(
            model="", prompt="Hi", max_tokens=32000, stream=True, extra_body={"ignore_eos": True}
        )
        wait_until(lambda: open_sequences(server) == 2)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        with fails_with("UNAVAILABLE", "shutting down"):
            call.result()
        server.brake.release()
        assert server.process.wait(PATIENCE) == 0


def test_http_needs_the_key_except_for_health_and_metrics(private_server):
    for path in ("/health", "/health/live", "/metrics"):
        assert private_server.request(path)[0] == 200
    for path in ("/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"):
        assert private_server.refusal(path, SHORT, status=401)["code"] == "invalid_api_key"
    with client_of(private_server, KEY[:-1]) as client, pytest.raises(openai.AuthenticationError):
        client.models.list()
    with client_of(private_server, KEY) as client:
        assert client.models.retrieve("our/model").id == "our/model"
    assert KEY not in private_server.log()


def test_grpc_needs_the_key_except_for_health(private_server):
    with connect(private_server) as stub:
        assert HealthStub(stub.channel).Check(HealthCheckRequest()).status
        for call in (
            lambda metadata: stub.Generate(SHORT_RPC, metadata=metadata),
            lambda metadata: list(stub.GenerateStream(SHORT_RPC, metadata=metadata)),
            lambda metadata: stub.GetModel(pb.GetModelRequest(), metadata=metadata),
        ):
            for wrong in ([], [("authorization", f"Bearer {KEY}!")]):
                with fails_with("UNAUTHENTICATED"):
                    call(wrong)
            assert call([("authorization", f"Bearer {KEY}")])


def test_a_served_model_name_is_the_only_name(private_server):
    with client_of(private_server, KEY) as client:
        assert client.completions.create(model="our/model", prompt="Hi").model == "our/model"
        with pytest.raises(openai.NotFoundError, match="our/model"):
            client.completions.create(model="other", prompt="Hi")
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")
    with connect(private_server) as stub, fails_with("NOT_FOUND"):
        request = pb.GenerateRequest(model="other", prompt="Hi")
        stub.Generate(request, metadata=[("authorization", f"Bearer {KEY}")])


def test_a_given_template_gets_its_variables_and_may_refuse(private_server):
    def chat(client, **variables):
        return client.chat.completions.create(
            model="our/model",
            messages=[{"role": "user", "content": "Hi"}],
            max_tokens=1,
            extra_body={"chat_template_kwargs": variables},
        )

    with client_of(private_server, KEY) as client:
        assert chat(client, greeting="Ahoy").usage.prompt_tokens == len("AhoyHi")
        with pytest.raises(openai.BadRequestError, match="not today"):
            chat(client, refuse=True)


def test_metrics_count_requests_on_both_protocols(tiny_server):
    before = tiny_server.metrics()
    tiny_server.complete(**SHORT)
    with connect(tiny_server) as stub:
        stub.Generate(SHORT_RPC)
    tiny_server.refusal("/v1/completions", b"{")
    after = tiny_server.metrics()
    expected = {
        'spillway_requests_total{outcome="completed"}': 2,
        'spillway_requests_total{outcome="invalid"}': 1,
        "spillway_prompt_tokens_total": 4,
        "spillway_generated_tokens_total": 10,
        "spillway_queue_time_seconds_count": 2,
        "spillway_time_to_first_token_seconds_count": 2,
        "spillway_time_between_tokens_seconds_count": 8,
    }
    assert {name: after[name] - before[name] for name in expected} == expected
    weights = after['spillway_memory_bytes{pool="weights"}']
    assert 0 < weights < after["spillway_memory_budget_bytes"]


def test_the_gateways_gauges_follow_the_load(tiny_model, tiny_server):
    name = 'odd "name" \\'
    flags = ("--max-batch", 1, "--memory-budget", "8MiB", "--served-model-name", name)
    with Server(tiny_model, "--threads", 1, "--vllm-metrics", *flags) as server:

        def gauges():
            families = text_string_to_metric_families(server.request("/metrics")[1])
            samples = [f.samples[0] for f in families if f.name.startswith("vllm:")]
            assert all(sample.labels == {"model_name": name} for sample in samples)
            return {sample.name.removeprefix("vllm:"): sample.value for sample in samples}

        idle = {"num_requests_running": 0, "num_requests_waiting": 0, "kv_cache_usage_perc": 0}
        assert gauges() == idle
        # The budget sets the longest sequence, so that is what the cache can hold.
        context = server.call("/v1/models")["data"][0]["max_model_len"]
        assert context < tiny_server.call("/v1/models")["data"][0]["max_model_len"]
        body = {"prompt": [1] * (context // 4), "max_tokens": context, "ignore_eos": True, "n": 3}

        def attempt(_margin):
            before = server.metric("spillway_generated_tokens_total")
            with server.open("/v1/completions", body | {"stream": True}) as response:
                response.readline()
                busy = gauges()
                tokens = context // 4 + server.metric("spillway_generated_tokens_total") - before
            wait_until(lambda: gauges() == idle)
            if tokens >= context - 1:
                return False  # the first choice may have ended
            assert (busy["num_requests_running"], busy["num_requests_waiting"]) in [(1, 2), (0, 3)]
            assert 0.249 < busy["kv_cache_usage_perc"] <= (tokens + 32) / context
            return True

        until_conclusive(attempt)
    assert "vllm:" not in tiny_server.request("/metrics")[1]


def test_metrics_parse_and_are_the_documented_ones(tiny_server):
    families = text_string_to_metric_families(tiny_server.request("/metrics")[1])
    served = {(f.name + ("_total" if f.type == "counter" else ""), f.type) for f in families}
    manual = (ROOT / "docs/metrics.md").read_text()
    assert served == set(re.findall(r"^\| `(spillway_\w+)` \| (\w+) \|", manual, re.MULTILINE))
