"""GGUF models from a mock hub: tags, the choice without one, the cache and `inspect`."""

import json
import struct
from pathlib import Path

import pytest

from tests.support.gguf_files import tiny_llama
from tests.support.hub_user import HubUser, files_in
from tests.support.mock_hub import Fault, MockHub, blob_name
from tests.support.server import Server

REPO = "org/Tiny-GGUF"
Q2, Q4, Q5 = (f"Tiny-{label}.gguf" for label in ("Q2_K", "Q4_K_M", "UD-Q5_K_XL"))
SIZES = {Q2: 500_000, Q4: 1_000_000, Q5: 2_000_000, "Tiny-BF16.gguf": 5_000_000}
Q8_PARTS = [f"Q8_0/Tiny-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
OTHERS = {
    "config.json": b'{"model_type": "unknown"}',
    "mmproj-Tiny-Q4_K_M.gguf": b"projector",
    "mtp-Tiny-Q4_K_M.gguf": b"draft",
    "Tiny-imatrix.gguf": b"matrix",
}


def repository(folder, model):
    """Every quantization is the same model, with zeros after it that give the file its size."""
    (path,) = model.write(folder / "whole.gguf")
    files = {name: path.read_bytes().ljust(size, b"\0") for name, size in SIZES.items()}
    parts = model.write(folder / "part.gguf", split_max_tensors=len(model.tensors) - 2)
    for name, part in zip(Q8_PARTS, parts, strict=True):
        files[name] = part.read_bytes().ljust(1_500_000, b"\0")
    return files | OTHERS


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    model = tiny_llama()
    model.other_keys["general.description"] = "a header beyond the first range" * 3000
    return repository(tmp_path_factory.mktemp("gguf"), model)


@pytest.fixture
def hub(files):
    hub = MockHub(REPO)
    hub.publish(files)
    yield hub
    hub.close()


@pytest.fixture
def user(hub, tmp_path):
    return HubUser(hub, tmp_path)


def held(user):
    """The files of the snapshot that `main` names."""
    return files_in(user.repo_folder / "snapshots" / (user.repo_folder / "refs/main").read_text())


def pulled(user, *flags):
    code, output = user.run("pull", REPO, *flags)
    assert code == 0, user.log
    return Path(output.strip()).name


def inspect(user, model, *flags):
    code, output = user.run("inspect", model, "--json", "--device", "cpu", *flags)
    assert code == 0, user.log
    return json.loads(output)


def test_a_tag_fetches_only_its_files_and_huggingface_hub_finds_them(hub, user, files):
    path = user.pull(f"{REPO}:q4_k_m")
    assert held(user) == {Q4: files[Q4]}
    first_part = user.pull(f"{REPO}:Q8_0")
    assert held(user) == {name: files[name] for name in (Q4, *Q8_PARTS)}
    assert {request.subject for request in hub.requests} == {"revision", "tree", Q4, *Q8_PARTS}
    found = user.python(
        f"*(hf_hub_download(repo, name, local_files_only=True) for name in {[Q4, Q8_PARTS[0]]}),"
        "[(r.nb_files, list(r.refs)) for r in scan_cache_dir().repos], scan_cache_dir().warnings"
    )
    assert found == f"{path} {first_part} [(3, ['main'])] []"
    requests = len(hub.downloads(Q4))
    assert user.pull(f"{REPO}:{Q4}") == path
    assert len(hub.downloads(Q4)) == requests


def test_a_tag_with_a_revision(hub, user, files):
    commit = hub.publish({Q4: files[Q2]}, "v2")
    for model in (f"{REPO}@v2:Q4_K_M", f"{REPO}:Q4_K_M@{commit}"):
        assert user.pull(model).read_bytes() == files[Q2]


def test_a_missing_tag_lists_the_others(user):
    message = user.failure("pull", f"{REPO}:Q4_K")
    assert message.endswith("no Q4_K; use one of Q2_K, Q4_K_M, UD-Q5_K_XL, Q8_0, BF16")
    assert not user.repo_folder.exists()


@pytest.mark.parametrize(
    ("budget", "name"),
    [("1GiB", Path(Q8_PARTS[0]).name), ("2600KiB", Q5), ("2100KiB", Q4), ("570KiB", Q2)],
)
def test_without_a_tag_the_best_that_fits_is_taken(user, budget, name):
    assert pulled(user, "--device", "cpu", "--memory-budget", budget) == name
    assert f"write {REPO}:TAG with one of Q2_K, Q4_K_M" in user.log


def test_nothing_is_fetched_if_nothing_fits(user):
    assert "add :Q2_K" in user.failure("pull", REPO, "--memory-budget", "400KiB")
    assert not user.repo_folder.exists()


@pytest.mark.parametrize(("device", "name"), [("cuda", Q4), ("cpu", Q2)])
def test_experts_may_go_to_ram_beside_a_card(hub, user, tmp_path, device, name):
    hub.publish(repository(tmp_path, tiny_llama(experts=8)))
    assert pulled(user, "--device", device, "--memory-budget", "900KiB") == name


def test_a_cached_file_is_preferred_unless_it_is_too_large(hub, user):
    user.pull(f"{REPO}:Q5_K_XL")
    assert pulled(user) == Q5
    hub.requests.clear()
    assert inspect(user, REPO)["name"] == REPO
    assert "chose UD-Q5_K_XL" in user.log and not hub.requests
    assert pulled(user, "--device", "cpu", "--memory-budget", "1500KiB") == Q4


def test_other_weights_win_without_a_tag(hub, user, files):
    usual = {"config.json": b"{}", "model.safetensors": b"weights"}
    hub.publish(files | usual)
    user.pull(f"{REPO}:Q2_K")
    assert set(files_in(user.pull())) == {Q2, *usual}


def test_serves_offline_what_huggingface_hub_fetched(hub, user):
    user.python(f"[hf_hub_download(repo, name) for name in {[*Q8_PARTS, Q2]}]")
    hub.requests.clear()
    # A server inherits this process's environment, which may name another cache.
    user.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(user.home / ".cache/huggingface/hub")}
    with Server(f"{REPO}:q8_0", "--device", "cpu", "--threads", 1, env=user.env) as server:
        assert server.call("/v1/models")["data"][0]["id"] == f"{REPO}:q8_0"
        assert server.complete(prompt="a", max_tokens=2, ignore_eos=True)["finish_reason"]
    inspect(user, REPO)
    assert "chose Q8_0" in user.log
    assert user.failure("inspect", f"{REPO}:Q4_K_M").endswith("cached tag: Q2_K, Q8_0")
    assert not hub.requests


