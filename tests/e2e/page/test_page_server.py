"""What the page shows of its server, and the routes that feed it."""

import json
import os
import re
from contextlib import closing

import pytest

from tests.support.hub_user import HubUser, files_in
from tests.support.mock_hub import Fault, MockHub
from tests.support.paused_server import log_lines, paused_server
from tests.support.scripted_model import write_scripted_model
from tests.support.server import MIB, POOLS, Server, wait_until

KEY = "open-sesame"
STORY = " upon a time, there was a *very* tall dam, and it had no spillway at all."


@pytest.fixture
def downloading(tmp_path):
    """A server with a key, halfway through the download of a model without a chat template."""
    files = files_in(write_scripted_model(tmp_path / "model", STORY))
    settings = json.loads(files["tokenizer_config.json"])
    del settings["chat_template"]
    files["tokenizer_config.json"] = json.dumps(settings).encode()
    with closing(MockHub("org/base")) as hub:
        hub.publish(files)
        hub.faults["model.safetensors"].append(
            Fault(stall_after=len(files["model.safetensors"]) // 2)
        )
        user = HubUser(hub, tmp_path)
        env = user.env | {"HF_HUB_CACHE": str(user.cache), "HF_TOKEN": "", "HF_HUB_OFFLINE": ""}
        flags = ("--threads", 1, "--api-key", KEY)
        with Server(hub.repo, *flags, env=env, ready_path="/health/live") as server:
            server.resume = hub.resume.set
            yield server


def test_a_first_visit_goes_from_the_key_through_the_download_to_a_text(page, downloading):
    def enter(key):
        page.wait_for("#key-form")
        page.type(key)
        page.press("Enter")

    # Under such a name the browser withholds some of its features, as it does on a LAN.
    page.open(f"http://server.test:{downloading.port}/")
    enter("wrong")
    page.wait_for("#key-error", "does not accept")
    assert "safetensors" not in page.text("body") + downloading.request("/status")[1]
    enter(KEY)
    page.wait_for("#notice", "model.safetensors")
    wait_until(lambda: 0.4 < page.each("progress", "node.position")[0] <= 0.5)
    assert page.text("#notice-title") == "Downloading the model"
    page.send("Once")
    assert page.draft() == "Once" and page.sent_bodies() == []

    downloading.resume()
    page.wait_for("#welcome", "org/base has no chat template")
    assert page.ask("") == "Once" + STORY
    page.click(".turn footer button:first-child")
    page.wait_for("[role=status]", "Copied")
    page.click("#prompt")
    page.paste()
    assert page.draft() == STORY

    page.reload()
    page.wait_until_ready()
    assert KEY not in page.evaluate("JSON.stringify(localStorage) + location.href")
    # These are the page's first request, its wrong key, and this test's own request.
    assert downloading.metric("spillway_refused_keys_total") == 3
    page.click("#open-settings")
    page.click("#forget-key")
    page.wait_for("#key-form")
    page.click("#keep-key")
    page.click("#key")
    enter(KEY)
    page.wait_for("#composer")
    page.evaluate("sessionStorage.clear()")
    page.reload()
    page.wait_until_ready()


def test_a_load_shows_its_progress(page, tiny_moe_model, tmp_path):
    os.mkfifo(tmp_path / "pipe")  # which nobody opens, so the load stops before the experts
    flags = ("--threads", 1, "--expert-cache", 0, "--trace-routing", tmp_path / "pipe")
    with Server(tiny_moe_model, *flags, ready_path="/health/live") as server:
        page.open(f"{server.url}/")
        page.wait_for("#notice", "2 of 3 layers")


@pytest.fixture
def paused(tiny_moe_model, tmp_path):
    flags = ("--expert-folder", tmp_path, "--drain-delay", 600, "--drain-timeout", 600)
    with paused_server(tiny_moe_model, tmp_path / "pipe", *flags) as server:
        yield server


def test_a_reply_can_be_stopped_and_the_panel_shows_offloaded_experts(page, paused):
    page.open_ready(paused.url)
    # A random first token could be the last.
    page.click("#open-settings")
    page.click("[name=temperature]")
    page.type("0")
    page.press("Enter")
    page.send("Hello")
    # The engine is now held in the middle of a step, and the status still comes.
    page.wait_for("#load", "1 running")
    page.wait_for(".facts", "1 token")
    page.press("Escape")
    page.wait_for(".facts", "Stopped")
    page.click(".retry")
    page.wait_for(".turn[aria-busy=true]")
    wait_until(lambda: len(page.sent_bodies()) == 2 and paused.call("/status")["waiting"] == 1)
    page.click("#send[aria-label=Stop]")
    page.wait_for(".facts", "Stopped")
    paused.resume()
    wait_until(lambda: paused.outcomes("cancelled") == 2)

    for _ in range(2):
        paused.complete(prompt=list(range(40)), max_tokens=8, ignore_eos=True)
    page.wait_for("#peak", "Peak")

    def panel_agrees_with_the_metrics():
        now = paused.metrics()
        hits, misses = (now[f"spillway_expert_cache_{kind}_total"] for kind in ("hits", "misses"))
        prefix = now["spillway_cached_prompt_tokens_total"] / now["spillway_prompt_tokens_total"]
        assert hits > 0 and misses > 0 and prefix > 0
        shown = [float(text.strip("%–") or -1) for text in page.each(".rates dd")]
        wanted = pytest.approx([100 * hits / (hits + misses), 100 * prefix], abs=0.051)
        letters = "".join(paused.call("/status")["experts"]["layers"])
        cells = page.each("#expert-map path", "node.getAttribute('d').split('M').length - 1")
        return shown == wanted and cells == [letters.count(tier) for tier in "grd"]

    wait_until(panel_agrees_with_the_metrics)
    pools = ["Weights", "Experts", "KV cache", "Prefixes", "Scratch", "Free"]
    assert page.each("#memory-legend dt") == pools and "3 layers × 16" in page.text("#experts")
    polls = [line for line in log_lines(paused, "request") if not line["route"].startswith("/v1/")]
    assert polls == []
    paused.process.terminate()
    page.wait_for("#notice", "The server is shutting down.")


def test_the_status_says_where_each_expert_lies(paused):
    def experts():
        experts = paused.call("/status")["experts"]
        assert experts["offloaded"] and [len(layer) for layer in experts["layers"]] == [16] * 3
        tiers = ("gpu", "ram", "disk")
        each = sum(experts[tier] for tier in tiers) / 48
        letters = "".join(experts["layers"])
        assert [letters.count(tier[0]) * each for tier in tiers] == [experts[t] for t in tiers]
        return experts

    paused.resume()
    before = experts()
    on_device = before["ram" if paused.on_cpu() else "gpu"]
    assert 0.9 * MIB <= on_device <= MIB
    paused.complete(prompt=list(range(40)), max_tokens=32, ignore_eos=True)
    assert experts()["layers"] != before["layers"]

    def memory_agrees():
        memory = paused.call("/status")["memory"]
        return all(memory[pool] == paused.pool_bytes(pool) for pool in POOLS)

    wait_until(memory_agrees)


def test_the_page_and_its_files_are_served_with_a_policy(tiny_server):
    status, html = tiny_server.request("/?from=bookmark")
    files = re.findall(r'(?:src|href)="([^#"]+)"', html)
    assert status == 200 and "page/main.js" in files
    for path in ("", *files):
        with tiny_server.open(f"/{path}", method="HEAD") as response:
            assert response.status == 200 and int(response.getheader("Content-Length")) > 0
            assert response.getheader("X-Content-Type-Options") == "nosniff"
            assert "default-src 'none'" in response.getheader("Content-Security-Policy")
    for path in ("/page/", "/page/../CMakeLists.txt", "/index.php"):
        tiny_server.refusal(path, status=404)
    tiny_server.refusal("/", {}, status=405)
    assert tiny_server.call("/status")["experts"] is None


@pytest.mark.parametrize(
    ("origin", "host", "fetch_site", "status"),
    [
        # A container's published port, reached over the LAN.
        ("http://192.0.2.8:9000", "192.0.2.8:9000", "", 200),
        ("http://[2001:db8::8]", "[2001:db8::8]", "", 200),
        ("http://192.0.2.9:9000", "192.0.2.8:9000", "", 403),
        ("http://192.0.2.8:3000", "192.0.2.8:9000", "", 403),
        ("http://192.0.2.8.other.example", "192.0.2.8.other.example", "", 403),
        # A proxy that ends TLS, or one on the browser's machine.
        ("https://chat.example", "upstream:8000", "same-origin", 200),
        ("http://localhost:3000", "upstream:8000", "same-origin", 200),
        ("https://other.example", "chat.example", "cross-site", 403),
        ("https://other.chat.example", "chat.example", "same-site", 403),
        ("http://localhost:3000", "localhost:8000", "same-site", 403),
        # A name that may have been rebound.
        ("https://other.example", "other.example", "", 403),
        ("http://other.example", "other.example", "same-origin", 403),
        ("http://localhost.other.example", "localhost.other.example", "same-origin", 403),
    ],
)
def test_the_page_may_call_from_an_address_that_cannot_be_rebound(
    tiny_server, origin, host, fetch_site, status
):
    headers = {"Origin": origin, "Host": host, "Sec-Fetch-Site": fetch_site}
    with closing(tiny_server.connect()) as connection:
        connection.request("POST", "/tokenize", '{"prompt": "Hi"}', headers)
        assert connection.getresponse().status == status
