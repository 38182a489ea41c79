"""Where a process finds its settings and secrets.

A setting named `tls_ca` comes from $TASKYARD_TLS_CA, or else from the key `tls_ca` of the home's
config.toml, or else from the file secrets/tls_ca in the home.
"""

import os
import tomllib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from taskyard.errors import TaskyardError, invalid

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

Model = TypeVar("Model", bound="BaseModel")

DEFAULT_ADDRESS = "127.0.0.1:7420"
DEFAULT_HTTP_ADDRESS = "127.0.0.1:7421"
DEFAULT_SCHEDULER_ADDRESS = "127.0.0.1:7422"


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
        return secret.read_text().strip() if secret.exists() else default

    def listener(self, *names: str) -> str:
        """The address in the first of these settings that has a value, or "" for none or `off`."""
        address = str(next(filter(None, map(self.get, names)), ""))
        return "" if address == "off" else address

    def is_on(self, name: str) -> bool:
        return str(self.get(name)).lower() in ("true", "1", "yes")

    @property
    def uses_tls(self) -> bool:
        return bool(self.get("tls_ca") or self.get("tls_cert") or self.is_on("tls"))

    def load(self, model: type[Model], **overrides: Any) -> Model:
        """The settings that `model` declares. An override of None is no override."""
        from pydantic import ValidationError  # Clients never come here, and start 100 ms sooner for it.

        found = {name: overrides.get(name) or self.get(name) for name in model.model_fields}
        try:
            return model.model_validate({name: value for name, value in found.items() if value is not None})
        except ValidationError as error:
            raise self._explain(error) from None

    def _explain(self, error: "ValidationError") -> TaskyardError:
        first = error.errors()[0]
        name = str(first["loc"][0])
        variable = f"TASKYARD_{name.upper()}"
        if first["type"] == "missing":
            return invalid(f"The setting {name} is missing: run `taskyard init`, or set {variable}")
        return invalid(f"The setting {name} is wrong ({first['msg']}): fix {self.config_file} or {variable}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise invalid(f"Cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise invalid(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise invalid(f"{path} is not valid TOML: {error}; fix that line") from None


def _default_path() -> Path:
    if chosen := os.environ.get("TASKYARD_HOME"):
        return Path(chosen)
    from platformdirs import user_data_path

    return user_data_path("taskyard")
