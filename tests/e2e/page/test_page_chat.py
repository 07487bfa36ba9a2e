"""The page's chat in Chromium, against a model that says what the tests tell it to."""

import json
import re
from contextlib import closing

import pytest

from tests.e2e.page.browser import SHIFT, Tab
from tests.e2e.page.neighbours import PREFIX, other_site, proxy_to
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server, wait_until

PLAIN = "A spillway lets water pass a dam, and so keeps the dam safe in a flood."
CODE = f'if a < b and c:  # <b>&amp;\n    print("{"wide " * 40}", 1)'
RICH = f"""\
# Title

Some **bold**, *slanted* and `a <b> &amp;` text, 1 &lt; 2 \\* 3, \\(x_1 * y_1\\), café 水.

3. third
4. fourth
   - [x] done

| Kind | Flow |
|---|--:|
| Ogee<br>crest | 12 |
| {"long" * 40} | 7 |

> Quoted

```python
{CODE}
```

[A link](https://example.test/?a=1&b=2)"""
# Each of these must show as it is written.
MARKUP = """\
<script>window.ran = 1</script>
<img src="SITE/img" onerror="window.ran = 1">
<svg onload="window.ran = 1"><image href="SITE/svg"/></svg>
<iframe src="SITE/frame"></iframe> <link rel="stylesheet" href="SITE/css">
<style>body { background: url(SITE/style) }</style> <base href="SITE/">
<meta http-equiv="refresh" content="0;url=SITE/refresh"> <a href="javascript:window.ran=1">a</a>
<form action="SITE/form"><input autofocus onfocus="window.ran = 1"></form> <!-- comment -->"""
LINKS = """\
![picture](SITE/picture) ![by reference][picture] ![inline](data:image/svg+xml,x)
[a](javascript:window.ran=1) [b](JaVaScRiPt:window.ran=1) [c](&#106;avascript:window.ran=1)
[d](<java\tscript:window.ran=1>) <javascript:window.ran=1> [e](data:text/html,x) [f](/metrics)
[g](//example.test) [h][script] [i](SITE/"onmouseover="window.ran=1 "x\\" onclick=\\"window.ran=1")

```"><img/src=x/onerror=window.ran=1>
</code></pre><script>window.ran = 1</script>
```

[picture]: SITE/reference
[script]: javascript:window.ran=1"""
DEEP = [">" * 1000] * 20 + [" the end"]
# A search for the end of each of these would take many minutes.
UNCLOSED = ["*a " * 10_000] * 4


def in_pieces(text):
    """Longer tokens than usual, since each one costs the browser a chunk."""
    return re.findall(r".{1,24}", text, re.DOTALL)


@pytest.fixture(scope="module")
def site():
    with other_site() as site:
        yield site


@pytest.fixture(scope="module")
def server(tmp_path_factory, site):
    hostile = in_pieces(f"{MARKUP}\n\n{LINKS}".replace("SITE", site.url))
    cues = {
        "Show off.": in_pieces(RICH),
        "Attack.": ["<think>", *hostile, "</think>", *hostile],
        "Nest.": DEEP,
        "Repeat.": UNCLOSED,
        "Think.": "<think>Let me *see*.</think>It is four.",
    }
    folder = tmp_path_factory.mktemp("models") / "<i>scripted"
    model = write_scripted_model(folder, PLAIN, cues=cues, reasoning="model")
    with Server(model, "--threads", 1, "--max-context", 1024) as server:
        yield server


@pytest.fixture
def chat(page, server):
    page.open_ready(server.url)
    return page


def test_markdown_is_laid_out_and_code_is_copied(chat, server):
    chat.ask("Show off.")
    assert chat.text("#model-name") == "<i>scripted"
    assert chat.each(".answer :is(h3, strong, em)") == ["Title", "bold", "slanted"]
    sentence = "Some bold, slanted and a <b> &amp; text, 1 < 2 * 3, x_1 * y_1, café 水."
    assert chat.each(".answer p")[0] == sentence
    assert chat.each(".answer ol", "[node.start, node.children.length]") == [[3, 2]]
    assert chat.each(".answer :is(ol ul li, blockquote)") == ["☑ done", "Quoted"]
    assert chat.each(".answer :is(th, td)")[:4] == ["Kind", "Flow", "Ogee\ncrest", "12"]
    assert chat.each(".answer th", "getComputedStyle(node).textAlign") == ["start", "right"]
    assert chat.each(".answer a", "node.href") == ["https://example.test/?a=1&b=2"]
    assert chat.text(".answer pre") == CODE
    assert chat.each(".answer :is(.keyword, .comment)") == ["if", "and", "# <b>&amp;"]

    chat.click(".code button")
    chat.wait_for("[role=status]", "Copied")
    chat.click("#prompt")
    chat.paste()
    assert chat.draft() == CODE
    assert all(sent["url"].startswith(f"{server.url}/") for sent in chat.requests())


