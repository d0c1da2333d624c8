"""A local server that stands in for GitHub and Discourse."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.tokens, self.over = {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def put(self, path, body="", status=200, headers=()):
        self.pages[path] = status, dict(headers), json.dumps(body) if type(body) is dict else body

    def handle_error(self, *_):
        """Clients leave early on purpose."""

    def stop(self):
        self.over.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.pages.get(self.path, (404, {}, ""))
        self.server.tokens.append(self.headers["Authorization"])
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        while body is None and not self.server.over.wait(0.01):
            self.wfile.write(b" ")
        self.wfile.write((body or "").encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    site = Site()
    monkeypatch.setenv("GITHUB_API_URL", site.url)
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    yield site
    site.stop()
