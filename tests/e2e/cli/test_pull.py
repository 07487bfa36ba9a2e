"""`spillway pull` against a mock hub."""

import json
import os
import random
import resource
import signal
import time
from email.utils import formatdate

import pytest

from tests.support.hub_user import HubUser, files_in
from tests.support.mock_hub import Fault, MockHub, blob_name
from tests.support.server import TIMEOUT

REPO = "org/model"
WEIGHTS = "model.safetensors"
MODEL = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"",
    "tokenizer.json": b'{"version": "1.0"}',
    "additional_chat_templates/tool use.jinja": b"{{ tools }}",
    WEIGHTS: random.Random(1).randbytes(300_000),
}
OTHER_COPIES = {
    "README.md": b"words",
    "merges.txt": b"a b",
    "pytorch_model.bin": b"torch",
    "consolidated.safetensors": b"mistral",
    "onnx/model.onnx": b"onnx",
    "original/model.safetensors": b"original",
}


@pytest.fixture
def hub():
    hub = MockHub(REPO)
    hub.publish(MODEL | OTHER_COPIES)
    yield hub
    hub.close()


@pytest.fixture
def user(hub, tmp_path):
    return HubUser(hub, tmp_path)


def partial_file(user):
    return user.repo_folder / "blobs" / f"{blob_name(WEIGHTS, MODEL[WEIGHTS])}.incomplete"


def start_stalled_pull(hub, user):
    """Returns a pull that has written 100,000 bytes of the weights and is waiting for more."""
    hub.faults[WEIGHTS] = [Fault(stall_after=100_000)]
    user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = str(TIMEOUT)
    process = user.start("pull", REPO)
    while not (partial_file(user).exists() and partial_file(user).stat().st_size == 100_000):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


def assert_no_weights(user):
    assert not list(user.repo_folder.glob("snapshots/*/*.safetensors"))
    assert not (user.repo_folder / "refs/main").exists()


def test_fetches_one_set_of_weights_and_nothing_twice(hub, user):
    snapshot = user.pull()
    assert snapshot == user.repo_folder / "snapshots" / hub.refs["main"]
    assert files_in(snapshot) == MODEL
    assert f"downloading {WEIGHTS}: 100%" in user.log
    assert user.pull() == snapshot
    assert hub.downloads(WEIGHTS) == hub.downloads("config.json") == [None]


def test_follows_the_shard_index(hub, user):
    shards = {"model-00001-of-00002.safetensors": b"1", "experts/0.safetensors": b"2"}
    index = json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}).encode()
    wanted = shards | {"config.json": b"{}", "model.safetensors.index.json": index}
    hub.publish(wanted | {"model-00001-of-00001.safetensors": b"stale"})
    assert files_in(user.pull()) == wanted


def test_huggingface_hub_reads_the_cache(user):
    snapshot = user.pull()
    found = user.python(f"hf_hub_download(repo, {WEIGHTS!r}, local_files_only=True)")
    assert found == str(snapshot / WEIGHTS)
    scan = user.python("[(r.nb_files, list(r.refs)) for r in scan_cache_dir().repos]")
    assert scan == f"[({len(MODEL)}, ['main'])]"
    listed = user.python("sorted(file.path for file in get_cached_repo_tree(repo))")
    assert listed == str(sorted(MODEL | OTHER_COPIES))


def test_reuses_what_huggingface_hub_fetched(hub, user):
    snapshot = user.python(f"snapshot_download(repo, allow_patterns={WEIGHTS!r})")
    assert str(user.pull()) == snapshot
    assert files_in(snapshot) == MODEL
    assert len(hub.downloads(WEIGHTS)) == 1


def test_updates_only_what_changed(hub, user):
    old = user.pull()
    changed = MODEL | {"config.json": b"{}"}
    commit = hub.publish(changed)
    assert files_in(user.pull()) == changed
    assert files_in(old) == MODEL
    assert (user.repo_folder / "refs/main").read_text() == commit
    assert hub.downloads(WEIGHTS) == [None]


def test_a_failed_update_keeps_the_old_revision(hub, user):
    old = user.pull()
    hub.publish(MODEL | {WEIGHTS: b"newer"})
    hub.faults[WEIGHTS] = [Fault(status=403)]
    assert "HTTP 403" in user.failure("pull", REPO)
    assert (user.repo_folder / "refs/main").read_text() == old.name


