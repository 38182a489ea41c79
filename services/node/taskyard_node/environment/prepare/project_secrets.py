"""The project's secrets that a repository asks for, and keeping them out of what its setup leaves behind."""

import mmap
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from taskyard.redaction import stored_forms
from taskyard.v1.secret_service_pb2 import SECRET_SCOPE_TASK, FetchSecretsResponse


@dataclass(frozen=True)
class ProjectSecrets:
    answer: FetchSecretsResponse = field(default_factory=FetchSecretsResponse, repr=False)

    @property
    def for_setup(self) -> dict[str, str]:
        return {each.name: each.value for each in self.answer.secrets}

    @property
    def for_task(self) -> dict[str, str]:
        return {each.name: each.value for each in self.answer.secrets if each.scope == SECRET_SCOPE_TASK}

    @property
    def versions(self) -> list[tuple[str, str]]:
        """For an environment's key, so that what a secret fetched goes to no task that lacks it."""
        return sorted((each.name, each.version) for each in self.answer.secrets)

    @property
    def notes(self) -> list[str]:
        withheld = sorted(self.answer.withheld.items())
        return [f"The secret {name} is not set: {why}. See `taskyard secret list`" for name, why in withheld]

    @property
    def rerun_note(self) -> str:
        """For a setup that failed on a task's own changes."""
        names = ", ".join(sorted(self.for_setup.keys() - self.for_task.keys()))
        return names and (
            f"A setup on changed files does not get {names}, since it may run the task's own code. "
            "Narrow `inputs` in taskyard.toml, or use `taskyard secret set NAME --keep-value --scope task`"
        )

    def blank_out(self, folders: Iterable[Path]) -> list[Path]:
        """Overwrite the values in each file, and drop what has one in its name or link. Blocking."""
        forms = stored_forms(self.for_setup.values())
        return [path for folder in folders if forms for path in _blank_tree(folder, forms)]


def _blank_tree(folder: Path, forms: list[bytes]) -> Iterator[Path]:
    for path in list(folder.iterdir()):
        status = path.lstat()
        is_folder = stat.S_ISDIR(status.st_mode)
        names = os.fsencode(path.name) + b"\0" + (bytes(path.readlink()) if path.is_symlink() else b"")
        if any(form in names for form in forms):
            _make_writable(folder)
            shutil.rmtree(path) if is_folder else path.unlink()
            yield path
        elif is_folder:
            yield from _blank_tree(path, forms)
        elif stat.S_ISREG(status.st_mode) and status.st_size and _holds(path, forms):
            _rewrite(path, forms)
            yield path


def _holds(path: Path, forms: list[bytes]) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(form) >= 0 for form in forms)


def _rewrite(path: Path, forms: list[bytes]) -> None:
    """Through a copy, since the file may be read-only or the runner's. Offsets in it stay valid."""
    _make_writable(path.parent)
    draft = path.with_name(f".taskyard-{os.urandom(8).hex()}")
    shutil.copyfile(path, draft)
    with draft.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for form in forms:
            end = 0
            while (start := content.find(form, end)) >= 0:
                end = start + len(form)
                content[start:end] = b"*" * len(form)
    shutil.copystat(path, draft)
    draft.replace(path)


def _make_writable(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        folder.chmod(folder.stat().st_mode | stat.S_IWUSR)
