"""A Hugging Face hub on loopback, with one repository and faults that a test injects."""

import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE_SIZE = 4


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".onnx", ".gguf"))


def git_sha1(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def blob_name(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_sha1(content)


def tree_entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_sha1(content)}
    if is_large(name):
        entry["oid"] = git_sha1(b"a pointer to " + name.encode())
        entry["lfs"] = {"oid": blob_name(name, content), "size": len(content), "pointerSize": 130}
    return entry


@dataclass
class Fault:
    """What goes wrong with one request."""

    status: int | None = None
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None  # bytes of the body
    stall_after: int | None = None  # until MockHub.resume is set
    ignore_range: bool = False
    content: bytes | None = None


@dataclass
class Request:
    method: str
    subject: str  # "revision", "tree", or a file's name
    headers: dict
    at_storage: bool


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        api = f"/api/models/{hub.repo}/"
        resolve = f"/{hub.repo}/resolve/"
        if url.path.startswith(api):
            subject, revision = map(unquote, url.path.removeprefix(api).split("/", 1))
        elif url.path.startswith(resolve):
            revision, subject = map(unquote, url.path.removeprefix(resolve).split("/", 1))
        else:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        at_storage = self.server is hub.storage
        hub.requests.append(Request(self.command, subject, dict(self.headers), at_storage))

        if self.headers.get("Authorization") == f"Bearer {hub.expired_token}":
            return self.answer(401, {})
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        described = {"X-Repo-Commit": commit}
        if subject in files:
            described["ETag"] = f'"{blob_name(subject, files[subject])}"'
        if is_large(subject) and not at_storage and self.command == "GET":
            return self.answer(302, {"Location": hub.storage_url + self.path})

        fault = hub.faults[subject].pop(0) if hub.faults[subject] else Fault()
        if fault.status:
            return self.answer(fault.status, fault.headers, b"an error page")
        if subject == "revision":
            info = json.dumps({"id": hub.repo, "sha": commit}).encode()
            return self.answer(200, {}, fault.content or info)
        if subject == "tree":
            return self.answer_tree(url, files)
        if subject not in files:
            return self.answer(404, described | {"X-Error-Code": "EntryNotFound"})
        return self.answer_file(fault.content or files[subject], described, fault)

    def answer_tree(self, url, files):
        hub = self.server.hub
        entries = [{"type": "directory", "path": "onnx", "size": 0, "oid": "0" * 40}]
        entries += [tree_entry(*file) | hub.listed_as.get(file[0], {}) for file in files.items()]
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + PAGE_SIZE
        more = {"Link": f'<{hub.pages_url}{quote(url.path)}?cursor={end}>; rel="next"'}
        page = json.dumps(entries[start:end]).encode()
        self.answer(200, more if end < len(entries) else {}, page)

    def answer_file(self, content, headers, fault):
        if "Range" not in self.headers or fault.ignore_range:
            return self.answer(200, headers, content, fault)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or len(content)) + 1, len(content))
        if start >= len(content):
            return self.answer(416, {})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        return self.answer(206, headers, content[start:end], fault)

    def answer(self, status, headers, body=b"", fault=None):
        fault = fault or Fault()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        try:
            if fault.stall_after is not None:
                self.wfile.write(body[: fault.stall_after])
                body = body[fault.stall_after :]
                self.server.hub.resume.wait(60)
            self.wfile.write(body[: fault.cut_after])
        except ConnectionError:
            pass  # Tests kill their clients.


class MockHub:
    """Like the real hub, it redirects to a second origin for large files and pages its lists."""

    def __init__(self, repo):
        self.repo = repo
        self.commits = {}
        self.refs = {}
        self.listed_as = {}  # fields that replace the true ones in a file's tree entry
        self.faults = defaultdict(list)  # by subject; each request uses one up
        self.expired_token = "hf_expired"
        self.requests = []
        self.resume = threading.Event()
        self.front, self.url = self.listen()
        self.storage, self.storage_url = self.listen()
        self.pages_url = self.url

    def listen(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server, f"http://127.0.0.1:{server.server_port}"

    def close(self):
        self.resume.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, files, revision="main"):
        commit = git_sha1(b"commit %d" % len(self.commits))
        self.commits[commit] = files
        self.refs[revision] = commit
        return commit

    def downloads(self, name):
        """The Range header, or None, of each request that reached the file's content."""
        return [
            request.headers.get("Range")
            for request in self.requests
            if (request.method, request.subject, request.at_storage)
            == ("GET", name, is_large(name))
        ]
