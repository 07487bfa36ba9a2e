"""`spillway list` and `spillway rm`, on caches of their own that huggingface_hub then checks."""

import ctypes
import fcntl
import json
import shutil
import subprocess

import pytest
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from tests.e2e.cli.commands import ON_CPU, read_until
from tests.support.gguf_files import tiny_llama
from tests.support.hub_user import HubUser, files_in
from tests.support.mock_hub import Fault, MockHub, blob_name
from tests.support.server import COMMAND, wait_until
from tests.support.terminal import Terminal

REPO = "org/Tiny"
Q4, UD_Q4, Q5 = (f"Tiny-{label}.gguf" for label in ("Q4_K_M", "UD-Q4_K_M", "Q5_0"))
Q8_PARTS = [f"Q8_0/Tiny-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Q5_0 has the same content as Q4_K_M, so the two share a blob."""
    folder, model = tmp_path_factory.mktemp("gguf"), tiny_llama()
    whole = model.write(folder / "whole.gguf")[0].read_bytes()
    parts = model.write(folder / "part.gguf", split_max_tensors=len(model.tensors) - 2)
    files = {Q4: whole, Q5: whole, UD_Q4: whole + bytes(32)}
    return files | {name: part.read_bytes() for name, part in zip(Q8_PARTS, parts, strict=True)}


@pytest.fixture
def user(files, tmp_path):
    hub = MockHub(REPO)
    hub.publish(files)
    yield HubUser(hub, tmp_path)
    hub.close()


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def listed(user, kind="models"):
    code, output = user.run("list", "--json")
    assert code == 0, user.log
    return {row["name"]: row for row in json.loads(output)[kind]}


def scanned(user):
    """The repository's files as huggingface_hub sees them. It must find no fault."""
    cache = scan_cache_dir(user.cache)
    assert cache.warnings == []
    revisions = [each for repo in cache.repos if repo.repo_id == REPO for each in repo.revisions]
    files = [file for revision in revisions for file in revision.files]
    assert {file.blob_path for file in files} == set(user.repo_folder.glob("blobs/*"))
    return sorted(file.file_name for file in files)


def remove(user, *names):
    code, output = user.run("rm", *names, "--yes")
    assert code == 0 and output.startswith("deleted "), user.log


def refused(user, *arguments, **options):
    before = files_in(user.home)
    message = user.failure("rm", *arguments, stdin=subprocess.DEVNULL, **options)
    assert files_in(user.home) == before
    return message


def test_list_names_each_model_as_the_other_commands_take_it(user, files, tiny_model):
    assert user.run("list") == (0, "") and "spillway pull" in user.log
    user.pull(f"{REPO}:Q8_0")
    user.hub.publish(files_in(tiny_model), "dense")
    user.python("snapshot_download(repo, revision='dense')")
    user.hub.publish({"config.json": b"{}"}, "bare")
    user.python("snapshot_download(repo, revision='bare')")
    (user.cache / "datasets--org--text").mkdir()
    rows = listed(user)
    assert {name: (row["bytes"], row["state"]) for name, row in rows.items()} == {
        f"{REPO}:Q8_0": (sum(len(files[name]) for name in Q8_PARTS), "whole"),
        f"{REPO}@dense": (sum(map(len, files_in(tiny_model).values())), "whole"),
        f"{REPO}@bare": (2, "no usable weights"),
    }
    assert [line.split()[0] for line in user.run("list")[1].splitlines()] == ["MODEL", *rows]
    for name in rows:
        remove(user, name)
        assert name not in listed(user)
    assert not user.repo_folder.exists()


def test_a_tag_takes_only_its_own_files(user, files):
    for tag in ("Q4_K_M", "UD-Q4_K_M", "Q5_0", "Q8_0"):
        user.pull(f"{REPO}:{tag}")
    remove(user, f"{REPO}:q8_0")
    assert all(name in user.log for name in Q8_PARTS)
    assert scanned(user) == [Q4, Q5, UD_Q4]
    remove(user, f"https://huggingface.co/{REPO}/blob/main/{Q4}")
    assert "frees 0" in user.log
    assert scanned(user) == [Q5, UD_Q4]
    assert "not downloaded" in refused(user, f"{REPO}:Q4_K_M", "--yes")
    remove(user, f"{REPO}:Q5_0", f"{REPO}:UD-Q4_K_M")
    assert scanned(user) == [] and not user.repo_folder.exists()


def test_revisions_keep_what_they_share(user, files):
    first = user.hub.refs["v1"] = user.hub.refs["old"] = user.hub.refs["main"]
    user.hub.publish(files | {UD_Q4: files[UD_Q4] + bytes(32)})
    for name in ("@v1:Q4_K_M", "@old:UD-Q4_K_M", ":Q4_K_M", ":UD-Q4_K_M"):
        user.pull(REPO + name)
    remove(user, f"{REPO}@old")
    assert scanned(user) == [Q4, Q4, UD_Q4, UD_Q4]
    remove(user, f"{REPO}@main")
    assert f"including {REPO}:UD-Q4_K_M" in user.log and "@v1" not in user.log
    assert scanned(user) == [Q4, UD_Q4]
    assert names_in(user.repo_folder / "snapshots") == [first]
    user.pull(f"{REPO}:Q4_K_M")
    remove(user, f"{REPO}:Q4_K_M")
    assert scanned(user) == [UD_Q4]


def test_a_blob_of_the_shared_store_goes_with_its_last_user(user, files):
    user.pull(f"{REPO}:Q4_K_M")
    twin = shutil.copytree(user.repo_folder, user.cache / "models--org--Twin", symlinks=True)
    for folder in (user.repo_folder, twin):
        assert publish_blob_to_shared_store(
            blob_path=str(folder / "blobs" / blob_name(Q4, files[Q4])),
            xet_hash="a" * 64,
            cache_dir=user.cache,
            expected_size=len(files[Q4]),
        )
    remove(user, REPO)
    assert scanned(user) == []
    assert list(files_in(twin / "snapshots").values()) == [files[Q4]]
    remove(user, "org/Twin:Q4_K_M")
    assert scan_cache_dir(user.cache).size_on_disk == 0


def test_nothing_outside_the_cache_is_touched(user):
    snapshot = user.pull(f"{REPO}:Q4_K_M").parent
    mine = user.home / "mine"
    mine.mkdir()
    (mine / "Mine-Q2_K.gguf").write_text("precious")
    (snapshot / "Mine-Q2_K.gguf").symlink_to(mine / "Mine-Q2_K.gguf")
    (snapshot / "folder").symlink_to(mine)
    (user.cache / "models--org--Moved").symlink_to(mine)
    assert "is a link" in refused(user, "org/Moved", "--yes")
    for path in ("mine", "./mine", mine / "Mine-Q2_K.gguf", snapshot, "..", "/"):
        assert "local path" in refused(user, path, "--yes")
    for name in ("org/..", f"{REPO}@../../mine", f"{REPO}:../x", "hf://org/%2E%2E", "*", ""):
        refused(user, name, "--yes")
    assert "org/Other" in refused(user, REPO, "org/Other", "--yes")
    remove(user, f"{REPO}:Q2_K")
    remove(user, REPO)
    assert files_in(mine) == {"Mine-Q2_K.gguf": b"precious"} and not user.repo_folder.exists()


def test_an_address_never_deletes_more_than_it_names(user):
    user.pull(f"{REPO}:Q4_K_M")
    page = f"https://huggingface.co/{REPO}"
    for part in ("/blob/main/README.md", f"/{Q5}", "/discussions/1", ":latest"):
        assert "only a part" in refused(user, page + part, "--yes")
    assert "only a part" in refused(user, f"hf://{REPO}/model.safetensors", "--yes")
    for whole in (f"{page}/?library=x", f"{page}/tree/main", f"hf://{REPO}@main"):
        assert "add --yes" in refused(user, whole)


def obey_permissions():
    """Takes from root, in the next program, its right to write anywhere."""
    drop_capability, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)


