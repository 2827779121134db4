"""An HTTP server on loopback that serves a directory and injects the TLC site's failures."""

import functools
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple

from taxi_eta.updating import download


class Response(NamedTuple):
    """A response to send instead of the file. A status of None closes the connection."""

    status: int | None
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes = b""


class TlcServer(ThreadingHTTPServer):
    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, directory=directory))
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Failures to inject. Requests are numbered from 1.
        self.absent_status = 404
        self.is_throttled = lambda request_number: False
        self.injected_responses = {}  # by request number
        self.truncated_transfer_count = 0
        # What the client did.
        self.request_count = 0
        self.sent_paths = []
        self.sleep_seconds = []


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.request_count += 1
        if self.server.is_throttled(self.server.request_count):
            return self.send_error(403)
        if response := self.server.injected_responses.get(self.server.request_count):
            return self.send_injected_response(response)
        return super().send_head()

    def send_injected_response(self, response):
        if response.status is None:
            return
        self.send_response(response.status)
        for name, value in (*response.headers, ("Content-Length", len(response.body))):
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    def send_error(self, code, *arguments):
        super().send_error(self.server.absent_status if code == 404 else code, *arguments)

    def copyfile(self, source, destination):
        self.server.sent_paths.append(self.path)
        is_truncated = len(self.server.sent_paths) <= self.server.truncated_transfer_count
        destination.write(source.read(100 if is_truncated else -1))

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory, monkeypatch):
    """Yield a running TlcServer. The client's sleeps go to `sleep_seconds` and are skipped."""
    server = TlcServer(directory)
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=server.sleep_seconds.append))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
