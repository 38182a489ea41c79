"""What a setup made, kept on disk, and how it reaches later checkouts.

In the sandbox it is the lower layer of an overlay whose upper layer is the checkout, so that tracked folders
can still be renamed. Elsewhere it is copied, and the path that it was made at is rewritten.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from taskyard._git.command import Git
from taskyard._support.durable import write_private
from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.storage.folders import copy_missing
from taskyard_node.workdir.checkouts.pool import CheckoutFolder

MANIFEST = "manifest.json"
#: The parts of an environment's folder, each laid out as a checkout folder is.
LAYER, SMALL, BUILT = "layer", "small", "built"
# A tracked folder with a lower layer in it cannot be renamed, so little things in one are copied instead.
_MOST_SMALL_ENTRIES = 2000
# The node writes these for each agent, and must find real folders on the way there.
_AGENTS_OWN = (".codex", ".claude", ".claude.json", ".config/opencode", ".local/share/opencode")
_KEPT_APART = (".config", ".local", ".local/share")


class Manifest(BaseModel):
    tree: str
    made_in: str
    made_at: int
    #: Paths in the checkout, and in HOME.
    added: list[str]
    edited: list[str]
    home: list[str]
    #: The files, from the environment's folder, that name `made_in`.
    relocated: list[str]
    #: What the setup reached, as HOST:PORT.
    hosts: list[str] = []


@dataclass(frozen=True, eq=False)
class Outputs:
    path: Path
    manifest: Manifest

    async def differing(self, git: Git, commit: str) -> list[str]:
        """The commit's files that the setup saw otherwise. Its own commit need not be here."""
        options = ("--cached", "-z", "--name-only", "--diff-filter=a")
        return await git.with_env(GIT_INDEX_FILE=self.path / "index").fields("diff-index", *options, commit)

    def save(self) -> None:
        """Only now may it be found after a restart, since a crash could have left its files empty."""
        subprocess.run(["sync", "-f", self.path], capture_output=True)
        write_private(self.path / MANIFEST, self.manifest.model_dump_json(ensure_ascii=True))

    def has(self, part: str) -> bool:
        return not is_empty_folder(self.path / part)

    def copy(self, part: str, folder: Path) -> set[str]:
        """`part` is such as "layer/work". Returns the new paths, from the checkout folder."""
        area, old, new = Path(part).name, os.fsencode(self.manifest.made_in), os.fsencode(folder)
        edited = {path.removeprefix(f"{part}/") for path in self.manifest.relocated}
        made = copy_missing(self.path / part, folder / area, lambda data: data.replace(old, new), edited)
        return {f"{area}/{path}" for path in made}

    def link_home(self, home: Path, only: Collection[str] | None = None) -> None:
        for path in self.manifest.home:
            if only is None or path in only:
                (home / path).parent.mkdir(parents=True, exist_ok=True)
                (home / path).symlink_to("../" * (1 + path.count("/")) + f"tools/{path}")

    def apply_edits(self, work: Path, differing: Collection[str]) -> dict[str, int]:
        """Repeat the setup's edits to tracked files that are as it found them. Returns their ctimes."""
        paths = [path for path in self.manifest.edited if path not in differing]
        paths = [path for path in paths if _is_plain_file(work / path)]
        for path in paths:
            (work / path).unlink()  # Only a change to its folder has the file shared with a runner again.
            shutil.copy(self.path / "edited" / path, work / path)
        return {path: (work / path).stat().st_ctime_ns for path in paths}


def collect(
    checkout: CheckoutFolder,
    into: Path,
    tree: str,
    added: Sequence[str],
    edited: Sequence[str],
    portable: Patterns | None,
    relocates: bool,
) -> Outputs:
    """Move what a setup made out of its checkout. Blocking."""
    for part in (f"{LAYER}/work", f"{LAYER}/tools", f"{SMALL}/work", f"{BUILT}/work"):
        (into / part).mkdir(parents=True)
    room, kept = _MOST_SMALL_ENTRIES, []
    for path in added:
        source, part = checkout.work / path, LAYER
        if portable is not None and path not in portable and f"{path}/" not in portable:
            part = BUILT
        elif "/" in path and (size := _count(source, room)) <= room:
            part, room = SMALL, room - size
        if not is_empty_folder(source):
            kept.append(path)
        _move(source, into / part / "work" / path)
    edited = [path for path in edited if _is_plain_file(checkout.work / path)]
    for path in edited:
        _move(checkout.work / path, into / "edited" / path)
    home = sorted(_home_entries(checkout.path / "home", ""))
    for path in home:
        _move(checkout.path / "home" / path, into / LAYER / "tools" / path)
    shutil.copyfile(checkout.index, into / "index")
    manifest = Manifest(
        tree=tree,
        made_in=str(checkout.path),
        made_at=time.time_ns(),
        added=kept,
        edited=edited,
        home=home,
        relocated=_naming(into, str(checkout.path)) if relocates else [],
    )
    return Outputs(into, manifest)


def is_empty_folder(path: Path) -> bool:
    """A setup makes one for the task's own files, so it must not be ignored."""
    return not path.is_symlink() and path.is_dir() and not any(path.iterdir())


def _is_plain_file(path: Path) -> bool:
    return path.resolve() == path and path.is_file()


def _count(path: Path, most: int) -> int:
    entries = (name for _, folders, files in os.walk(path) for name in folders + files)
    return 1 if path.is_symlink() else 1 + sum(1 for _ in islice(entries, most))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink() and not os.access(source, os.W_OK):
        source.chmod(source.stat().st_mode | 0o700)
    source.rename(target)


def _home_entries(home: Path, prefix: str) -> Iterator[str]:
    for entry in (home / prefix).iterdir():
        path = prefix + entry.name
        if path not in (*_AGENTS_OWN, *_KEPT_APART):
            yield path
        elif path in _KEPT_APART and entry.is_dir() and not entry.is_symlink():
            yield from _home_entries(home, f"{path}/")


def _naming(folder: Path, text: str) -> list[str]:
    command = ["grep", "-rlF", "--null", "-D", "skip", "-e", text, LAYER, SMALL, BUILT]
    printed = subprocess.run(
        command, cwd=folder, env={**os.environ, "LC_ALL": "C"}, capture_output=True
    ).stdout
    return os.fsdecode(printed).split("\0")[:-1]
