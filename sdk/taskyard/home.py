"""Where a process finds its settings and secrets.

A setting named `tls_ca` comes from $TASKYARD_TLS_CA, or else from the key `tls_ca` of the home's
config.toml, or else from the file secrets/tls_ca in the home.
"""

import os
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Any

from taskyard._support.invisible import first_invisible
from taskyard.errors import TaskyardError, invalid

DEFAULT_ADDRESS = "127.0.0.1:7420"
DEFAULT_HTTP_ADDRESS = "127.0.0.1:7421"
DEFAULT_SCHEDULER_ADDRESS = "127.0.0.1:7422"
DEFAULT_RETRY_SECONDS = 120

_ON, _OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "")


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        try:
            self.path = Path(path or _default_path()).expanduser().absolute()
        except RuntimeError:
            raise invalid("This user has no home folder: set TASKYARD_HOME") from None
        self.config_file = self.path / "config.toml"
        self.secrets = self.path / "secrets"

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_toml(self.config_file) if self.config_file.exists() else {}

    def get(self, name: str, default: Any = None) -> Any:
        if value := os.environ.get(f"TASKYARD_{name.upper()}"):
            return value
        if name in self.config:
            return self.config[name]
        secret = self.secrets / name
        return _read_text(secret).strip() if secret.exists() else default

    def is_on(self, name: str) -> bool:
        value = self.get(name, False)
        try:
            return parse_switch(value)
        except ValueError as error:
            raise self.wrong_setting(name, value, str(error)) from None

    @property
    def uses_tls(self) -> bool:
        return bool(self.get("tls_ca") or self.get("tls_cert") or self.is_on("tls"))

    def wrong_setting(self, name: str, value: object, why: str) -> TaskyardError:
        """The error for a value that is not understood. It leaves the value out, which may be a secret."""
        if character := first_invisible(str(value)):
            why = f"it holds the invisible character {character}"
        return invalid(
            f"The setting {name} is wrong ({why}): fix {self.config_file} or TASKYARD_{name.upper()}"
        )


def parse_switch(value: object) -> bool:
    """Any other word raises ValueError: read as off, it could turn a protection off unnoticed."""
    word = str(value).strip().lower()
    if word not in _ON + _OFF:
        raise ValueError("use true or false")
    return word in _ON


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Before Python 3.14 the error has its position only in its message.
        position = re.search(r"at line (\d+), column (\d+)", str(error))
        line = text.split("\n")[int(position[1]) - 1] if position else ""
        at = int(position[2]) - 1 if position else 0
        character = first_invisible(line[at:]) or first_invisible(line)
        note = f", and the line holds the invisible character {character}" if character else ""
        raise invalid(f"{path} is not valid TOML: {error}{note}; fix that line") from None


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise invalid(f"Cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise invalid(f"{path} is not UTF-8 text: save it as UTF-8") from None


def _default_path() -> Path:
    if chosen := os.environ.get("TASKYARD_HOME"):
        return Path(chosen)
    from platformdirs import user_data_path

    return user_data_path("taskyard")