def test_hostile_text_stays_text(chat, server, site):
    markup = MARKUP.replace("SITE", site.url)

    def check():
        chat.click("summary")
        chat.wait_for(".reasoning p")
        assert chat.text(".prompt") == f"{markup} Attack."
        for part in (".answer", ".reasoning"):
            shown = chat.text(part)
            assert set(markup.splitlines()) <= set(shown.splitlines()) and "Image: picture" in shown
        built = set(chat.each(".markdown *", "node.localName"))
        assert built == {"div", "p", "br", "a", "span", "button", "pre", "code"}
        assert chat.each(".prompt *") == []
        assert all(url.startswith(site.url) for url in chat.each(".turn a", "node.href"))
        names = chat.each(".turn a", "node.getAttributeNames().join()")
        assert set(names) == {"href,title,target,rel"}
        assert chat.evaluate("window.ran") is None

    chat.ask(f"{markup} Attack.")
    check()
    chat.reload()
    check()
    chat.click("#open-chats")
    assert chat.text("#chat-list span").startswith("<script>window.ran = 1</script>")
    assert all(sent["url"].startswith(f"{server.url}/") for sent in chat.requests())
    assert site.paths == []


def test_the_policy_would_stop_what_got_past_the_page(browser, server, site):
    attempts = f"""(async () => {{
        const image = Object.assign(new Image(), {{src: "{site.url}/image"}});
        const markup = async () => (document.body.innerHTML = "<b></b>");
        const results = await Promise.allSettled(
            [image.decode(), fetch("{site.url}/fetch", {{mode: "no-cors"}}), markup()]);
        return results.map(result => result.status);
    }})()"""
    with closing(Tab(browser)) as tab:
        tab.open(f"{server.url}/")
        assert tab.evaluate(attempts) == ["rejected"] * 3
        assert site.paths == [] and tab.faults()


@pytest.mark.parametrize(("cue", "script"), [("Nest.", DEEP), ("Repeat.", UNCLOSED)])
def test_markdown_that_is_too_hard_to_parse_is_shown_plainly(chat, cue, script):
    assert chat.ask(cue) == "".join(script).strip()


def test_the_end_stays_in_view_until_the_reader_scrolls_up(chat):
    def resize(height):
        chat.resize(1280, height)
        chat.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def above_and_below():
        below = "node.scrollHeight - node.scrollTop - node.clientHeight"
        return chat.each("#scroller", f"[node.scrollTop > 1, {below} > 1]")[0]

    resize(500)
    chat.ask("Show off.")
    assert above_and_below() == [True, False]
    resize(400)
    assert above_and_below() == [True, False]
    chat.each("#scroller", "node.scrollTop = 0")
    resize(300)
    assert above_and_below() == [False, True]


def test_reasoning_is_folded_and_goes_back_with_the_next_message(chat):
    assert chat.ask("Think.") == "It is four."
    assert chat.text(".reasoning").startswith("Thought for") and "see" not in chat.text(".turn")
    chat.click("summary")
    chat.wait_for(".reasoning em", "see")
    chat.ask("Why?")
    assert chat.sent_bodies()[-1]["messages"] == [
        {"role": "user", "content": "Think."},
        {"role": "assistant", "content": "It is four.", "reasoning_content": "Let me *see*."},
        {"role": "user", "content": "Why?"},
    ]


def test_only_the_settings_that_are_set_are_sent(chat):
    unset = {"messages", "stream", "stream_options"}
    chat.click("#open-settings")
    typed = {"system": "Be brief.", "temperature": "0", "max_tokens": "2", "top_p": "7"}
    for name, value in typed.items():
        chat.click(f"[name={name}]")
        chat.type(value)
    chat.evaluate("document.querySelector('[name=reasoning_effort]').focus()")
    chat.call("Input.dispatchKeyEvent", type="char", text="O")
    chat.press("Escape")
    chat.reload()
    chat.wait_until_ready()

    assert chat.ask("Hello") == PLAIN[:8]
    assert chat.text(".facts").startswith("Reached the token limit · 2 tokens")
    sent = chat.sent_bodies()[-1]
    assert sent["messages"][0] == {"role": "system", "content": "Be brief."}
    chosen = {name: sent[name] for name in sent.keys() - unset}
    assert chosen == {"temperature": 0, "max_tokens": 2, "reasoning_effort": "none"}

    chat.click("#open-settings")
    chat.click("#reset-settings")
    chat.press("Escape")
    chat.click(".retry")
    chat.wait_for_reply()
    assert chat.each(".answer") == [PLAIN]
    sent = chat.sent_bodies()[-1]
    assert set(sent) == unset and sent["messages"] == [{"role": "user", "content": "Hello"}]


