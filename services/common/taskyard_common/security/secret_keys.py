"""The setting `secret_key`: the keys that secrets are encrypted under, newest first."""

import hashlib
import secrets


def new_key() -> str:
    return f"tyk_{secrets.token_hex(32)}"


def split_keys(setting: str) -> list[str]:
    return setting.replace(",", " ").split()


def key_id(key: str) -> str:
    return hashlib.sha256(f"taskyard key id {key}".encode()).hexdigest()[:12]
