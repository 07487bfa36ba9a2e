"""The Helm chart as Helm renders it. A real server is run with the chart's arguments and probes."""

import json
import re
import shutil
import socket
import subprocess

import pytest
import yaml

from tests.e2e.cli.commands import FREE_PORTS, refusal
from tests.support.deployment import DEPLOY, EXIT_MARGIN, default_drain_seconds, run
from tests.support.server import ROOT, Server, make_certificate, spillway

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")

CHART = DEPLOY / "kubernetes"
TEMPLATE = ("helm", "template", "chat", CHART, "--namespace", "llm", "--values", "-")
KEDA = {"enabled": True, "prometheusUrl": "http://prometheus:9090", "waitingPerReplica": 3}
INGRESS = {"enabled": True, "host": "llm.example"}


def render(**values):
    """The objects, by kind. The ingress's own Service is under "public"."""
    documents = filter(None, yaml.safe_load_all(run(*TEMPLATE, input=json.dumps(values))))
    return {
        "public" if each["metadata"]["name"].endswith("-public") else each["kind"]: each
        for each in documents
    }


def pod_of(objects):
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container


def test_lints():
    run("helm", "lint", "--strict", CHART)


def test_has_the_version_of_the_server():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert spillway("--version").split()[1] == chart["appVersion"]


def test_the_defaults_need_no_operator_and_take_one_gpu():
    objects = render()
    assert set(objects) == {"Deployment", "Service", "PodDisruptionBudget"}
    pod, container = pod_of(objects)
    assert pod["enableServiceLinks"] is False
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert "--device=cuda" in container["args"]
    user = "USER {runAsUser}:{runAsGroup}\n".format(**pod["securityContext"])
    assert user in (ROOT / "docker/Dockerfile").read_text()


def test_a_memory_limit_keeps_the_gpu():
    _, container = pod_of(render(resources={"limits": {"memory": "64Gi"}}))
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1, "memory": "64Gi"}


def test_without_a_gpu():
    objects = render(gpu={"enabled": False})
    assert not re.search("nvidia|cuda", json.dumps(objects))
    assert pod_of(objects)[1]["image"].endswith("-cpu")


def test_the_server_takes_the_arguments_and_answers_the_probes(tiny_model):
    flags = {"max-queue": 1_000_000, "vllm-metrics": True, "no-expert-prefetch": False, "base": ""}
    objects = render(gpu={"enabled": False}, flags=flags, serviceMonitor={"enabled": True})
    _, container = pod_of(objects)
    command, *arguments = container["args"]
    assert command == "serve"
    assert not re.search("--base|prefetch", " ".join(arguments))
    # The kubelet and Prometheus have no key.
    with Server(tiny_model, *arguments, "--host", "127.0.0.1", "--api-key", "secret") as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert server.request(container[probe]["httpGet"]["path"])[0] == 200
        (endpoint,) = objects["ServiceMonitor"]["spec"]["endpoints"]
        assert "vllm:num_requests_waiting" in server.request(endpoint["path"])[1]


def test_with_tls_the_probes_and_scrapes_use_it(tiny_model, tmp_path):
    objects = render(
        gpu={"enabled": False}, tls={"existingSecret": "ours"}, serviceMonitor={"enabled": True}
    )
    pod, container = pod_of(objects)
    assert {"name": "tls", "secret": {"secretName": "ours"}} in pod["volumes"]
    (mount,) = (entry["mountPath"] for entry in container["volumeMounts"] if entry["name"] == "tls")
    assert f"--tls-key={mount}/tls.key" in container["args"]
    arguments = [word.replace(f"={mount}/", f"={tmp_path}/") for word in container["args"][1:]]
    files = make_certificate(tmp_path, "tls")
    with Server(tiny_model, *arguments, "--host", "127.0.0.1", tls=files) as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert container[probe]["httpGet"]["scheme"] == "HTTPS"
            assert server.request(container[probe]["httpGet"]["path"])[0] == 200
    assert objects["ServiceMonitor"]["spec"]["endpoints"][0]["scheme"] == "https"


def test_a_download_fails_no_probe_that_restarts_the_pod():
    _, container = pod_of(render())
    assert container["startupProbe"]["httpGet"]["path"] == "/health/live"
    assert container["livenessProbe"]["httpGet"]["path"] == "/health/live"
    assert container["readinessProbe"]["httpGet"]["path"] == "/health"


@pytest.mark.parametrize("values", [{}, {"drainSeconds": 0}, {"drainSeconds": 600}])
def test_the_grace_period_outlasts_the_drain(values):
    pod, container = pod_of(render(**values))
    drain = values.get("drainSeconds", default_drain_seconds())
    assert f"--drain-timeout={drain}" in container["args"]
    assert pod["terminationGracePeriodSeconds"] >= drain + EXIT_MARGIN


