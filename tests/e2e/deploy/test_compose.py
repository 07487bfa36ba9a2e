"""The compose files as Docker Compose itself reads them. No engine is needed."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.deployment import (
    DEPLOY,
    EXIT_MARGIN,
    default_drain_seconds,
    run,
    unknown_variables,
)
from tests.support.server import ROOT, Server, wait_until

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
EXAMPLE = (DEPLOY / ".env.example").read_text()
GPU = ("-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml")


@pytest.fixture(scope="module")
def compose():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]):
            done = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
            if done.returncode == 0 and not done.stdout.startswith("1."):
                return command
    pytest.skip("Docker Compose 2 or newer is not installed")


@pytest.fixture
def services(compose, tmp_path):
    """Resolves a copy of the files, away from the user's own .env and variables."""
    for file in DEPLOY.glob("docker-compose*.yml"):
        shutil.copy(file, tmp_path)

    def resolve(*flags, dotenv=None):
        if dotenv is not None:
            (tmp_path / ".env").write_text(dotenv)
        env = {"PATH": os.environ["PATH"], "HOME": str(Path.home())}
        config = run(*compose, *flags, "config", "--format", "json", cwd=tmp_path, env=env)
        return json.loads(config)["services"]

    return resolve


def mount(service, target):
    (found,) = (volume for volume in service["volumes"] if volume["target"] == target)
    return found


def stages():
    return re.findall(r"^FROM \S+ AS (\S+)$", DOCKERFILE, re.MULTILINE)


def test_needs_no_edits_and_no_gpu(services, tmp_path):
    stack = services()
    assert set(stack) == {"spillway", "prometheus", "grafana"}
    server = stack["spillway"]
    assert "deploy" not in server
    assert server["build"]["target"] == stages()[-1] == "cpu"
    assert mount(server, "/cache")["type"] == "volume"
    for service in stack.values():
        assert service["restart"] == "unless-stopped"
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                assert volume["read_only"]
                assert (DEPLOY / Path(volume["source"]).relative_to(tmp_path)).is_dir()


def test_ports_are_on_loopback_and_images_are_pinned(services):
    stack = services("--profile", "chat")
    ports = [port for service in stack.values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == 5
    for name in ("prometheus", "grafana", "open-webui"):
        assert re.fullmatch(r".*:v?\d+\.\d+\.\d+", stack[name]["image"])


def test_only_the_api_can_be_published(services):
    stack = services("--profile", "chat", dotenv="API_ADDRESS=0.0.0.0")
    published = {name for name in stack if stack[name]["ports"][0]["host_ip"] != "127.0.0.1"}
    assert published == {"spillway"}


def test_there_is_no_built_in_password(services):
    stack = services("--profile", "chat", dotenv=EXAMPLE)
    for service in stack.values():
        for name, value in service.get("environment", {}).items():
            assert not (value and re.search("PASSWORD|SECRET|KEY|TOKEN", name)), name
    grafana = stack["grafana"]["environment"]
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_grafana_opens_on_the_dashboard(services, tmp_path):
    grafana = services()["grafana"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    folder = Path(mount(grafana, str(home.parent))["source"]).relative_to(tmp_path)
    assert (DEPLOY / folder / home.name).is_file()


def test_settings_come_from_dotenv(services):
    dotenv = (
        "SPILLWAY_MODEL=/models/mine\nSPILLWAY_MAX_BATCH=7\nHF_TOKEN=token\nSPILLWAY_API_KEY=key\n"
        "MODELS_DIR=/srv/models\nHTTP_PORT=9000\nSPILLWAY_HTTP_PORT=1\nCOMPOSE_PROFILES=chat\n"
    )
    stack = services(dotenv=dotenv)
    server = stack["spillway"]
    expected = {
        "SPILLWAY_MODEL": "/models/mine",
        "SPILLWAY_MAX_BATCH": "7",
        "HF_TOKEN": "token",
        "SPILLWAY_HTTP_PORT": "8000",
    }
    assert expected.items() <= server["environment"].items()
    assert mount(server, "/models")["source"] == "/srv/models"
    assert (server["ports"][0]["published"], server["ports"][0]["target"]) == ("9000", 8000)
    assert stack["open-webui"]["environment"]["OPENAI_API_KEY"] == "key"


@pytest.mark.parametrize(("dotenv", "target"), [("", "cuda13"), ("CUDA_TARGET=cuda12", "cuda12")])
def test_the_override_adds_a_gpu(services, dotenv, target):
    server = services(*GPU, dotenv=dotenv)["spillway"]
    assert server["build"]["target"] == target
    assert target in stages()
    assert server["image"] == f"spillway:{target}"
    assert server["environment"]["SPILLWAY_DEVICE"] == "cuda"
    assert server["ulimits"]["memlock"] == {"soft": -1, "hard": -1}
    (device,) = server["deploy"]["resources"]["reservations"]["devices"]
    assert (device["driver"], device["capabilities"]) == ("nvidia", ["gpu"])


def test_every_line_of_the_example_works(services):
    assert not unknown_variables(EXAMPLE + (DEPLOY / "docker-compose.yml").read_text())
    assert not unknown_variables(DOCKERFILE, ("serve", "chat"))
    stack = services(dotenv=re.sub(r"^#(?=[A-Z_]+=)", "", EXAMPLE, flags=re.MULTILINE))
    assert stack["spillway"]["build"]["target"] == "cuda13"
    assert "open-webui" in stack


def test_the_server_starts_with_the_example(services, tiny_model):
    environment = services(dotenv=EXAMPLE)["spillway"]["environment"]
    with Server(tiny_model, env=environment) as server:
        assert server.complete(prompt="a", max_tokens=1)["finish_reason"]


def test_grpc_can_be_turned_off(services, tiny_model):
    environment = services(dotenv="SPILLWAY_NO_GRPC=true")["spillway"]["environment"]
    with Server(tiny_model, env=environment) as server:
        wait_until(lambda: "gRPC off" in server.log())


def test_the_grace_period_outlasts_the_drain(services):
    grace = services()["spillway"]["stop_grace_period"]
    assert int(grace.removesuffix("s")) >= default_drain_seconds() + EXIT_MARGIN


def test_the_build_context_has_every_layer_and_no_settings():
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    sent = {rule[1:].split("/")[0] for rule in rules if rule.startswith("!")}
    layers = re.findall(r"^  (\w+)[\w/]*$", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
    assert "base" in layers and set(layers) <= sent
    assert "deploy" not in sent
