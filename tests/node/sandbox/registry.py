"""A package mirror on loopback that demands a login, for pip, npm and Maven."""

import base64
import io
import json
import ssl
import tarfile
import zipfile
from contextlib import contextmanager

from tests.support.git_server import issue_certificates
from tests.support.http_server import LocalServer, QuietHandler

PASSWORD = "mirror-canary-8231"
BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()


def wheel():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    return buffer.getvalue()


def tarball(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Handler(QuietHandler):
    def do_GET(self):
        is_known = self.headers["authorization"] in (BASIC, f"Bearer {PASSWORD}")
        self.server.seen.append((self.command, self.path, self.headers["host"], is_known))
        if not is_known:
            return self.reply(401, [("WWW-Authenticate", 'Basic realm="mirror"')])
        content = self.server.pages.get(self.path)
        headers = [("Content-Type", "text/html"), ("Set-Cookie", f"session={PASSWORD}")]
        return self.reply(404 if content is None else 200, headers, content or b"")

    do_PUT = do_GET


@contextmanager
def mirror(folder, scheme, address):
    tls = None
    if scheme == "https":
        issue_certificates(folder, f"IP:{address}")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    with LocalServer(Handler, address, tls) as server:
        package = {"name": "tiny", "version": "1.0.0"}
        version = package | {"dist": {"tarball": f"{server.url}/npm/tiny/-/tiny-1.0.0.tgz"}}
        listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        server.seen, server.host = [], f"{address}:{server.server_port}"
        server.pages = {
            "/pypi/simple/tiny/": b'<a href="/files/tiny-1.0-py3-none-any.whl">tiny</a>',
            "/files/tiny-1.0-py3-none-any.whl": wheel(),
            "/npm/tiny": json.dumps(listing).encode(),
            "/npm/tiny/-/tiny-1.0.0.tgz": tarball({"package/package.json": json.dumps(package)}),
        }
        yield server
