"""An outside system on a loopback port."""

import hashlib
import hmac
import json
import threading
from typing import NamedTuple

from tests.support.http_server import LocalServer, QuietHandler
from tests.support.waiting import PATIENCE, eventually


class Post(NamedTuple):
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    def is_signed_with(self, secret):
        digest = hmac.new(secret.encode(), self.raw, hashlib.sha256).hexdigest()
        return self.headers["X-Webhook-Signature"] == f"sha256={digest}"


class _Handler(QuietHandler):
    def do_POST(self):
        raw, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        self.server.posts.append(Post(self.path, dict(self.headers), raw))
        self.server.answering.wait(PATIENCE)
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.send_header("Content-Length", str(len(self.server.answer)))
        self.end_headers()
        self.wfile.write(self.server.answer)


class Receiver(LocalServer):
    """Answers with `status` and `answer`, once `answering` is set."""

    def __init__(self, **options):
        super().__init__(_Handler, **options)
        self.port, self.url = self.server_port, f"{self.url}/private-path"
        self.posts, self.status, self.answering = [], 200, threading.Event()
        self.answering.set()
        self.answer, self._taken = b"", 0

    async def next(self):
        await eventually(lambda: len(self.posts) > self._taken, "a POST")
        self._taken += 1
        return self.posts[self._taken - 1]

    def __exit__(self, *error):
        self.answering.set()
        super().__exit__()
