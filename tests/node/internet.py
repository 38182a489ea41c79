"""A stand-in for the internet: the node's own proxy, which answers for every public name."""

import os
from urllib.parse import urlsplit

from tests.support.http_server import LocalServer, QuietHandler
from tests.support.programs import need

# In the node, no name resolves, and each one that it tries is recorded.
_NO_NAMES = """
import socket
real = socket.getaddrinfo
def numeric(host, port, family=0, type=0, proto=0, flags=0):
    with open({log!r}, "a") as log:
        print(host, file=log)
    return real(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)
socket.getaddrinfo = numeric
"""


def fetch(host, flags=""):
    """A command that prints the host's name, or fails. With the flag -p it goes through a tunnel."""
    return f"curl -fsS {flags} http://{host}/"


class _Handler(QuietHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def do_GET(self):
        self.server.reached.append(host := urlsplit(f"//{self.headers['Host']}").hostname)
        self.reply(200, content=f"{host}\n".encode())


class Internet(LocalServer):
    def __init__(self, folder):
        need("curl")
        super().__init__(_Handler)
        self.reached, self._folder, self._log = [], folder, folder / "names"
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(_NO_NAMES.format(log=str(self._log)))

    def node_env(self, yard):
        path = os.pathsep.join([str(self._folder), yard.env["PYTHONPATH"]])
        return {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": "127.0.0.1", "PYTHONPATH": path}

    def looked_up(self):
        return self._log.read_text()