def test_a_model_that_cannot_all_be_deleted_stays_whole(user):
    user.pull(f"{REPO}:Q4_K_M")
    blobs = user.repo_folder / "blobs"
    blobs.chmod(0o555)
    if subprocess.run(["test", "-w", blobs], preexec_fn=obey_permissions).returncode == 0:
        pytest.skip("permissions do not bind this user")
    assert "who owns" in refused(user, REPO, "--yes", preexec_fn=obey_permissions)
    blobs.chmod(0o755)


def test_another_programs_lock_does_not_keep_a_model_from_loading(user):
    with user.pull(f"{REPO}:Q4_K_M").open() as weights:
        fcntl.flock(weights, fcntl.LOCK_EX)
        assert "stop it first" in refused(user, REPO, "--yes")
        code, _ = user.run("chat", f"{REPO}:Q4_K_M", *ON_CPU, stdin=subprocess.DEVNULL)
        assert code == 0, user.log


def test_rm_says_what_it_will_delete_and_needs_consent(user):
    user.pull(f"{REPO}:Q4_K_M")
    user.env |= {"SPILLWAY_MODEL": REPO, "SPILLWAY_YES": "1"}
    assert "needs a name" in refused(user, "--yes")
    assert "--yes" in refused(user, REPO)
    assert str(user.repo_folder) in user.log and f"{REPO}:Q4_K_M" in user.log
    for answer, left in (("", [Q4]), ("n", [Q4]), ("y", [])):
        with Terminal([*COMMAND, "rm", REPO], user.env) as terminal:
            terminal.wait_for("[y/N]")
            terminal.type(answer + "\r")
            assert terminal.wait_for_exit() == len(left)
        assert scanned(user) == left


