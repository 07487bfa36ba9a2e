"""`spillway serve --model ID` against a mock hub."""

import json
import shutil
import signal
from contextlib import closing

import pytest

from tests.support.hub_user import HubUser, files_in
from tests.support.mock_hub import Fault, MockHub, blob_name
from tests.support.paused_server import log_lines
from tests.support.server import DEFAULT_MODEL, TIMEOUT, Server, free_ports, spillway, wait_until

REPO = "org/tiny"
TEMPLATE = "chat_template.jinja"


@pytest.fixture
def model(tiny_model):
    return files_in(tiny_model) | {TEMPLATE: b"{{ messages[0].content }}"}


@pytest.fixture
def shard(model):
    return max(name for name in model if name.endswith(".safetensors"))


@pytest.fixture
def hub(model):
    hub = MockHub(REPO)
    hub.publish(model)
    yield hub
    hub.close()


@pytest.fixture
def user(hub, tmp_path):
    return HubUser(hub, tmp_path)


def server_of(user, model=REPO, **options):
    # Server adds to this process's variables, and an empty one counts as unset.
    env = {"HF_HUB_CACHE": str(user.cache), "HF_TOKEN": "hf_test", "HF_HUB_OFFLINE": ""}
    return Server(model, "--threads", 1, env=env | user.env, **options)


def serve(user):
    """Returns the log of a server that became ready and generated."""
    with server_of(user) as server:
        assert len(server.generate_ids(prompt=[1, 2], max_tokens=2, ignore_eos=True)) == 2
        return server.log()


def refusal(user, model=REPO):
    http, grpc = map(str, free_ports(2))
    return user.failure("serve", "--model", model, "--http-port", http, "--grpc-port", grpc)


def forget_listing(user):
    """Leaves the cache as transformers would have made it."""
    shutil.rmtree(user.repo_folder / "trees")


def test_the_default_model_is_quantized_and_sampled_at_a_low_temperature(tmp_path):
    spillway("bench", "--write-model", "tiny", "--format", "float16", "--out", tmp_path / "dense")
    with closing(MockHub(DEFAULT_MODEL)) as hub:
        hub.publish(files_in(tmp_path / "dense"))
        with server_of(HubUser(hub, tmp_path), model="") as server:
            fields = {"prompt": [1, 2], "max_tokens": 32, "ignore_eos": True, "seed": 1}
            ids = {t: server.generate_ids(temperature=t, **fields) for t in (None, 0.2, 1)}
            assert ids[None] == ids[0.2] != ids[1]
            assert "HQQ 8-bit" in server.log()


def test_downloads_once_and_leaves_updates_to_pull(hub, user, model):
    serve(user)
    assert files_in(user.repo_folder / "snapshots" / hub.refs["main"]) == model
    hub.publish({"config.json": b"newer"})
    hub.requests.clear()
    # With a file in the place of the locks, not even root could download into this cache.
    shutil.rmtree(user.cache / ".locks")
    (user.cache / ".locks").touch()
    changed = {path: path.lstat().st_mtime_ns for path in user.cache.rglob("*")}
    serve(user)
    assert hub.requests == []
    assert {path: path.lstat().st_mtime_ns for path in user.cache.rglob("*")} == changed


def test_serves_what_huggingface_hub_fetched(hub, user):
    user.python("snapshot_download(repo)")
    hub.requests.clear()
    serve(user)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("missing", "listed"), [("shard", True), (TEMPLATE, True), ("shard", False)]
)
def test_a_partial_snapshot_does_not_pass_for_whole(user, model, shard, missing, listed):
    missing = shard if missing == "shard" else missing
    snapshot = user.python(f"snapshot_download(repo, ignore_patterns={missing!r})")
    if not listed:
        forget_listing(user)
    user.env["HF_HUB_OFFLINE"] = "1"
    assert "no whole copy of org/tiny; unset HF_HUB_OFFLINE" in refusal(user)
    del user.env["HF_HUB_OFFLINE"]
    serve(user)
    assert files_in(snapshot) == model


def test_a_cut_file_is_fetched_again(user, model, shard):
    snapshot = user.pull()
    (snapshot / shard).write_bytes(model[shard][:1000])
    serve(user)
    assert files_in(snapshot) == model


