"""Runs Prometheus on loopback with the shipped configuration, and asks it as Grafana would."""

import http.client
import json
import shutil
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import pytest

from tests.support.server import ROOT, TIMEOUT, free_ports, wait_until

CONFIG = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/spillway.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool, which scripts/test.sh provides",
)


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def filled(query, model=".*", instance=".*"):
    # Grafana's shortest rate interval is four scrapes.
    for name, value in {"model": model, "instance": instance, "__rate_interval": "20s"}.items():
        query = query.replace(f"${name}", value)
    return query


def legend(target, labels):
    text = target["legendFormat"]
    for name, value in labels.items():
        text = text.replace("{{" + name + "}}", value)
    assert "{{" not in text, f"{labels} cannot fill {text}"
    return text


class Prometheus:
    def __init__(self, port):
        self.port = port
        self.now = ""  # the Unix time that queries are about, if not the present

    def ask(self, route, **parameters):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)) as link:
            link.request("GET", f"/api/v1/{route}?{urlencode(parameters)}")
            response = link.getresponse()
            body = response.read()
        if response.status == 503:
            raise ConnectionError("still starting")
        assert response.status == 200, body
        return json.loads(body)["data"]

    def query(self, query):
        return self.ask("query", query=query, time=self.now)["result"]

    def panel(self, title, **selection):
        """What the panel shows now: each value under its legend."""
        return {
            legend(target, series["metric"]): float(series["value"][1])
            for target in PANELS[title]["targets"]
            for series in self.query(filled(target["expr"], **selection))
        }


@contextmanager
def running_prometheus(folder, addresses):
    """Only the target's address differs from the shipped files."""
    config = shutil.copytree(CONFIG, folder / "config") / "prometheus.yml"
    config.write_text(config.read_text().replace('["spillway:8000"]', json.dumps(addresses)))
    assert "spillway:8000" not in config.read_text()
    (port,) = free_ports(1)
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--log.level=warn",
    ]
    prometheus = Prometheus(port)

    def answers():
        assert process.poll() is None
        try:
            return prometheus.query("vector(1)")
        except OSError:
            return False

    with subprocess.Popen(["prometheus", *flags]) as process:
        try:
            wait_until(answers)
            yield prometheus
        finally:
            process.kill()