def test_a_download_is_left_alone_until_it_has_ended(user, files):
    # The header is read first, from a range that ends well before the stall.
    content = files[Q4].ljust(2_000_000, b"\0")
    user.hub.publish(files | {Q4: content})
    user.pull(f"{REPO}:Q8_0")
    user.hub.faults[Q4] = [Fault(stall_after=1_500_000)] * 9
    partial = user.repo_folder / "blobs" / (blob_name(Q4, content) + ".incomplete")
    with user.start("pull", f"{REPO}:Q4_K_M") as pull:
        try:
            wait_until(lambda: partial.exists() and partial.stat().st_size == 1_500_000)
            for name in (REPO, f"{REPO}:Q4_K_M"):
                assert "downloading" in refused(user, name, "--yes")
        finally:
            pull.kill()
    assert listed(user)[f"{REPO}:Q4_K_M"]["state"] == "partial"
    remove(user, f"{REPO}:Q4_K_M")
    assert len(scanned(user)) == 2


def test_a_running_model_and_its_experts_stay_until_it_stops(user, tiny_moe_model):
    user.hub.publish(files_in(tiny_moe_model))
    on_disk = (*ON_CPU, "--expert-cache", "0", "--host-memory", "0")
    with user.start("chat", REPO, *on_disk, stdin=subprocess.PIPE) as chat:
        try:
            read_until(chat.stderr, "Context")
            (experts,) = listed(user, "experts")
            assert listed(user)[REPO]["in_use"] and listed(user, "experts")[experts]["in_use"]
            for name in (REPO, f"{REPO}@main", experts):
                assert "stop it first" in refused(user, name, "--yes")
        finally:
            chat.kill()
    assert user.run("chat", tiny_moe_model, *on_disk, stdin=subprocess.DEVNULL)[0] == 0
    folder = user.home / ".cache/spillway/experts"
    (folder / "notes-0123456789abcdef.experts").write_text("not ours")
    (local,) = set(listed(user, "experts")) - {experts}
    remove(user, REPO)
    assert experts in user.log and set(listed(user, "experts")) == {local}
    remove(user, local)
    assert names_in(folder) == ["notes-0123456789abcdef.experts"]
