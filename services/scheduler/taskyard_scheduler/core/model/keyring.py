"""The keys that one scheduler holds, and encrypting with them."""

from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from taskyard_common.internal.v1.secrets_pb2 import Sealed
from taskyard_common.security.secret_keys import key_id

NONCE_BYTES = 12


class Keyring:
    """`place` names where a value is stored, so that one moved to another row does not open."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self.replace(keys)

    def replace(self, keys: Sequence[str]) -> None:
        self._ciphers = {
            key_id(key): AESGCM(HKDF(SHA256(), 32, None, b"taskyard secrets").derive(key.encode()))
            for key in keys
        }

    @property
    def ids(self) -> list[str]:
        """Newest first."""
        return list(self._ciphers)

    def seal(self, id: str, nonce: bytes, place: str, plain: bytes) -> Sealed:
        return Sealed(
            key_id=id, nonce=nonce, ciphertext=self._ciphers[id].encrypt(nonce, plain, place.encode())
        )

    def open(self, place: str, sealed: Sealed) -> bytes | None:
        """None if its key is missing, or it has been tampered with."""
        try:
            return self._ciphers[sealed.key_id].decrypt(sealed.nonce, sealed.ciphertext, place.encode())
        except (KeyError, InvalidTag, ValueError):
            return None