def test_revisions(hub, user):
    commit = hub.publish(MODEL | {WEIGHTS: b"proposed"}, "refs/pr/7")
    assert user.pull(f"{REPO}@{commit}").name == commit
    assert not (user.repo_folder / "refs").exists()
    assert (user.pull(f"{REPO}@refs/pr/7") / WEIGHTS).read_bytes() == b"proposed"
    assert files_in(user.repo_folder / "refs") == {"refs/pr/7": commit.encode()}
    assert "has no revision v9" in user.failure("pull", f"{REPO}@v9")


def test_an_id_without_an_organization(hub, user):
    hub.repo = "gpt2"
    assert user.pull().parents[1] == user.cache / "models--gpt2"


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_cache_variables(user, variables, cache):
    user.env |= variables
    assert user.pull().parents[2] == user.home / cache


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, user, source):
    if source == "variable":
        user.env["HF_TOKEN"] = "hf_secret"
    else:
        user.cache.mkdir(parents=True)
        (user.cache.parent / "token").write_text("hf_secret\n")
    hub.pages_url = hub.storage_url
    hub.faults[WEIGHTS] = [Fault(status=503, headers={"Retry-After": 1})]
    user.pull()
    sent = {(request.at_storage, request.headers.get("Authorization")) for request in hub.requests}
    assert sent == {(False, "Bearer hf_secret"), (True, None)}
    assert "trying again" in user.log
    assert "hf_secret" not in user.log


def test_a_public_model_needs_no_valid_token(hub, user):
    user.env["HF_TOKEN"] = hub.expired_token
    assert files_in(user.pull()) == MODEL
    assert user.log.count("warning: the hub rejects the token") == 1
    assert sum("Authorization" in request.headers for request in hub.requests) == 1
    message = user.failure("pull", "org/private")
    assert "rejects the token" in message and "renew HF_TOKEN" in message
    assert hub.expired_token not in user.log


def test_waits_until_the_hubs_quota_returns(hub, user):
    hub.faults["revision"] = [Fault(429, {"RateLimit": '"api";r=0;t=2'})]
    began = time.monotonic()
    assert files_in(user.pull()) == MODEL
    assert time.monotonic() - began >= 2
    assert "limiting the rate of requests; trying again in 2 s" in user.log


@pytest.mark.parametrize(
    ("header", "value", "waits"),
    [
        ("RateLimit", '"api";r=0;t=300', [300]),
        ("RateLimit", '"day"; r=9; t=80000, "api"; t=70; r=0, "burst";r=0;t=5', [70]),
        ("Retry-After", "120", [120]),
        ("Retry-After", "a date", range(100, 281)),
    ],
)
def test_a_long_wait_is_announced_and_can_be_stopped(hub, user, header, value, waits):
    if value == "a date":
        value = formatdate(time.time() + 280, usegmt=True)
    hub.faults["revision"] = [Fault(429, {header: value})] * 3
    with user.start("pull", REPO) as process:
        notice = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stderr.read()
    assert int(notice.removesuffix(" s\n").rpartition("trying again in ")[2]) in waits


def test_resumes_for_as_long_as_bytes_arrive(hub, user):
    hub.faults[WEIGHTS] = [Fault(cut_after=1000)] * 9
    assert files_in(user.pull()) == MODEL
    assert hub.downloads(WEIGHTS) == [None] + [f"bytes={n}000-" for n in range(1, 10)]


@pytest.mark.parametrize(
    "faults",
    [
        [Fault(cut_after=1000), Fault(ignore_range=True)],
        [Fault(cut_after=1000), Fault(status=500)],
        [Fault(status=429, headers={"Retry-After": 0})],
        [Fault(stall_after=0)],
        [Fault(content=bytes(300_000))],
    ],
    ids=["no ranges", "server error", "rate limit", "stall", "damaged once"],
)
def test_retries_after_a_transient_fault(hub, user, faults):
    hub.faults[WEIGHTS] = list(faults)
    if faults[0].stall_after is not None:
        user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "2"
    assert files_in(user.pull()) == MODEL
    assert hub.faults[WEIGHTS] == []


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_wrong_content_is_never_kept(hub, user, name, extra):
    hub.faults[name] = [Fault(content=bytes(len(MODEL[name]) + extra))] * 2
    assert f"{name} arrived twice with the wrong hash" in user.failure("pull", REPO)
    assert not list(user.repo_folder.glob(f"blobs/{blob_name(name, MODEL[name])}*"))
    assert_no_weights(user)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_resumes_a_stopped_run(hub, user, stop):
    with start_stalled_pull(hub, user) as process:
        process.send_signal(stop)
    assert process.returncode != 0
    assert_no_weights(user)
    assert files_in(user.pull()) == MODEL
    assert hub.downloads(WEIGHTS) == [None, "bytes=100000-"]


