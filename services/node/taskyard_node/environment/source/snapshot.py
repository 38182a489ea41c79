"""The files of one commit, read without a checkout."""

import os
import subprocess
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import NamedTuple, Protocol

from taskyard._git.command import Git, GitError

SYMLINK, GITLINK = "120000", "160000"


class Entry(NamedTuple):
    mode: str
    blob: str


class Snapshot(Protocol):
    """Its methods block, so call them in a thread."""

    @property
    def entries(self) -> Mapping[str, Entry]:
        """By path from the repository's root, with forward slashes."""

    def read(self, path: str) -> bytes | None:
        """A file's content or a link's target. None if there is no such file."""


class GitSnapshot:
    def __init__(self, git: Git, revision: str) -> None:
        self._git, self._revision = git, revision
        self._blobs: dict[str, bytes] = {}

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        rows = os.fsdecode(self._run("ls-tree", "-r", "-z", self._revision)).split("\0")[:-1]
        split = (row.partition("\t") for row in rows)
        return {path: Entry(facts[:6], facts[-40:]) for facts, _, path in split}

    def read(self, path: str) -> bytes | None:
        if not (entry := self.entries.get(path)) or entry.mode == GITLINK:
            return None
        if entry.blob not in self._blobs:
            self._blobs[entry.blob] = self._run("cat-file", "blob", entry.blob)
        return self._blobs[entry.blob]

    def through(self, git: Git) -> "GitSnapshot":
        """The same, with all that it has read, for when the first git folder is gone."""
        other = copy(self)
        other._git = git
        return other

    def _run(self, *args: str) -> bytes:
        done = subprocess.run(["git", *args], cwd=self._git.cwd, env=self._git.env, capture_output=True)
        if done.returncode:
            raise GitError(args[0], done.stderr.decode(errors="replace"))
        return done.stdout
