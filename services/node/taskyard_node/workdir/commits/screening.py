"""What may not be in a commit of a task's: secrets, files that are not its own, and changes to submodules."""

import mmap
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.command import Git, lines, nul_separated, revisions
from taskyard._support.limits import KIB
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.folders import in_thread
from taskyard_node.workdir.checkouts.filters import LFS_POINTER, filters_of, is_required, unfiltered
from taskyard_node.workdir.checkouts.working_tree import WorkingTree, is_attributes
from taskyard_node.workdir.commits.capture import phantom_changes
from taskyard_node.workdir.commits.task_git import TaskGit
from taskyard_node.workdir.files import named, secret_found
from taskyard_node.workdir.objects import ABSENT, GITLINK, Change, Entry, changes, contents


class Screen:
    """For one pass over a task's commits, oldest first."""

    def __init__(self, tree: WorkingTree, task_git: TaskGit, secrets: Sequence[bytes]) -> None:
        self._tree, self._git, self._task_git, self._secrets = tree, tree.git, task_git, secrets
        self._changed_rules = False
        #: Whether the commits have only the attributes of the checkout.
        self.has_same_rules = True
        self.left_out: set[str] = set()

    async def cleaned(self, tree: str, parents: Sequence[str]) -> str:
        """The tree without what is not the task's to commit, and with its files filtered."""
        found = await changes(self._git, parents, tree)
        self._changed_rules |= any(map(is_attributes, found))
        edits = await self._phantoms(found)
        for path, change in found.items():
            if change.new.mode == GITLINK:
                if any(each.mode == GITLINK for each in change.old):
                    raise submodule_edited(path, self._secrets)
                edits[path] = ABSENT  # A nested repository. Its files go into the last commit.
            elif change.is_addition and self._tree.is_withheld(path):
                edits[path] = ABSENT
                self.left_out.add(path)
        files = {path: each for path, each in found.items() if each.new.is_file and path not in edits}
        may_filter = files and (
            self._tree.layout.transforms or self._changed_rules or not self.has_same_rules
        )
        if not edits and not may_filter:
            return tree
        with TemporaryDirectory(dir=self._tree.git_folder) as scratch:
            index, folder = Path(scratch, "index"), Path(scratch, "files")
            folder.mkdir()
            git = self._tree.git_for(index, folder)
            await git.run("read-tree", tree)
            if edits:
                entries = nul_separated(f"{each.mode} {each.sha}\t{path}" for path, each in edits.items())
                await git.run("update-index", "-z", "--index-info", input=entries)
            if may_filter and (raw := nul_separated(await self._unfiltered(git, files, found))):
                await git.run("checkout-index", "-z", "--stdin", input=raw)
                await self._tree.git_for(index, folder, filters=True).run(
                    "update-index", "-z", "--stdin", input=raw
                )
            return await git.text("write-tree")

    async def refuse_secrets(self, tree: str, parents: Sequence[str], commit: str = "") -> None:
        """Only for what the change adds: a secret may move, or stay in a file that is edited."""
        if not self._secrets:
            return
        found = await changes(self._git, parents, tree)
        blobs = {each.sha for change in found.values() for each in (*change.old, change.new) if each.is_blob}
        async with contents(self._git, blobs) as content:
            counts = await in_thread(lambda: {sha: self._count(each) for sha, each in content.items()})
        gained, total = dict[str, Counter[bytes]](), Counter[bytes]()
        for path, change in found.items():
            gained[path] = Counter(counts.get(change.new.sha))
            for sha in {each.sha for each in change.old}:
                gained[path].subtract(counts.get(sha))
            total.update(gained[path])
        paths = {path for path, more in gained.items() if +more & +total}
        paths |= await self._named_after_secrets(
            [path for path, each in found.items() if each.is_addition], parents
        )
        if paths:
            raise secret_found(sorted(paths), self._secrets, commit)

    def _count(self, content: memoryview) -> Counter[bytes]:
        pointer = LFS_POINTER.fullmatch(content) if len(content) < KIB else None
        if not (pointer and (path := self._tree.lfs_file(pointer[1].decode())) and path.stat().st_size):
            return _occurrences(content, self._secrets)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            return _occurrences(whole, self._secrets) + _occurrences(content, self._secrets)

    async def _named_after_secrets(self, added: Iterable[str], parents: Sequence[str]) -> set[str]:
        """A new file in a folder that had such a name already adds nothing."""
        found = set()
        for path in added:
            name = os.fsencode(path)
            if ends := [name.rindex(each) + len(each) for each in self._secrets if each in name]:
                folder = os.fsdecode(name[: max(ends)] + name[max(ends) :].partition(b"/")[0])
                asked = lines(f"{parent}:{folder}" for parent in parents)
                if "\n" in folder or "tree" not in (
                    await self._git.text("cat-file", "--batch-check=%(objecttype)", input=asked)
                ).split("\n"):
                    found.add(path)
        return found

    async def _phantoms(self, found: Mapping[str, Change]) -> dict[str, Entry]:
        """`git commit --all` takes in the setup's edits, and files that the attributes would convert."""
        converted = self._tree.layout.converts and not self._changed_rules
        paths = [path for path, each in found.items() if each.new.is_file and not each.is_addition]
        if not (paths := paths if converted else [*filter(self._tree.is_setups_edit, paths)]):
            return {}
        phantoms = await phantom_changes(self._tree, paths, converted=converted)
        return {
            path: each.old[0]
            for path, each in phantoms.items()
            if path in found and each.new == found[path].new
        }

    async def _unfiltered(
        self, git: Git, files: Mapping[str, Change], found: Mapping[str, Change]
    ) -> list[str]:
        """The files that the node's filters have yet to clean, for the task's git has none but LFS."""
        tree, names = self._tree, await filters_of(git, files, "--cached")
        async with contents(
            self._git, (files[path].new.sha for path in names if names[path] == "lfs")
        ) as content:
            pointers = {
                sha: match[1].decode()
                for sha, each in content.items()
                if (match := LFS_POINTER.fullmatch(each[:KIB]))
            }
        await self._task_git.take_lfs_content(pointers.values())
        raw, moved = [], {each.sha for change in found.values() for each in change.old}
        for path, name in names.items():
            blob, can_filter = files[path].new.sha, tree.enable_filter(name)
            if not (can_filter or is_required(name, tree.context)):
                continue
            if blob in moved or (name == "lfs" and blob in pointers) or await self._is_from_history(blob):
                continue
            if not can_filter:
                raise unfiltered([path], name, self._secrets)
            raw.append(path)
        return raw

    async def _is_from_history(self, blob: str) -> bool:
        """As after a rebase or a cherry-pick, when it has been filtered already."""
        if await self._tree.clone.has(blob):
            return True
        earlier = revisions([self._tree.base], self._tree.clone.refs.values())
        return bool(
            await self._git.run("log", "-1", "--format=%H", f"--find-object={blob}", "--stdin", input=earlier)
        )


def _occurrences(content: memoryview | mmap.mmap, secrets: Collection[bytes]) -> Counter[bytes]:
    return Counter({secret: sum(1 for _ in re.finditer(re.escape(secret), content)) for secret in secrets})


def submodule_edited(path: str, secrets: Sequence[bytes]) -> AttemptFailed:
    name = named([path], secrets)
    return AttemptFailed(
        FAILURE_CODE_INVALID_TASK,
        f"The task edited the submodule {name}, which a commit of this repository cannot hold: "
        "submit a task for the submodule's own repository",
    )


def submodule_extended(path: str, files: Sequence[str], secrets: Sequence[bytes]) -> AttemptFailed:
    what = f"{named(files, secrets)} to the submodule {named([path], secrets)}"
    return AttemptFailed(
        FAILURE_CODE_INVALID_TASK,
        f"The task added {what}, which a commit of this repository cannot hold: "
        "list them in .gitignore, or submit a task for the submodule's own repository",
        repair=f"You added {what}, where they cannot be kept. "
        "Delete them if a tool left them there, and otherwise move them out of the submodule.",
    )