def test_chats_survive_a_reload_and_can_be_reopened_and_deleted(chat):
    chat.ask("First")
    chat.ask("Second")
    chat.reload()
    assert chat.each(".prompt, .answer") == ["First", PLAIN, "Second", PLAIN]
    chat.wait_until_ready()
    chat.click("#new-chat")
    chat.ask("Other")
    assert len(chat.sent_bodies()[-1]["messages"]) == 1

    chat.click("#open-chats")
    assert chat.each("#chat-list span") == ["Other", "First"]
    chat.click("#chat-list li:last-child a")
    chat.wait_for(".prompt", "Second")
    chat.click("#open-chats")
    chat.click("#chat-list li:last-child button")
    assert chat.each("#chat-list span") == ["Other"] and chat.each(".turn") == []


def test_an_error_is_shown_and_the_message_can_be_edited(chat):
    chat.ask("x" * 2000)
    assert "maximum context length is 1024" in chat.text(".turn .error")
    assert chat.ask("Shorter") == PLAIN
    assert chat.sent_bodies()[-1]["messages"] == [{"role": "user", "content": "Shorter"}]
    chat.click(".edit")
    assert chat.draft() == "Shorter" and len(chat.each(".turn")) == 1


def test_the_keyboard_and_a_screen_reader_reach_everything(chat):
    def focused():
        return chat.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText")

    def unnamed_controls():
        roles = {"button", "textbox", "spinbutton", "combobox", "dialog", "link", "image"}
        return [role for role, name in chat.accessible_nodes() if role in roles and not name]

    wait_until(lambda: focused() == "Message")
    chat.type("One")
    chat.press("Enter", SHIFT)
    chat.type("Two")
    chat.press("Enter")
    chat.wait_for_reply()
    assert chat.text(".prompt") == "One\nTwo" and chat.text("[role=status]") == PLAIN
    assert {("heading", "You"), ("heading", "Model")} <= set(chat.accessible_nodes())
    assert unnamed_controls() == []

    for name in ("Edit your message", "Retry", "Copy the answer", "Conversation", "Settings"):
        chat.press("Tab", SHIFT)
        assert focused() == name
    chat.press("Enter")
    assert ("dialog", "Settings") in chat.accessible_nodes() and unnamed_controls() == []
    chat.press("Escape")
    assert focused() == "Settings" and chat.each("dialog") == []


def test_it_fits_a_phone_and_follows_its_theme(chat):
    def brightness():
        (colour,) = chat.each("body", "getComputedStyle(node).backgroundColor")
        return min(map(int, re.findall(r"\d+", colour)))

    def too_wide():
        sticks_out = "node.scrollWidth > node.clientWidth || node.offsetWidth > 320"
        return any(chat.each("html, header, #scroller, #composer, #panel, dialog", sticks_out))

    chat.resize(320, 640, mobile=True)
    chat.ask("Show off." + "long" * 40)
    assert not too_wide() and chat.each("#panel") == []
    chat.click("#toggle-panel")
    assert not too_wide() and "Memory budget" in chat.text("#panel")
    chat.click("#open-settings")
    assert not too_wide()

    chat.prefer("light")
    assert brightness() > 200
    chat.prefer("dark")
    assert brightness() < 50
    chat.evaluate("document.querySelector('[name=theme]').focus()")
    chat.call("Input.dispatchKeyEvent", type="char", text="L")
    assert brightness() > 200


def test_it_works_under_a_proxys_path_and_tells_of_a_broken_stream(page, server):
    with proxy_to(server) as proxy:
        page.open_ready(proxy.url + PREFIX)
        assert page.ask("Hello") == PLAIN
        proxy.cut_after = 1500
        part = page.ask("Again")
        assert part and PLAIN.startswith(part) and part != PLAIN
        assert page.text(".turn .error") == "The connection to the server was lost."
        assert all(sent["url"].startswith(f"{proxy.url}{PREFIX}/") for sent in page.requests())
    page.wait_for("#notice", "The server does not answer")


def test_other_sites_can_neither_call_the_server_nor_frame_the_page(browser, page, server):
    before = server.metric("spillway_prompt_tokens_total")
    # This is what a site sees that has pointed its own name at the server.
    page.open_ready(f"http://rebound.test:{server.port}")
    page.ask("Hello")
    assert "--cors-origin" in page.text(".turn .error")

    post = {"method": "POST", "mode": "no-cors", "body": json.dumps({"prompt": "Hello"})}
    frame = f'<iframe src="{server.url}/"></iframe>'.encode()
    with other_site(frame) as framing, closing(Tab(browser)) as tab:
        tab.open(framing.url)
        tab.evaluate(f"fetch('{server.url}/v1/completions', {json.dumps(post)})")
        assert "frame-ancestors" in str(tab.faults())
    assert server.metric("spillway_prompt_tokens_total") == before
