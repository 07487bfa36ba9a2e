"""/metrics: what it counts, the gauges that gateways read, and its agreement with the manual."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.grpc_client import connect, pb
from tests.support.server import ROOT, Server, retry_until_conclusive, wait_until

SHORT = {"prompt": "Hi", "max_tokens": 5, "ignore_eos": True}
SHORT_RPC = pb.GenerateRequest(prompt="Hi", stopping={"max_tokens": 5, "ignore_eos": True})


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


def test_the_device_label_shows_the_cpu(tiny_model):
    """The tests choose their tolerances by it."""
    with Server(tiny_model, "--threads", 1, "--device", "cpu") as server:
        assert server.on_cpu()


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

        retry_until_conclusive(attempt)
    assert "vllm:" not in tiny_server.request("/metrics")[1]


def test_metrics_parse_and_are_the_documented_ones(tiny_server):
    families = text_string_to_metric_families(tiny_server.request("/metrics")[1])
    served = {(f.name + ("_total" if f.type == "counter" else ""), f.type) for f in families}
    manual = (ROOT / "docs/metrics.md").read_text()
    assert served == set(re.findall(r"^\| `(spillway_\w+)` \| (\w+) \|", manual, re.MULTILINE))
