"""A process's certificates, read again when their files change."""

import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from taskyard._support.invisible import invisible_note
from taskyard.errors import TaskyardError, invalid
from taskyard.home import Home

_SETTINGS = ("tls_ca", "tls_cert", "tls_key")
_CHECK_SECONDS = 1


class Pems(NamedTuple):
    authority: bytes | None
    chain: bytes | None
    key: bytes | None
    # A server's context with all three. Making it is what proves that they are sound and fit together.
    context: ssl.SSLContext


class Certificates:
    def __init__(self, home: Home) -> None:
        self._paths = {name: Path(path).expanduser() for name in _SETTINGS if (path := home.get(name))}
        if ("tls_cert" in self._paths) != ("tls_key" in self._paths):
            raise invalid("TLS needs both tls_cert and tls_key: set them, or run `taskyard certs init`")
        self._pems = self._checked(self._read())
        self._read_at = time.monotonic()

    def current(self) -> Pems:
        """The same object until the files hold a new, sound set. A half-written renewal changes nothing."""
        if time.monotonic() - self._read_at > _CHECK_SECONDS:
            self._read_at = time.monotonic()
            with suppress(TaskyardError):
                if (files := self._read()) != list(self._pems[:3]):
                    self._pems = self._checked(files)
        return self._pems

    def _read(self) -> list[bytes | None]:
        files = []
        for name in _SETTINGS:
            try:
                files.append(self._paths[name].read_bytes() if name in self._paths else None)
            except OSError as error:
                path = f"{error.filename}{invisible_note(str(error.filename))}"
                raise invalid(f"Cannot read {path}: {error.strerror}; fix the setting {name}") from None
        return files

    def _checked(self, files: list[bytes | None]) -> Pems:
        context, paths = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._paths
        try:
            if "tls_ca" in paths:
                context.load_verify_locations(paths["tls_ca"])
        except OSError:
            raise invalid(f"{paths['tls_ca']} holds no PEM certificate: fix the setting tls_ca") from None
        try:
            if "tls_cert" in paths:
                # With no password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(paths["tls_cert"], paths["tls_key"], password="")
        except OSError:
            raise invalid(
                f"{paths['tls_cert']} and {paths['tls_key']} are not a PEM certificate and its "
                "unencrypted key: fix the settings tls_cert and tls_key"
            ) from None
        if files != self._read():
            raise invalid("The certificates changed while they were read: start again")
        return Pems(files[0], files[1], files[2], context)