def test_a_snapshot_without_a_listing_is_checked_when_the_hub_answers(hub, user, model):
    snapshot = user.pull()
    forget_listing(user)
    (snapshot / TEMPLATE).unlink()
    hub.publish({"config.json": b"newer"})
    hub.faults["tree"] = [Fault(status=503)]
    assert "may lack a chat template" in serve(user)
    assert "may lack a chat template" not in serve(user)
    assert files_in(snapshot) == model


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_restart_resumes_the_download(hub, user, model, shard, stop, code):
    hub.faults[shard] = [Fault(stall_after=1000)]
    user.env |= {"HF_HUB_DOWNLOAD_TIMEOUT": "600", "SPILLWAY_LOG_FORMAT": "json"}
    partial = user.repo_folder / "blobs" / f"{blob_name(shard, model[shard])}.incomplete"
    with server_of(user, ready_path="/health/live") as server:
        wait_until(lambda: partial.exists() and partial.stat().st_size == 1000)
        assert server.request("/health")[0] == 503
        server.process.send_signal(stop)
        assert server.process.wait(TIMEOUT) == code
    assert not list(user.repo_folder.glob(f"snapshots/*/{shard}"))

    with server_of(user) as server:
        wait_until(lambda: log_lines(server, "ready"))
        done = [line["bytes"] for line in log_lines(server, "downloading") if line["file"] == shard]
    assert (done[0], done[-1]) == (1000, len(model[shard]))
    assert hub.downloads(shard) == [None, "bytes=1000-"]


def assert_no_weights_fetched(hub):
    assert not [request for request in hub.requests if request.subject.endswith(".safetensors")]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "mamba"}, '"mamba" is not supported'),
        ({"rope_scaling": {"type": "longrope"}}, '"longrope" is not supported'),
        ({"quantization_config": {"quant_method": "aqlm"}}, 'quant_method "aqlm"'),
        ({"quantization_config": {"quant_method": "awq", "version": "marlin"}}, "marlin"),
        ({"quantization_config": {"bits": 4}, "quantization": {"bits": 4}}, "MLX"),
    ],
)
def test_the_config_is_checked_before_any_weights_come(hub, user, model, settings, cause):
    config = json.loads(model["config.json"]) | settings
    files = model | {"config.json": json.dumps(config).encode()}
    files.pop("quantize_config.json", None)
    hub.publish(files)
    assert cause in refusal(user)
    assert cause in user.failure("pull", REPO)
    assert cause in user.failure("quantize", "--model", REPO, "--out", "out")
    assert_no_weights_fetched(hub)


def test_a_label_that_is_left_on_dense_weights_does_not_stop_their_download(hub, user, tmp_path):
    spillway("bench", "--write-model", "tiny", "--format", "float16", "--out", tmp_path / "dense")
    files = files_in(tmp_path / "dense")
    label = {"quantization_config": {"quant_method": "exl3", "bits": 4}}
    config = json.dumps(json.loads(files["config.json"]) | label).encode()
    hub.publish(files | {"config.json": config, TEMPLATE: b"{{ messages[0].content }}"})
    assert "dense" in serve(user)


def test_the_other_small_files_and_the_flags_are_checked_early_too(hub, user, model):
    assert "--max-context" in user.failure("inspect", REPO, "--max-context", "1000000")
    for name in ("tokenizer.json", "generation_config.json"):
        hub.publish(model | {name: b"{"})
        assert name in refusal(user)
    hub.publish(model | {"adapter_config.json": b"{}", "adapter_model.safetensors": b"lora"})
    assert "holds an adapter; merge it" in refusal(user)
    assert_no_weights_fetched(hub)


def test_a_download_is_logged_without_a_terminal(user, shard):
    assert f"downloading {shard}: 100% of" in serve(user)


def test_a_cache_that_cannot_be_written_ends_start_up(user):
    (user.home / ".cache").touch()  # unlike a mode, this stops root too
    message = refusal(user)
    assert f"cannot write in {user.cache}" in message and "set HF_HOME" in message


@pytest.mark.parametrize("path", ["./tiny", "/no/tiny", "a/b/c", "tiny/", "tiny.safetensors"])
def test_a_mistyped_path_is_named_as_such(user, path):
    assert f"no such file or folder: {path}; check the path" in refusal(user, path)


def test_a_name_that_could_be_a_path_or_an_id(hub, user):
    assert "not a local file or folder, and the hub has no model" in refusal(user, "models/tiny")
    (user.home / "models").mkdir()
    hub.close()
    assert "no such file or folder: models/tiny" in refusal(user, "models/tiny")
