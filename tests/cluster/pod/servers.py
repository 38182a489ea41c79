"""What an installation would find outside the cluster: a private git server and a model."""

import base64
import os
import socket
import ssl
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.model_server import ModelServer, fail, say, shell

SECRETS = Path("/etc/outside")
AGENTS = ("codex", "claude", "opencode")
_REPOSITORY = """
git init -q -b main /tmp/source && cd /tmp/source && echo 1 > count && git add count
git -c user.name=Test -c user.email=test@localhost commit -qm Start
git clone -q --bare . /tmp/served/app.git && git -C /tmp/served/app.git update-server-info
"""


class Git(SimpleHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if login.partition(":")[2] == (SECRETS / "git_token").read_text():
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        return self.end_headers()


def with_the_key(step):
    return lambda request: step if request.key == os.environ["OPENAI_API_KEY"] else fail(401)


def main():
    subprocess.run(["sh", "-ec", _REPOSITORY], check=True)
    model = ModelServer()
    model.socket.close()
    model.socket = socket.create_server(("", 8000))
    for name in AGENTS:
        steps = shell("echo 2 > count; id -u > user"), say("Counted.")
        model.on(f"Count to two, {name}", *map(with_the_key, steps))

    git = ThreadingHTTPServer(("", 8443), partial(Git, directory="/tmp/served"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(SECRETS / "tls.crt", SECRETS / "tls.key")
    git.socket = tls.wrap_socket(git.socket, server_side=True)
    with model:
        git.serve_forever()


if __name__ == "__main__":
    main()
