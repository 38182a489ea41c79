"""Signing in as a GitHub App."""

import json
import time
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from taskyard.errors import invalid


@dataclass(frozen=True)
class App:
    """Its key is read at each use, so that it can be rotated."""

    id: str
    key_file: Path

    def jwt(self) -> str:
        # GitHub allows ten minutes, and advises a start in the past against clocks that differ.
        now = int(time.time())
        claims = {"iat": now - 60, "exp": now + 480, "iss": int(self.id) if self.id.isdecimal() else self.id}
        signed = b".".join(
            _encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "typ": "JWT"}, claims)
        )
        return (signed + b"." + _encoded(self._key().sign(signed, PKCS1v15(), SHA256()))).decode()

    def _key(self) -> RSAPrivateKey:
        try:
            key = load_pem_private_key(self.key_file.read_bytes(), None)
        except OSError as error:
            raise invalid(f"Cannot read {self.key_file}: {error.strerror}; check --app-key-file") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPrivateKey):
            raise invalid(f"{self.key_file} is not an app's private key: give the .pem file that GitHub made")
        return key


def _encoded(data: bytes) -> bytes:
    return urlsafe_b64encode(data).rstrip(b"=")
