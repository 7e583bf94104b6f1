"""Fake login and token endpoints, on loopback, in a thread of their own."""

import json
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl


def jwt(expires_in):
    """An unsigned token that expires that many seconds from now."""
    return jwt_with({"exp": int(time.time()) + expires_in})


def jwt_with(claims):
    return f"e30.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class FakeAccounts:
    def __init__(self):
        self.url = None
        self.requests = []
        self.gate = threading.Event()
        """Clear this to hold replies back."""
        self.gate.set()
        self._replies = {}

    def answer(self, path, *replies):
        """Each reply is a status and a body, or None to hang up. The last one repeats."""
        self._replies[path] = list(replies)

    def reply_to(self, seen):
        self.requests.append(seen)
        self.gate.wait()
        replies = self._replies.get(seen.path, [(404, {})])
        return replies.pop(0) if len(replies) > 1 else replies[0]

    @contextmanager
    def in_thread(self):
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            server.accounts = self
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
            try:
                yield self
            finally:
                self.gate.set()
                server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        if reply := self.server.accounts.reply_to(Seen(self.command, path, dict(parse_qsl(query)), headers, body)):
            with suppress(ConnectionError):
                self._send(*reply)

    do_GET = do_POST

    def _send(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        if 300 <= status < 400:
            self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
