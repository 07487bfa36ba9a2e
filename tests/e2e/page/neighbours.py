"""Other servers on loopback: a proxy in front of Spillway, and a site that is unrelated to it."""

import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/some/path"


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def listening(handler, host):
    with ThreadingHTTPServer((host, 0), handler) as listener:
        listener.url = f"http://{host}:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield listener
        finally:
            listener.shutdown()


@contextmanager
def other_site(html=b""):
    """Answers every GET with `html`, and lists what was asked for in `paths`."""
    paths = []

    class Handler(QuietHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html)

    with listening(Handler, "127.0.0.3") as site:
        site.paths = paths
        yield site


@contextmanager
def proxy_to(server):
    """Serves `server` under PREFIX at another address, and replaces Host as nginx does.

    If `cut_after` is set, a reply to a POST breaks off after that many bytes.
    """

    class Handler(QuietHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            with closing(server.connect()) as upstream, suppress(ConnectionError):
                upstream.request(self.command, self.path.removeprefix(PREFIX), body, headers)
                response = upstream.getresponse()
                self.send_response(response.status)
                for name, value in response.getheaders():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.read()[: self.server.cut_after if body else None])

        do_POST = do_GET

    with listening(Handler, "127.0.0.2") as proxy:
        proxy.cut_after = None
        yield proxy
