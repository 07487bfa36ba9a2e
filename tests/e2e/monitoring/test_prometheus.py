"""The dashboard's queries and the alerts, on a real Prometheus that scrapes real servers."""

import math
import os
import re
import shutil
import time

import pytest
import yaml

from tests.e2e.monitoring.fleet import STREAMS, address, running_fleet, under_load
from tests.e2e.monitoring.prometheus import (
    CONFIG,
    DASHBOARD,
    PANELS,
    filled,
    needs_prometheus,
    promtool,
    running_prometheus,
)
from tests.support.server import ROOT, Server, wait_until

pytestmark = needs_prometheus

IMPORTED_AT = time.time()
RULES = [
    rule
    for group in yaml.safe_load((CONFIG / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, tiny_model):
    with running_fleet(tmp_path_factory.mktemp("fleet"), tiny_model) as servers:
        yield servers


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, fleet):
    """A Prometheus that has scraped the fleet while only its tight server was loaded."""
    addresses = [address(server) for server in vars(fleet).values()]
    with running_prometheus(tmp_path_factory.mktemp("prometheus"), addresses) as watcher:

        def holds(query):
            time.sleep(0.2)
            return watcher.query(query)

        def shows_the_load():
            """Every condition must hold at one moment, which is the one that the tests query."""
            watcher.now = time.time()
            return (
                holds("rate(spillway_preemptions_total[20s]) > 0")
                and holds('rate(spillway_requests_total{outcome="completed"}[20s]) > 0')
                and holds("min(count_over_time(up[20s])) > 1")
            )

        # The first scrape sees the server fresh, so that its growth shows too.
        wait_until(lambda: holds(f"count(up) == {len(addresses)}"))
        with under_load(fleet.tight):
            wait_until(shows_the_load)
        yield watcher


def test_the_configuration_is_valid():
    assert f"{len(RULES)} rules found" in promtool("check", "config", CONFIG / "prometheus.yml")


def test_each_alert_fires_when_it_should():
    promtool("test", "rules", CONFIG / "alerts_test.yml")
    tests = yaml.safe_load((CONFIG / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    fired = {case["alertname"] for case in cases if "exp_alerts" in case}
    assert fired == {rule["alert"] for rule in RULES}


def test_each_alert_is_in_the_manual():
    rows = re.findall(
        r"^\| `(Spillway\w+)` \| (\w+) \|", (ROOT / "docs/metrics.md").read_text(), re.M
    )
    assert rows == [(rule["alert"], rule["labels"]["severity"]) for rule in RULES]


def test_the_metrics_name_their_format(tiny_server):
    """Prometheus 3, which Compose runs, refuses a scrape that Debian's would guess at."""
    with tiny_server.open("/metrics") as response:
        assert response.getheader("Content-Type").split("; ")[:2] == ["text/plain", "version=0.0.4"]


def test_the_metrics_pass_promtool(fleet, prometheus):
    for server in (fleet.tight, fleet.dense, fleet.loading):
        assert promtool("check", "metrics", text=server.request("/metrics")[1]) == ""


def test_any_folder_name_is_a_valid_label(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / os.fsdecode(b'a "b" \\ \xff'))
    with Server(folder, "--threads", 1) as server:
        text = server.request("/metrics")[1]
    assert r'model="a \"b\" \\ ' + '\N{REPLACEMENT CHARACTER}"' in text
    assert promtool("check", "metrics", text=text) == ""


def test_every_series_that_an_alert_names_exists(prometheus):
    for rule in RULES:
        selectors = re.findall(r"\b(?:up|spillway_\w+)(?:\{[^}]*\})?", rule["expr"])
        assert selectors and all(map(prometheus.query, selectors)), rule["alert"]
        prometheus.query(rule["expr"])
    groups = prometheus.ask("rules")["groups"]
    loaded = {rule["name"] for group in groups for rule in group["rules"]}
    assert loaded == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize("model", [".*", "tiny-moe"])
def test_every_query_of_the_dashboard_has_data(prometheus, model):
    for title, panel in PANELS.items():
        for target in panel["targets"]:
            assert prometheus.query(filled(target["expr"], model)), (title, target["refId"])
        values = prometheus.panel(title, model=model).values()
        assert all(math.isfinite(value) and value >= 0 for value in values), title
        if panel["fieldConfig"]["defaults"].get("unit") == "percentunit":
            assert max(values) <= 1, title


def test_the_panels_show_the_pressure(prometheus, fleet):
    def shown(title):
        return prometheus.panel(title, model="tiny-moe")

    tight = address(fleet.tight)
    for title in ("Preemptions a minute", "Time stalled on experts", "Generated tokens a second"):
        assert shown(title)[tight] > 0, title
    assert shown("Buffer growths a minute")["kv"] > 0
    assert 0 < shown("Expert hit rate")["hits"] < 1
    assert 0 < shown("Tokens in a step")["generated"] <= STREAMS
    assert shown("Batch in use") == {tight: shown("Sequences")["running"] / STREAMS}
    assert shown("KV cache in use")[tight] > 0
    memory = shown("Memory by pool: $instance")
    assert memory.pop("budget") == fleet.tight.metric("spillway_memory_budget_bytes")
    assert memory["weights"] == fleet.tight.pool_bytes("weights")


def test_the_top_row_tells_ready_from_loading_and_down(prometheus, fleet):
    unready = {address(fleet.loading): 1, address(fleet.down): 0}
    dense = {address(fleet.dense): 2}
    assert prometheus.panel("State") == unready | dense | {address(fleet.tight): 2}
    assert prometheus.panel("State", model="tiny") == unready | dense
    assert prometheus.panel("Ready") == {"ready": 2}
    assert prometheus.panel("Down or not ready") == {"others": 2}
    assert prometheus.panel("Ready", instance=address(fleet.down)) == {"ready": 0}
    assert prometheus.panel("Alerts") == {"None": 0}
    assert 0 < prometheus.panel("Since the last start")["age"] < time.time() - IMPORTED_AT + 1
    (model,) = prometheus.panel("Models", model="tiny")
    assert model.startswith("tiny on cpu")


def test_an_idle_dense_model_shows_no_false_figures(prometheus, fleet):
    for selection in ({"model": "tiny"}, {"instance": address(fleet.dense)}):
        for title, panel in PANELS.items():
            placeholder = panel["fieldConfig"]["defaults"].get("noValue", "")
            has_cause = placeholder == "No requests" or "experts" in placeholder
            assert bool(prometheus.panel(title, **selection)) != has_cause, title
        assert prometheus.panel("Generated tokens a second", **selection) == {
            address(fleet.dense): 0
        }


def test_the_variables_offer_every_model_and_instance(prometheus, fleet):
    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = set(
            prometheus.ask(f"label/{label}/values", **{"match[]": series})
        )
    addresses = {address(server) for server in vars(fleet).values()}
    assert offered == {"model": {"tiny", "tiny-moe"}, "instance": addresses}
