"""The node config's [repositories."PATTERN"] tables."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from taskyard_node.config.signing import Signing

_RULES = {"setup", "inputs", "verify", "check_files", "protect", "copy_files", "squash", "services", "env"}
_RULES |= {"hosts", "secrets"}


def _absolute(path: Path) -> Path:
    path = Path(os.path.expanduser(path))  # noqa: PTH111  # Path's raises for an unknown user.
    if not path.is_absolute():
        raise ValueError("give an absolute path, or one that starts with ~/")
    return path


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
OneLine = Annotated[str, StringConstraints(pattern=r'^[^\x00-\x1f<>"\\]+$')]


class Credentials(BaseModel):
    """A login for a git server. A token is read at each use, so it can be rotated under a running node."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    username: OneLine = "x-access-token"
    token_env: Variable | None = None
    token_file: AbsolutePath | None = None
    ssh_key: AbsolutePath | None = None

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        if self.token_env and self.token_file:
            raise ValueError("set token_env or token_file, not both")
        return self

    def token(self) -> str:
        """The token, or "" if there is none to be had."""
        if self.token_file and self.token_file.is_file():
            return self.token_file.read_text(encoding="utf-8-sig").strip()
        return os.environ.get(self.token_env or "", "").strip()


class Filter(BaseModel):
    """Shell commands, as in git's filter.NAME.clean and filter.NAME.smudge."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    clean: str = "cat"
    smudge: str = "cat"


class RepositoryConfig(Credentials):
    """Its own credentials fetch; only those under `push` push."""

    push: Credentials | None = None
    known_hosts: AbsolutePath | None = None
    ca_file: AbsolutePath | None = None

    # These override the keys of the repository's taskyard.toml, and are checked as those are.
    setup: str | bool | None = None
    inputs: list[str] = []
    verify: list[str] = []
    check_files: list[str] = []
    protect: list[str] = []
    copy_files: list[str] = Field(default=[], alias="copy")
    hosts: list[str] = []
    secrets: list[str] = []
    squash: bool = False
    services: dict[str, dict[str, Any]] = {}
    env: dict[Variable, str] = {}

    caches: list[Variable] = []
    mounts: list[AbsolutePath] = []

    author_name: OneLine = "Taskyard"
    author_email: OneLine = "taskyard@localhost"
    sign: Signing | None = None
    submodules: bool = True
    lfs: bool = True
    lfs_url: str = ""
    filters: dict[OneLine, Filter] = {}

    def overrides(self) -> dict[str, Any]:
        return self.model_dump(include=_RULES & self.model_fields_set, by_alias=True)

    def logins(self) -> list[Credentials]:
        return [self, self.push] if self.push else [self]