@pytest.mark.parametrize(
    "content", [bytes(10), bytes(400_000), MODEL[WEIGHTS]], ids=["wrong", "long", "whole"]
)
def test_leftovers_are_used_or_removed(user, content):
    partial_file(user).parent.mkdir(parents=True)
    partial_file(user).write_bytes(content)
    partial_file(user).with_name(f"{'0' * 64}.1a2b3c4d.incomplete").write_bytes(b"abandoned")
    assert files_in(user.pull()) == MODEL
    assert not list(user.repo_folder.glob("blobs/*.incomplete"))


@pytest.mark.parametrize("holder_dies", [False, True])
def test_a_second_process_waits(hub, user, holder_dies):
    with start_stalled_pull(hub, user) as first, user.start("pull", REPO) as second:
        notice = second.stderr.readline()
        if holder_dies:
            first.kill()
            first.wait()
        hub.resume.set()
        assert "waiting for another process" in notice
        assert files_in(second.communicate(timeout=TIMEOUT)[0].strip()) == MODEL
        first.wait()
    assert hub.downloads(WEIGHTS) == ([None, "bytes=100000-"] if holder_dies else [None])


def test_checks_for_space_first(hub, user):
    hub.listed_as[WEIGHTS] = {"size": 4 << 40}
    if (disk := os.statvfs(user.home)).f_bavail * disk.f_frsize >= 4 << 40:
        pytest.skip("the disk holds any file that a hub may list")
    assert "free some space" in user.failure("pull", REPO)
    assert hub.downloads(WEIGHTS) == []


def test_a_failed_write_can_be_resumed(hub, user):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "cannot write in" in user.failure("pull", REPO, preexec_fn=limit_file_size)
    assert_no_weights(user)
    assert files_in(user.pull()) == MODEL
    assert hub.downloads(WEIGHTS) == [None, "bytes=50000-"]


@pytest.mark.parametrize("place", ["listing", "index"])
@pytest.mark.parametrize("relative", [False, True])
def test_refuses_a_name_outside_the_snapshot(hub, user, place, relative):
    name = "../../stray.safetensors" if relative else f"{user.home}/stray.safetensors"
    index = json.dumps({"weight_map": {"a": name}}).encode()
    hub.publish({name: b"x"} if place == "listing" else {f"{WEIGHTS}.index.json": index})
    assert "outside the model's folder" in user.failure("pull", REPO)
    assert not list(user.home.rglob("stray*"))


@pytest.mark.parametrize(
    ("subject", "fault", "message"),
    [
        ("config.json", Fault(401, {"X-Error-Code": "GatedRepo"}), "is gated; ask for access"),
        ("revision", Fault(429, {"Retry-After": 301}), "try again later, or set HF_TOKEN"),
        ("revision", Fault(429, {"RateLimit": '"api";r=0;t=301'}), "a wait of 301 s"),
        ("tree", Fault(502), "HTTP 502; try again later"),
        ("revision", Fault(content=b"<html>"), "check HF_ENDPOINT"),
        ("revision", Fault(content=b'{"sha": "../x"}'), "check HF_ENDPOINT"),
    ],
)
def test_a_refusal_names_its_remedy(hub, user, subject, fault, message):
    hub.faults[subject] = [fault] * 3
    assert message in user.failure("pull", REPO)
    assert_no_weights(user)


def test_a_gated_model_hides_its_hashes(hub, user):
    hub.listed_as[WEIGHTS] = {"lfs": {"oid": "*" * 64}}
    assert "is gated" in user.failure("pull", REPO)
    hub.listed_as.clear()
    assert files_in(user.pull()) == MODEL


def test_other_failures_name_their_remedy(hub, user):
    assert "has no model org/typo; check the name" in user.failure("pull", "org/typo")
    assert "is not a hub id" in user.failure("pull", "../model")
    assert not user.cache.exists()
    user.env["HF_HOME"] = os.devnull
    assert "set HF_HOME to a writable folder" in user.failure("pull", REPO)
    hub.close()
    assert "check the network" in user.failure("pull", REPO)
    user.env["HF_HUB_OFFLINE"] = "1"
    assert "unset HF_HUB_OFFLINE" in user.failure("pull", REPO)


def test_draws_bars_on_a_terminal(user):
    screen, terminal = os.openpty()
    code, _ = user.run("pull", REPO, stderr=terminal)
    os.write(terminal, b"\0")
    drawn = b""
    while not drawn.endswith(b"\0"):
        drawn += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert code == 0
    assert drawn.count(b"[##########] 100%") == len(MODEL)
