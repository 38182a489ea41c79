"""What a task did in its own `.git`.

Git never runs there. The node reads a few files without following links, and copies the objects and the
index into a git folder whose settings are its own. Objects get from there into the node's only by way of
a pack, which git hashes and checks anew.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from taskyard._git.bundles import copy_shallow_marks, lfs_path, store_lfs_object
from taskyard._git.command import Git, GitError, create_git_folder, is_ref_name, is_sha, revisions
from taskyard._support.limits import MIB
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, FAILURE_CODE_LIMIT_EXCEEDED
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.folders import in_thread
from taskyard_node.workdir.checkouts.working_tree import WorkingTree, file_identity
from taskyard_node.workdir.files import MAX_CHANGED_BYTES, copy_out, list_inside, read_inside, status_inside
from taskyard_node.workdir.objects import GITLINK, contents

MAX_COMMITS = 2000
_MAX_COMMIT_BYTES = MIB
_MAX_TREE_BYTES = 1024 * MIB
_MAX_PATHS = 5_000_000
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}|pack/pack-[0-9a-f]{40}\.(pack|idx)")
# The file that shows an operation to be under way, and the one that says where HEAD was before it.
_OPERATIONS = (
    ("rebase", "rebase-merge", "rebase-merge/orig-head"),
    ("am", "rebase-apply/applying", ""),
    ("rebase", "rebase-apply", "rebase-apply/orig-head"),
    ("merge", "MERGE_HEAD", ""),
    ("cherry-pick", "CHERRY_PICK_HEAD", ""),
    ("revert", "REVERT_HEAD", ""),
    ("cherry-pick", "sequencer/todo", ""),
    ("bisect", "BISECT_START", "BISECT_START"),
)
_AUTOSTASHES = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")


@dataclass(frozen=True)
class State:
    #: Empty if the task has removed or replaced its `.git`.
    head: str
    refs: dict[str, str]
    #: An unfinished one, by its git command. `head` is then what aborting it would go back to.
    operation: str = ""


@dataclass
class Staged:
    """The paths where the task's index differs from a tree."""

    added: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    unmerged: set[str] = field(default_factory=set)
    moved_submodules: set[str] = field(default_factory=set)
    has_submodules: bool = False
    paths: set[str] = field(default_factory=set)
    #: Not differences, but the files that a sparse checkout hides.
    hidden: set[str] = field(default_factory=set)