def test_selectors_and_ports_meet():
    objects = render(serviceMonitor={"enabled": True}, podLabels={"team": "a"})
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    service, monitor = objects["Service"], objects["ServiceMonitor"]["spec"]
    assert service["spec"]["selector"].items() <= labels.items()
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "spillway"
    ports = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}
    assert set(ports.values()) == {port["name"] for port in pod_of(objects)[1]["ports"]}
    assert monitor["endpoints"][0]["port"] in ports


def test_secrets_and_claims():
    values = {"cache": {"existingClaim": "hub"}, "models": {"existingClaim": "weights"}}
    pod, container = pod_of(render(existingSecret="keys", **values))
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    claims = {volume["name"]: volume.get("persistentVolumeClaim") for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: claims[mount["name"]] for mount in container["volumeMounts"]}
    assert mounts["/cache"] == {"claimName": "hub"}
    assert mounts["/models"] == {"claimName": "weights", "readOnly": True}


def test_a_claim_is_made_for_the_cache():
    objects = render(cache={"size": "50Gi", "storageClass": "fast"})
    claim = objects["PersistentVolumeClaim"]
    assert claim["spec"] == {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "fast",
        "resources": {"requests": {"storage": "50Gi"}},
    }
    volume = {"name": "cache", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}
    assert volume in pod_of(objects)[0]["volumes"]
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}


def test_replicas_that_share_a_claim_are_replaced_one_by_one():
    objects = render(replicas=2, cache={"size": "1Ti", "accessMode": "ReadWriteMany"})
    assert "storageClassName" not in objects["PersistentVolumeClaim"]["spec"]
    assert "rollingUpdate" in objects["Deployment"]["spec"]["strategy"]


