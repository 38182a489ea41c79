"""The mirrors' logins, which the proxy adds to a setup's requests so that no process holds a password.

To do that over TLS the proxy answers as the mirror, with a certificate that only the setup trusts.
"""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from taskyard_node.machine.mirrors import Mirrors
from taskyard_node.machine.mirrors.settings import Origin

_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
    *("PIP_CERT", "CARGO_HTTP_CAINFO", "npm_config_cafile"),
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


class MirrorLogins:
    """`folder` is empty, and lasts as long as the setup. `env` is the setup's. Blocking."""

    def __init__(self, mirrors: Mirrors, folder: Path, env: Mapping[str, str]) -> None:
        self._logins = sorted(mirrors.logins, key=lambda each: -len(each.folder))
        self._unverified = mirrors.unverified
        self.origins = {each.origin for each in self._logins}
        self.tools = {each.tool for each in self._logins}
        self.url_variables = mirrors.url_variables
        #: What the setup needs in order to trust the proxy.
        self.env: dict[str, str] = {}
        if hosts := sorted({each.host for each in self.origins if each.scheme == "https"}):
            self._make_contexts(hosts, mirrors, folder, env)

    def origin_at(self, host: str, port: int) -> Origin | None:
        return next((each for each in self.origins if each[1:] == (host, port)), None)

    def header(self, origin: Origin, path: str) -> str | None:
        fitting = [each for each in self._logins if each.origin == origin and each.covers(path)]
        own = [each for each in fitting if f"{path}/".startswith(each.folder)] or fitting
        return ": ".join(own[0].header) if own else None

    def server_context(self, origin: Origin) -> ssl.SSLContext | None:
        return self._server if origin.scheme == "https" else None

    def client_context(self, origin: Origin) -> ssl.SSLContext:
        return self._trusting if origin.host in self._unverified else self._client

    def _make_contexts(
        self, hosts: list[str], mirrors: Mirrors, folder: Path, env: Mapping[str, str]
    ) -> None:
        from taskyard_node.sandbox.network import (
            certificates,  # It takes long to import, and few nodes need it.
        )

        defaults = ssl.get_default_verify_paths()
        # Only the operator's own say who may have the password, never a repository's variables.
        named = [mirrors.variables.get(name) for name in _BUNDLE_VARIABLES]
        self._client = ssl.create_default_context()
        self._client.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many company CAs fail it, and tools take them.
        bundles = []
        for path in dict.fromkeys(
            filter(None, [defaults.openssl_cafile, *_SYSTEM_BUNDLES, *named, *map(str, mirrors.authorities)])
        ):
            with suppress(OSError):
                self._client.load_verify_locations(path)
                bundles.append(Path(path).read_bytes())
        self._trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._trusting.check_hostname, self._trusting.verify_mode = False, ssl.CERT_NONE

        authority, self._server = certificates.impersonate(hosts)
        # A bundle may have a private key in it.
        trusted = certificates.only_certificates([authority, *bundles])
        (bundle := folder / "authorities.pem").write_bytes(trusted)
        poetry = [name for name in mirrors.env if name.startswith("POETRY_CERTIFICATES_")]
        self.env = dict.fromkeys([*_BUNDLE_VARIABLES, *poetry], str(bundle))
        if "CaFilePath" in mirrors.files.get(".yarnrc.yml", ""):
            self.env["YARN_HTTPS_CA_FILE_PATH"] = str(bundle)
        if self.tools & {"Maven", "Gradle"}:
            (store := folder / "authorities.p12").write_bytes(certificates.java_store(trusted))
            option = f'"-Djavax.net.ssl.trustStore={store}"'
            self.env["JAVA_TOOL_OPTIONS"] = f"{env.get('JAVA_TOOL_OPTIONS', '')} {option}".strip()
