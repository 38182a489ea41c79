"""An outside system on a loopback port."""

import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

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


class Receiver:
    """Answers with `status`, once `answering` is set."""

    def __init__(self, tls=None):
        self.posts, self.status, self.answering = [], 200, threading.Event()
        self.answering.set()
        self._taken, receiver = 0, self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.status
                receiver.posts.append(Post(self.path, dict(self.headers), raw))
                receiver.answering.wait(PATIENCE)
                self.send_response(status)
                self.send_header("Location", "/moved")
                self.end_headers()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_):
                pass  # A sender may be gone by the time of the answer.

        self._server = Server(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/private-path"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    async def next(self):
        await eventually(lambda: len(self.posts) > self._taken, "a POST")
        self._taken += 1
        return self.posts[self._taken - 1]

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
