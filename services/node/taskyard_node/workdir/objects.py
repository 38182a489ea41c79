"""Reading git's objects, and the differences between trees."""

import mmap
import re
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple, Self

from taskyard._git.command import Git, GitError, lines, nul_separated

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
GITLINK = "160000"


class Entry(NamedTuple):
    mode: str
    sha: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")

    @property
    def is_blob(self) -> bool:
        return self.mode not in (GITLINK, ABSENT.mode)


ABSENT = Entry("000000", "0" * 40)


class Change(NamedTuple):
    #: In each parent.
    old: tuple[Entry, ...]
    new: Entry

    @property
    def is_addition(self) -> bool:
        return all(each == ABSENT for each in self.old)


@dataclass(frozen=True)
class CommitObject:
    tree: str
    parents: tuple[str, ...]
    #: Each is a name, an address and a time.
    author: bytes
    committer: bytes
    message: bytes
    encoding: bytes = b""

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        header, _, message = raw.partition(b"\n\n")
        rows = [row.partition(b" ")[::2] for row in header.split(b"\n")]
        first = dict(reversed(rows))
        parents = tuple(value.decode() for key, value in rows if key == b"parent")
        people = first.get(b"author", b""), first.get(b"committer", b"")
        return cls(first[b"tree"].decode(), parents, *people, message, first.get(b"encoding", b""))

    def __bytes__(self) -> bytes:
        rows = [f"tree {self.tree}".encode(), *(f"parent {each}".encode() for each in self.parents)]
        rows += [b"author " + self.author, b"committer " + self.committer]
        rows += [b"encoding " + self.encoding] if self.encoding else []
        return b"\n".join([*rows, b"", self.message])


def parse_diff(fields: Sequence[str]) -> dict[str, Change]:
    """Parse the output of `git diff --raw -z`, without renames."""
    found = {}
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = facts.removeprefix(":").split(" ")
        found[path] = Change((Entry(old_mode, old),), Entry(new_mode, new))
    return found


async def changes(git: Git, parents: Sequence[str], tree: str) -> dict[str, Change]:
    """The paths where a tree differs from all of its parents."""
    diffs = [
        parse_diff(await git.fields("diff-tree", "-r", "-z", "--raw", each, tree))
        for each in parents or [EMPTY_TREE]
    ]
    return {
        path: Change(tuple(diff[path].old[0] for diff in diffs), change.new)
        for path, change in diffs[0].items()
        if all(path in diff for diff in diffs)
    }


@asynccontextmanager
async def contents(git: Git, shas: Iterable[str]) -> AsyncIterator[Mapping[str, memoryview]]:
    """Read objects through a file, since they may not fit in memory."""
    if not (asked := lines(set(shas))):
        yield {}
        return
    with TemporaryFile(dir=git.cwd) as file:
        await git.run("cat-file", "--batch", input=asked, output=file)
        # It is unmapped when the last view goes.
        whole, at, found = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), 0, {}
        while at < len(whole):
            if not (header := re.match(rb"(\w{40}) \w+ (\d+)\n", bytes(whole[at : at + 80]))):
                raise GitError("cat-file", f"the object {bytes(whole[at : at + 12]).decode()} is missing")
            at += header.end()
            found[header[1].decode()] = whole[at : at + int(header[2])]
            at += int(header[2]) + 1
        yield found


async def read_commit(git: Git, sha: str) -> CommitObject:
    return CommitObject.parse(await git.run("cat-file", "commit", sha))


async def with_files_of(git: Git, tree: str, other: str, paths: Collection[str]) -> str:
    changes = await git.fields("diff-tree", "-r", "-z", "--raw", tree, other)
    entries = [
        f"{facts.split()[1]} {facts.split()[3]}\t{path}"
        for facts, path in zip(changes[::2], changes[1::2], strict=True)
        if path in paths
    ]
    if not entries:
        return tree
    with TemporaryDirectory(dir=git.cwd) as scratch:
        git = git.with_env(GIT_INDEX_FILE=Path(scratch, "index"))
        await git.run("read-tree", tree)
        await git.run(
            "update-index", "--add", "--replace", "-z", "--index-info", input=nul_separated(entries)
        )
        return await git.text("write-tree")
