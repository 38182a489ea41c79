"""What the tests' HTTP servers share."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(OSError):  # A client may be gone by the time of its answer.
            super().handle()

    def reply(self, status, headers=(), content=b""):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", str(len(content)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


class LocalServer(ThreadingHTTPServer):
    """Serves on a free port, in a thread, for the length of a `with`."""

    request_queue_size = 256

    def __init__(self, handler, host="127.0.0.1", tls=None):
        super().__init__((host, 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