def test_an_update_keeps_the_other_tags(hub, user, files):
    for tag in ("Q2_K", "Q4_K_M"):
        user.pull(f"{REPO}:{tag}")
    hub.publish(files | {Q2: files[Q2] + b"changed"})
    user.pull(f"{REPO}:Q5_K_XL")
    assert set(held(user)) == {Q4, Q5}
    user.env["HF_HUB_OFFLINE"] = "1"
    inspect(user, f"{REPO}:Q2_K")
    assert "using an older copy" in user.log


def test_another_tag_leaves_a_partial_download(hub, user, files):
    partial = user.repo_folder / "blobs" / f"{blob_name(Q5, files[Q5])}.incomplete"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(files[Q5][:1000])
    user.pull(f"{REPO}:Q2_K")
    assert user.pull(f"{REPO}:Q5_K_XL").read_bytes() == files[Q5]
    assert hub.downloads(Q5)[-1] == "bytes=1000-"


def test_inspect_reads_only_the_headers(hub, user):
    remote = inspect(user, f"{REPO}:Q8_0", "--memory-budget", "64MiB")
    assert hub.downloads(Q8_PARTS[0]) == ["bytes=0-65535", "bytes=65536-262143"]
    assert hub.downloads(Q8_PARTS[1]) == ["bytes=0-65535"]
    assert not user.cache.exists()
    local = inspect(user, user.pull(f"{REPO}:Q8_0"), "--memory-budget", "64MiB")
    assert remote == local | {"name": f"{REPO}:Q8_0"}


@pytest.mark.parametrize("fault", [Fault(cut_after=1000), Fault(ignore_range=True), Fault(503)])
def test_headers_arrive_despite_a_fault(hub, user, fault):
    hub.faults[Q4] = [Fault(), fault]
    assert inspect(user, f"{REPO}:Q4_K_M")["loads"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (b"gpt-2", b"new-2", "pre-tokenizer 'new-2'"),
        (struct.pack("<Q", 5) + b"llama", struct.pack("<Q", 5) + b"hound", "hound"),
        (b"GGUF\3", b"GGUF\x09", "version"),
    ],
)
@pytest.mark.parametrize("command", ["pull", "chat"])
def test_a_refusal_comes_before_the_weights(hub, user, files, command, old, new, complaint):
    hub.publish({Q4: files[Q4].replace(old, new)})
    assert complaint in user.failure(command, "--model", f"{REPO}:Q4_K_M")
    assert None not in hub.downloads(Q4)


def test_a_local_path_may_have_a_colon(hub, user, files):
    (user.home / f"{REPO}:Q4_K_M").mkdir(parents=True)
    (user.home / f"{REPO}:Q4_K_M" / "a:b.gguf").write_bytes(files[Q2])
    assert inspect(user, f"{REPO}:Q4_K_M")["loads"]
    assert inspect(user, f"{REPO}:Q4_K_M/a:b.gguf")["name"] == "a:b"
    assert not hub.requests


def test_a_pasted_address_names_the_same_model_as_its_id(hub, user):
    path = user.pull(f"{hub.url}/{REPO}/resolve/main/{Q4}?download=true")
    assert path == user.pull(f"hf.co/{REPO}:Q4_K_M") and set(held(user)) == {Q4}
    page = f"https://huggingface.co/{REPO}/blob/main/{Q8_PARTS[1]}"
    assert inspect(user, page)["name"] == f"{REPO}:{Q8_PARTS[1]}"
