"""How a node signs the commits that it lands."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, model_validator

from taskyard._git.command import Git


def _absolute(path: Path) -> Path:
    if not (path := Path(os.path.expanduser(path))).is_absolute():  # noqa: PTH111  # Path's may raise.
        raise ValueError("give an absolute path, or one that starts with ~/")
    return path


_Path = Annotated[Path, AfterValidator(_absolute)]
_Line = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$")]


class Signing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    ssh_key: _Path | None = None
    gpg_key: _Line | None = None
    gpg_home: _Path | None = None
    # The committer. A forge calls a signature verified only if the key belongs to this address.
    name: _Line | None = None
    email: _Line | None = None

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if bool(self.ssh_key) == bool(self.gpg_key):
            raise ValueError("set ssh_key or gpg_key, and not both")
        if self.gpg_home and not self.gpg_key:
            raise ValueError("gpg_home goes with gpg_key")
        return self

    @property
    def hidden_paths(self) -> list[Path]:
        """What no task may see."""
        return [self.ssh_key or self.gpg_home or Path(os.environ.get("GNUPGHOME") or Path.home() / ".gnupg")]

    def apply(self, git: Git) -> Git:
        """Git whose `commit-tree -S` signs with this key."""
        env = {name: os.environ.get(name) for name in ("HOME", "GNUPGHOME", "SSH_AUTH_SOCK", "TMPDIR")}
        env |= {"GIT_COMMITTER_NAME": self.name, "GIT_COMMITTER_EMAIL": self.email}
        if self.gpg_home:
            env["GNUPGHOME"] = str(self.gpg_home)
        kind, key = "ssh" if self.ssh_key else "openpgp", str(self.ssh_key or self.gpg_key)
        git = git.with_env(**{name: value for name, value in env.items() if value})
        return git.with_config([("gpg.format", kind), ("user.signingKey", key)])