class TaskGit:
    def __init__(self, tree: WorkingTree) -> None:
        self._tree, self._work = tree, tree.path
        self._folder = tree.git_folder / "quarantine/.git"
        self._git = Git(self._folder, tree.git.env, timeout=600).with_env(GIT_DIR=self._folder)
        self._copied: set[str] = set()
        self._taken: set[str] = set()

    def state(self) -> State:
        """Blocking."""
        packed = self._read("packed-refs", 64 * MIB)
        refs = {name: sha for sha, name in re.findall(r"^([0-9a-f]{40}) (\S+)$", packed, re.MULTILINE)}
        for name in list_inside(self._work, ".git/refs"):
            if is_sha(sha := self._read(f"refs/{name}")):
                refs[f"refs/{name}"] = sha

        def commit_in(file: str) -> str:
            text = self._read(file)
            return (
                text
                if is_sha(text)
                else refs.get(text.removeprefix("ref: ")) or refs.get(f"refs/heads/{text}", "")
            )

        for operation, sign, before in _OPERATIONS:
            if status_inside(self._work, f".git/{sign}"):
                reverts = sign == "sequencer/todo" and self._read(sign).startswith("revert")
                return State(
                    (before and commit_in(before)) or commit_in("HEAD"),
                    refs,
                    "revert" if reverts else operation,
                )
        return State(commit_in("HEAD"), refs)

    def merging(self) -> tuple[list[str], str]:
        """The commits that an unfinished merge brings in, and its message."""
        return [*filter(is_sha, self._read("MERGE_HEAD").split())], self._read("MERGE_MSG", MIB)

    def stashes(self, state: State) -> list[str]:
        """Oldest first, and last the one that an unfinished operation made with --autostash."""
        logged = re.findall(r"^\w{40} (\w{40}) ", self._read("logs/refs/stash", MIB), re.MULTILINE)
        automatic = map(self._read, _AUTOSTASHES if state.operation else ())
        return list(dict.fromkeys(filter(is_sha, [*logged, state.refs.get("refs/stash", ""), *automatic])))

    async def staged(self, tree: str) -> Staged:
        staged, status = Staged(), status_inside(self._work, ".git/index")
        if not status or (file_identity(status) == self._tree.handed_index and tree == self._tree.base_tree):
            return staged
        names = [
            "index",
            *(
                name
                for name in list_inside(self._work, ".git", deep=False)
                if name.startswith("sharedindex.")
            ),
        ]
        if "index" not in await self._copy(names):
            return staged
        try:
            fields = await self._git.fields("diff-index", "--cached", "--raw", "-z", tree, "--")
            if status_inside(self._work, ".git/info/sparse-checkout"):
                listing = await self._git.fields("ls-files", "-z", "-t")
                staged.hidden = {row[2:] for row in listing if row.startswith("S ")}
        except GitError as error:
            raise _damaged(error) from None
        finally:
            for name in names:
                (self._folder / name).unlink(missing_ok=True)
        kinds = {"A": staged.added, "D": staged.removed, "U": staged.unmerged}
        for facts, path in zip(fields[::2], fields[1::2], strict=True):
            is_gitlink = facts.split()[1] == GITLINK
            staged.has_submodules |= is_gitlink or facts.startswith(f":{GITLINK}")
            # Anything can be written into an index.
            if {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")):
                staged.paths.add(path)
                if facts[-1] == "M" and is_gitlink:
                    staged.moved_submodules.add(path)
                elif facts[-1] == "U" or not is_gitlink:
                    kinds.get(facts[-1], set()).add(path)
        return staged

    async def take(self, head: str, known: Collection[str]) -> None:
        """Bring the commits that lead to `head` into the node's git folder, if they are sound."""
        if head in self._taken:
            return
        await self._copy_objects()
        pack, git = self._folder / "taken.pack", self._tree.git
        try:
            with pack.open("wb") as file:
                options = ("--revs", "--local", "--quiet", "--stdout", "--window=0")
                await self._git.run("pack-objects", *options, input=revisions([head], known), output=file)
            name = await git.text("index-pack", "--strict", pack)
            for suffix in (".pack", ".idx"):
                pack.with_suffix(suffix).replace(self._tree.git_folder / f"objects/pack/pack-{name}{suffix}")
            if await git.resolve(head) != head:
                raise GitError("rev-parse", "HEAD is not a commit")
            await self._refuse_excess(head, known)
        except GitError as error:
            raise _damaged(error) from None
        self._taken.add(head)

    async def take_lfs_content(self, oids: Iterable[str]) -> None:
        paths = {oid: str(lfs_path(Path(), oid)) for oid in oids if not self._tree.lfs_file(oid)}
        copied = await self._copy(paths.values()) if paths else []
        for oid, path in paths.items():
            if path in copied:
                await in_thread(store_lfs_object, self._folder / path, lfs_path(self._tree.git_folder, oid))

    async def fetched(self, state: State, known: Collection[str]) -> set[str]:
        """The commits that the task fetched from elsewhere."""
        tips = {sha for name, sha in state.refs.items() if name.startswith("refs/remotes/")}
        tips |= set(re.findall(r"^[0-9a-f]{40}", self._read("FETCH_HEAD", MIB), re.MULTILINE))
        return set(await self._commits(tips - set(known), known))

    async def side_branches(self, state: State, known: Collection[str]) -> list[str]:
        """Those with commits that HEAD lacks."""
        kept = {state.head, *known} - {""}
        branches = {
            name: sha
            for name, sha in state.refs.items()
            if name.startswith("refs/heads/") and sha not in kept
        }
        lost = set(await self._commits(set(branches.values()), kept))
        return sorted(
            name.removeprefix("refs/heads/")
            for name, sha in branches.items()
            if sha in lost and is_ref_name(name)
        )

    async def abandoned(self, state: State, known: Collection[str]) -> list[str]:
        """The commits that the task made on a detached HEAD and then switched away from."""
        rows = re.findall(r"^(\w{40}) (\w{40}) [^\t\n]*\t(.*)", self._read("logs/HEAD", MIB), re.MULTILINE)
        tips = {
            old
            for (_, _, before), (old, new, action) in pairwise(rows)
            if action.startswith(f"checkout: moving from {old} ")
            and old != new
            and not before.startswith(("checkout", "reset"))
        }
        return sorted(
            tips.intersection(await self._commits(tips, {state.head, *state.refs.values(), *known} - {""}))
        )

    async def _commits(self, tips: Collection[str], known: Collection[str]) -> list[str]:
        if tips:
            await self._copy_objects()
            with suppress(GitError):
                return (await self._git.text("rev-list", "--stdin", input=revisions(tips, known))).split()
        return []

    async def _refuse_excess(self, head: str, known: Collection[str]) -> None:
        git = self._tree.git
        shas = await git.run(
            "rev-list", "--objects", "--no-object-names", "--stdin", input=revisions([head], known)
        )
        sizes: dict[str, dict[str, int]] = {"commit": {}, "tree": {}, "blob": {}, "tag": {}}
        for sha, kind, size in map(
            str.split, (await git.text("cat-file", "--batch-check", input=shas)).splitlines()
        ):
            sizes[kind][sha] = int(size)
        if len(sizes["commit"]) > MAX_COMMITS:
            raise _too_much(f"more than {MAX_COMMITS:,} new commits")
        if max(sizes["commit"].values(), default=0) > _MAX_COMMIT_BYTES:
            raise _too_much(f"a message of more than {_MAX_COMMIT_BYTES // MIB} MiB")
        if sum(sizes["blob"].values()) > MAX_CHANGED_BYTES:
            raise _too_much(f"more than {MAX_CHANGED_BYTES // MIB} MiB of new files")
        if (
            sum(sizes["tree"].values()) > _MAX_TREE_BYTES
            or await in_thread(_most_paths, await _subtrees(git, sizes["tree"])) > _MAX_PATHS
        ):
            raise _too_much(f"more than {_MAX_PATHS:,} paths")

    async def _copy_objects(self) -> None:
        listed = await in_thread(list_inside, self._work, ".git/objects")
        names = {f"objects/{name}" for name in listed if _OBJECT_FILE.fullmatch(name)}
        self._copied.update(await self._copy(names - self._copied))

    async def _copy(self, names: Iterable[str]) -> list[str]:
        """Returns those that are files."""
        if not self._folder.exists():
            create_git_folder(self._folder, borrow=[self._tree.git_folder / "objects"])
            copy_shallow_marks(self._tree.git_folder, self._folder)
        paths = [f".git/{name}" for name in names]
        copied = await in_thread(partial(copy_out, links=False), self._work, paths, self._folder.parent, ())
        return [path.removeprefix(".git/") for path in copied.paths]

    def _read(self, name: str, most_bytes: int = 4096) -> str:
        return os.fsdecode(read_inside(self._work, f".git/{name}", most_bytes)).strip()


async def _subtrees(git: Git, trees: Iterable[str]) -> dict[str, list[str]]:
    """For each tree its entries, with "" for one that is not a tree."""
    entry = re.compile(rb"(\d+) [^\0]*\0(.{20})", re.DOTALL)
    async with contents(git, trees) as found:
        return {
            sha: [each.hex() if mode == b"40000" else "" for mode, each in entry.findall(raw)]
            for sha, raw in found.items()
        }


def _most_paths(trees: dict[str, list[str]]) -> int:
    """A few small trees that name each other many times stand for more paths than any program can list."""

    @cache
    def paths(tree: str) -> int:
        return 1 + sum(map(paths, trees.get(tree, ())))

    return max(map(paths, trees), default=0)


def _damaged(error: GitError) -> AttemptFailed:
    return AttemptFailed(
        FAILURE_CODE_INVALID_TASK,
        f"The task's commits or its index are malformed ({error.message}): have it use plain git commands",
        repair=f"Git finds your commits or the index malformed: {error.message}\n"
        "Make them again with plain git commands, or undo them with `git reset` and keep only the files.",
    )


def _too_much(what: str) -> AttemptFailed:
    return AttemptFailed(
        FAILURE_CODE_LIMIT_EXCEEDED,
        f"The task's commits hold {what}: have it commit less",
        repair=f"Your commits hold {what}, which is over the limit. Rewrite them so that they hold less.",
    )
