"""Drives a headless Chromium through its DevTools pipe. Needs only the standard library."""

import base64
import fcntl
import itertools
import json
import os
import select
import shutil
import signal
from contextlib import closing, contextmanager

from tests.support.server import TIMEOUT, wait_until

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which root and most containers cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    # The browser reaches loopback, also under any name that ends in .test, and nothing else.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
)
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27}
SHIFT = 8


class Browser:
    def __init__(self, profile):
        commands, self._commands = os.pipe()
        self._replies, replies = os.pipe()
        # Chromium reads descriptor 3 and writes 4. These copies cannot be either.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 5) for end in (commands, replies)]
        actions = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends, 3)]
        arguments = [CHROMIUM, *FLAGS, f"--user-data-dir={profile}"]
        self._pid = os.posix_spawn(
            CHROMIUM, arguments, os.environ, file_actions=actions, setsid=True
        )
        for end in (commands, replies, *ends):
            os.close(end)
        self._ids = itertools.count(1)
        self._unread = b""
        self.events = []

    def close(self):
        os.killpg(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._commands)
        os.close(self._replies)

    def call(self, method, session=None, **params):
        command = {"id": next(self._ids), "method": method, "params": params}
        if session:
            command["sessionId"] = session
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (message := self._read()).get("id") != command["id"]:
            self.events.append(message)
        assert "error" not in message, (method, message["error"])
        return message["result"]

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._replies], [], [], TIMEOUT)[0], "Chromium does not answer"
            received = os.read(self._replies, 1 << 20)
            assert received, "Chromium has ended"
            self._unread += received
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)


class Tab:
    """Acts as a person does, with the mouse and the keyboard. It starts with empty storage."""

    def __init__(self, browser):
        self._browser = browser
        self._context = browser.call("Target.createBrowserContext")
        target = browser.call("Target.createTarget", url="about:blank", **self._context)
        self._session = browser.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ("Log", "Network", "Page", "Runtime"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1280, 800)

    def close(self):
        self._browser.call("Target.disposeBrowserContext", **self._context)

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def events(self, method):
        self._browser.call("Browser.getVersion")  # which reads what has come meanwhile
        own = (event for event in self._browser.events if event.get("sessionId") == self._session)
        return [event["params"] for event in own if event["method"] == method]

    def faults(self):
        """Uncaught exceptions, and whatever the page's own policy had to block."""
        logged = [event["entry"] for event in self.events("Log.entryAdded")]
        blocked = [entry for entry in logged if entry["source"] == "security"]
        return self.events("Runtime.exceptionThrown") + blocked

    def requests(self):
        return [event["request"] for event in self.events("Network.requestWillBeSent")]

    def _load(self, method, **params):
        loads = len(self.events("Page.loadEventFired"))
        self.call(method, **params)
        wait_until(lambda: len(self.events("Page.loadEventFired")) > loads)

    def open(self, url):
        self._load("Page.navigate", url=url)

    def reload(self):
        self._load("Page.reload")

    def resize(self, width, height, scale=1, mobile=False):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": mobile}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        answer = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="node.innerText"):
        """Evaluates the expression for each visible `node` that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.filter(n => n.checkVisibility()).map(node => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector))

    def wait_for(self, selector, text=""):
        wait_until(lambda: any(text in shown for shown in self.each(selector)))

    def click(self, selector):
        box = "(node.scrollIntoView({block: 'nearest'}), node.getBoundingClientRect().toJSON())"
        (box,) = self.each(selector, box)
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for step in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=step, button="left", clickCount=1, **point)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key, modifiers=0):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key], "modifiers": modifiers}
        text = "\r" if key == "Enter" else ""
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def paste(self):
        self.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])

    def accessible_nodes(self):
        """The role and the name of all that a screen reader is given."""
        nodes = self.call("Accessibility.getFullAXTree")["nodes"]
        shown = (node for node in nodes if not node["ignored"] and "name" in node)
        return [(node["role"]["value"], node["name"]["value"]) for node in shown]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


class ChatPage(Tab):
    """A tab that knows its way round the page."""

    def open_ready(self, url):
        self.open(f"{url}/")
        self.wait_until_ready()

    def wait_until_ready(self):
        wait_until(lambda: self.evaluate("!document.getElementById('figures').hidden"))

    def wait_for_reply(self):
        self.wait_for(".turn:last-child[aria-busy=false]")

    def send(self, text):
        self.click("#prompt")
        self.type(text)
        self.press("Enter")

    def ask(self, text):
        self.send(text)
        self.wait_for_reply()
        return self.text(".turn:last-child .answer")

    def draft(self):
        return self.each("#prompt", "node.value")[0]

    def sent_bodies(self):
        return [json.loads(sent["postData"]) for sent in self.requests() if "postData" in sent]


@contextmanager
def chat_page(browser):
    """Fails if the page throws, or tries anything that its policy forbids."""
    with closing(ChatPage(browser)) as page:
        yield page
        assert page.faults() == []