def test_volumes_and_scheduling_values_reach_the_pod():
    scheduling = {
        "imagePullSecrets": [{"name": "registry"}],
        "runtimeClassName": "nvidia",
        "priorityClassName": "serving",
        "nodeSelector": {"card": "large"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone"}],
    }
    toleration = {"key": "spot", "operator": "Exists"}
    volume = {"name": "keys", "secret": {"secretName": "keys"}}
    mount = {"name": "keys", "mountPath": "/keys"}
    objects = render(
        tolerations=[toleration],
        extraVolumes=[volume],
        extraVolumeMounts=[mount],
        podAnnotations={"team": "a"},
        **scheduling,
    )
    pod, container = pod_of(objects)
    assert scheduling.items() <= pod.items()
    assert [entry["key"] for entry in pod["tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert [entry["name"] for entry in pod["volumes"]] == ["cache", "tmp", "keys"]
    assert (pod["volumes"][-1], container["volumeMounts"][-1]) == (volume, mount)
    assert objects["Deployment"]["spec"]["template"]["metadata"]["annotations"] == {"team": "a"}


@pytest.mark.parametrize(
    ("account", "used", "made"),
    [
        ({}, None, False),
        ({"name": "ours"}, "ours", False),
        ({"create": True}, "chat-spillway", True),
        ({"create": True, "name": "ours"}, "ours", True),
    ],
)
def test_the_service_account(account, used, made):
    objects = render(serviceAccount=account | {"annotations": {"role": "reader"}})
    pod, _ = pod_of(objects)
    assert pod.get("serviceAccountName") == used
    assert pod["automountServiceAccountToken"] is False
    assert ("ServiceAccount" in objects) == made
    if made:
        metadata = objects["ServiceAccount"]["metadata"]
        assert (metadata["name"], metadata["annotations"]) == (used, {"role": "reader"})


def test_the_ingress_streams_the_api_and_hides_the_metrics():
    ingress = INGRESS | {"className": "nginx", "tlsSecret": "public", "annotations": {"a": "b"}}
    objects = render(ingress=ingress, existingSecret="keys", tls={"existingSecret": "inner"})
    spec, service = objects["Ingress"]["spec"], objects["public"]
    assert spec["ingressClassName"] == "nginx"
    assert spec["tls"] == [{"hosts": ["llm.example"], "secretName": "public"}]
    (path,) = spec["rules"][0]["http"]["paths"]
    assert (path["path"], path["pathType"]) == ("/v1", "Prefix")
    port = {"name": service["spec"]["ports"][0]["name"]}
    assert path["backend"]["service"] == {"name": service["metadata"]["name"], "port": port}
    annotations = objects["Ingress"]["metadata"]["annotations"]
    hints = {name.split("/")[-1]: value for name, value in annotations.items()}
    assert {
        "proxy-buffering": "off",
        "backend-protocol": "HTTPS",
        "a": "b",
    }.items() <= hints.items()


def test_behind_an_ingress_a_missing_or_empty_key_stops_the_pod(tiny_model):
    _, container = pod_of(render(ingress=INGRESS, existingSecret="keys", gpu={"enabled": False}))
    flags = (*container["args"][1:], "--host", "127.0.0.1", "--log-format", "text")
    for env in ({}, {"SPILLWAY_API_KEY": ""}):
        message = refusal("serve", "/no/such/model", *flags, *FREE_PORTS, env=env)
        assert "missing or empty" in message
    with Server(tiny_model, *flags, env={"SPILLWAY_API_KEY": "key"}) as server:
        assert server.request("/v1/models")[0] == 401


def test_a_new_ingress_does_not_lead_to_the_pods_from_before_it():
    def selects(selector, objects):
        labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
        return selector.items() <= labels.items()

    before = render()
    after = render(ingress=INGRESS, existingSecret="keys", serviceMonitor={"enabled": True})
    public = after["public"]["spec"]["selector"]
    assert selects(public, after) and not selects(public, before)
    assert selects(after["Service"]["spec"]["selector"], before)
    assert after["Deployment"]["spec"]["selector"] == before["Deployment"]["spec"]["selector"]
    scraped = after["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert not scraped.items() <= after["public"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    "values",
    [
        {"ingress": INGRESS | {"allowWithoutKey": True}},
        {"flags": {"api-key-file": "/keys/file"}},
        {"env": [{"name": "SPILLWAY_API_KEY", "valueFrom": {"secretKeyRef": {"name": "other"}}}]},
    ],
)
def test_an_ingress_needs_no_secret_if_clients_are_checked_otherwise(values):
    objects = render(**{"ingress": INGRESS} | values)
    assert "Ingress" in objects
    assert pod_of(objects)[1].get("env") == values.get("env")
    assert ("--require-api-key" in pod_of(objects)[1]["args"]) == ("ingress" not in values)


def test_without_grpc_the_probes_are_answered(tiny_model):
    objects = render(gpu={"enabled": False}, grpc={"enabled": False})
    _, container = pod_of(objects)
    for ports in (container["ports"], objects["Service"]["spec"]["ports"]):
        assert [port["name"] for port in ports] == ["http"]
    with Server(tiny_model, *container["args"][1:], "--host", "127.0.0.1") as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert server.request(container[probe]["httpGet"]["path"])[0] == 200
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.grpc_port))


def test_keda_scales_on_the_queue(tiny_server):
    objects = render(autoscaling=KEDA)
    assert "replicas" not in objects["Deployment"]["spec"]
    scaler = objects["ScaledObject"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == objects["Deployment"]["metadata"]["name"]
    selector = f'{{namespace="llm",service="{objects["Service"]["metadata"]["name"]}"}}'
    thresholds = {}
    for trigger in scaler["triggers"]:
        metric = re.search(rf"(\w+){re.escape(selector)}", trigger["metadata"]["query"])[1]
        thresholds[metric] = trigger["metadata"]["threshold"]
    assert thresholds["spillway_requests_waiting"] == "3"
    assert set(thresholds) <= set(tiny_server.metrics())


def test_a_plain_autoscaler_scales_on_the_queue():
    objects = render(autoscaling={"enabled": True, "kind": "hpa", "waitingPerReplica": 3})
    metrics = (metric["pods"] for metric in objects["HorizontalPodAutoscaler"]["spec"]["metrics"])
    targets = {pods["metric"]["name"]: pods["target"]["averageValue"] for pods in metrics}
    assert targets["spillway_requests_waiting"] == "3"


def test_carries_the_shipped_alerts_unchanged():
    alerts = (DEPLOY / "prometheus/alerts.yml").read_text()
    rule = render(prometheusRule={"file": alerts})["PrometheusRule"]
    assert rule["spec"] == yaml.safe_load(alerts)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicaCount": 2}, "replicaCount"),
        ({"drainSeconds": "30s"}, "drainSeconds"),
        ({"flags": {"drain-timeout": 99}}, "use the value `drainSeconds`"),
        ({"flags": {"api-key": "secret"}}, "existingSecret"),
        ({"autoscaling": {"enabled": True}}, "set autoscaling.prometheusUrl"),
        ({"autoscaling": KEDA | {"minReplicas": 5}}, "above autoscaling.maxReplicas"),
        ({"prometheusRule": {"file": "alerts.yml"}}, "--set-file"),
        ({"flags": {"no-grpc": True}}, "grpc.enabled"),
        ({"ingress": {"enabled": True}, "existingSecret": "keys"}, "set ingress.host"),
        ({"ingress": INGRESS}, "without an API key"),
        ({"ingress": INGRESS, "env": [{"name": "SPILLWAY_API_KEY"}]}, "without an API key"),
        ({"cache": {"size": "50 gigs"}}, "size"),
        ({"cache": {"size": "50Gi", "existingClaim": "hub"}}, "not both"),
        ({"cache": {"size": "50Gi"}, "replicas": 2}, "ReadWriteMany"),
        ({"extraVolumeMounts": [{"name": "keys"}]}, "mountPath"),
    ],
)
def test_bad_values_are_named(values, message):
    done = subprocess.run(TEMPLATE, input=json.dumps(values), capture_output=True, text=True)
    assert done.returncode != 0
    assert message in done.stderr
