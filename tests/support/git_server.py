"""Private git servers on loopback: HTTPS with its own CA, tokens and LFS, and SSH with keys."""

import base64
import json
import os
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support.http_server import LocalServer, QuietHandler
from tests.support.programs import need, need_named_user
from tests.support.repos import ENVIRONMENT, git
from tests.support.waiting import until
from tests.support.yard import free_port


class _Server:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.root = self.folder / "served"
        self.root.mkdir(parents=True)

    def host(self, repo, name="app.git"):
        """Serve a bare copy of the repository, at root/name. Returns its URL."""
        git(self.root, "clone", "--quiet", "--bare", "--template=", repo, name)
        return f"{self.url}/{name}"


class HttpsGitServer(_Server):
    """`read_token` fetches and `push_token` also pushes. `requests` has each path with the token it bore."""

    read_token = "read-0123456789abcdef"
    push_token = "push-0123456789abcdef"

    def __enter__(self):
        self.ca_file = issue_certificates(self.folder)
        self.requests, self.lfs_objects = [], {}
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        self._http = LocalServer(_Handler, tls=tls).__enter__()
        self._http.owner, self.url = self, self._http.url
        return self

    def __exit__(self, *error):
        self._http.__exit__()


class _Handler(QuietHandler):
    def do_GET(self):
        owner = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        token = login.decode().partition(":")[2]
        owner.requests.append((self.path, token))
        writes = "git-receive-pack" in self.path or self.command == "PUT"
        if token not in (owner.read_token, owner.push_token):
            self.reply(401, [("WWW-Authenticate", 'Basic realm="git"')])
        elif writes and token != owner.push_token:
            self.reply(403)
        elif "/info/lfs/" in self.path:
            self._lfs(owner, body)
        else:
            self._git(owner, body)

    do_POST = do_PUT = do_GET

    def _git(self, owner, body):
        path, _, query = self.path.partition("?")
        cgi = {
            "GIT_PROJECT_ROOT": str(owner.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], env=ENVIRONMENT | cgi, input=body, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), headers.items(), content)

    def _lfs(self, owner, body):
        folder, _, name = self.path.rpartition("/")
        if name == "batch":
            request = json.loads(body)
            for each in request["objects"]:
                each["actions"] = {request["operation"]: {"href": f"{owner.url}{folder}/{each['oid']}"}}
            answer = json.dumps({"objects": request["objects"]}).encode()
            self.reply(200, [("Content-Type", "application/vnd.git-lfs+json")], answer)
        elif self.command == "PUT":
            owner.lfs_objects[name] = body
            self.reply(200)
        else:
            self.reply(200 if name in owner.lfs_objects else 404, content=owner.lfs_objects.get(name, b""))


def issue_certificates(folder, names="IP:127.0.0.1"):
    def issue(name, *options):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key")
        command = [need("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem"]
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    issue("ca")
    leaf = ("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE")
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    return folder / "ca.pem"


class SshGitServer(_Server):
    """A real sshd that lets `key` run git as the current user. `known_hosts` names its host key."""

    address = "127.0.0.1"

    def __enter__(self):
        user = need_named_user("sshd")
        if user.pw_shell.endswith(("nologin", "false")):
            pytest.skip("sshd runs nothing for a user without a login shell")
        self.key, self.known_hosts = self.folder / "client key", self.folder / "known_hosts"
        for key in (self.key, self.folder / "host"):
            subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        port = free_port()
        self.known_hosts.write_text(f"[{self.address}]:{port} {(self.folder / 'host.pub').read_text()}")
        (self.folder / "sshd_config").write_text(
            f"ListenAddress {self.address}:{port}\nHostKey {self.folder}/host\nPidFile none\nStrictModes no\n"
            f'AuthorizedKeysFile "{self.key}.pub"\nAuthenticationMethods publickey\nPermitUserRC no\n'
            'KexAlgorithms curve25519-sha256\nForceCommand git shell -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        if os.getuid() == 0:  # Only a root sshd needs it, and a container has no init to make it.
            Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen([need("sshd"), "-D", "-e", "-f", self.folder / "sshd_config"])
        self.url = f"ssh://{user.pw_name}@{self.address}:{port}{self.root}"

        def listening():
            assert self._process.poll() is None, "sshd exited"
            with socket.socket() as probe:
                return probe.connect_ex((self.address, port)) == 0

        until(listening, "sshd to listen")
        return self

    def __exit__(self, *error):
        self._process.terminate()
        self._process.wait()
