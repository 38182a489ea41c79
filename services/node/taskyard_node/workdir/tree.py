"""A checkout with two git folders: `.git` is the task's, and the node's own lies outside its reach.

Outside the sandbox git runs only with the node's folder. It lists what changed; the files are then copied
out without following links, and recorded from the copy. `git add` would not do: it runs `git status`
inside nested repositories, and so obeys their config.
"""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from tempfile import mkdtemp

from taskyard.bundles import copy_shallow_marks
from taskyard.git import Git, create_git_folder, nul_separated, write_ref
from taskyard_node.folders import in_thread, remove_tree
from taskyard_node.sandbox.paths import lineage
from taskyard_node.workdir.clone import Clone, Layout
from taskyard_node.workdir.config import RepositoryConfig
from taskyard_node.workdir.files import copy_out, secret_found, unlink_inside

_PLATFORM = "ignorecase = true\nprecomposeunicode = true\n" if sys.platform == "darwin" else ""
_LFS_FILTER = (("filter.lfs.process", "git-lfs filter-process"), ("filter.lfs.required", "true"))
# Git would wait for ever on a .gitignore that a task has made a named pipe.
_SCAN_SECONDS = 120
_GITLINK = "160000"
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


class Tree:
    """`index` may describe files that an earlier use left in `path`."""

    def __init__(
        self,
        path: Path,
        git_folder: Path,
        clone: Clone,
        config: RepositoryConfig,
        index: Path | None = None,
        borrow: Path | None = None,
    ) -> None:
        self.path = path
        self.git_folder = git_folder
        self.clone = clone
        self.config = config
        self.base = ""
        self.base_tree = ""
        self.gitlinks: dict[str, str] = {}
        self.attributes: frozenset[bytes] = frozenset()
        self.wants_lfs = False
        #: Untracked paths that no commit may hold, whatever the task does to the ignore rules.
        self.withheld: set[str] = set()
        #: The ctimes of tracked files that the setup edited. Until one moves, that edit is not the task's.
        self.edited_by_setup: dict[str, int] = {}
        self._stores = [git_folder, *([borrow] if borrow else []), clone.path]
        self._lfs = False
        self._handed_over = False
        self._index = index or git_folder / "index-of-base"
        self._ignored = git_folder / "info/exclude"
        borrowed = [store / "objects" for store in self._stores[1:]]
        create_git_folder(git_folder, borrow=borrowed, config=f"bare = true\n{_PLATFORM}")
        self._ignored.parent.mkdir()
        self._ignored.touch()
        self.git = Git.isolated(git_folder).with_env(
            GIT_DIR=git_folder,
            GIT_AUTHOR_NAME=config.author_name,
            GIT_AUTHOR_EMAIL=config.author_email,
            GIT_COMMITTER_NAME=config.author_name,
            GIT_COMMITTER_EMAIL=config.author_email,
        )

    @property
    def readable(self) -> list[Path]:
        """What the task's own git reads from outside the workdir."""
        folders = [store / name for store in self._stores for name in ("objects", "lfs/objects")]
        return [*filter(Path.exists, folders), self._ignored.parent]

    async def check_out(self, commit: str) -> None:
        self.base = commit
        self.path.mkdir(exist_ok=True)
        copy_shallow_marks(self.clone.path, self.git_folder)
        git = self._git(self._index).with_config([("checkout.workers", "0")])
        await git.run("read-tree", "--reset", "-u", commit)
        if not (layout := self.clone.latest_layout) or layout.commit != commit:
            layout = self.clone.latest_layout = await self._read_layout(git, commit)
        self.base_tree, self.gitlinks, self.wants_lfs = layout.tree, layout.gitlinks, layout.wants_lfs
        self.attributes = layout.attributes
        if self.gitlinks:  # Keeps git from looking into their git folders.
            await git.run(
                "update-index", "--assume-unchanged", "-z", "--stdin", input=nul_separated(self.gitlinks)
            )

    async def _read_layout(self, git: Git, commit: str) -> Layout:
        tree, listing = await asyncio.gather(
            self.git.text("rev-parse", f"{commit}^{{tree}}"), git.run("ls-files", "--stage", "-z")
        )
        links = re.findall(rb"\x00160000 (\w+) 0\t([^\0]+)", b"\0" + listing)
        wants_lfs = False
        files = re.findall(rb"\x00100\d+ (\w+) 0\t([^\0]*/|)\.gitattributes(?=\0)", b"\0" + listing)
        for _, folder in files:
            rules = (self.path / os.fsdecode(folder) / ".gitattributes").read_bytes()
            wants_lfs |= re.search(rb"^[^#\n]*\sfilter=lfs", rules, re.MULTILINE) is not None
        gitlinks = {os.fsdecode(path): sha.decode() for sha, path in links}
        return Layout(commit, tree, gitlinks, frozenset(blob + folder for blob, folder in files), wants_lfs)

    async def replace_lfs_pointers(self) -> None:
        """Swap in the content, which has been fetched or unpacked by now."""
        self._lfs = True
        paths = await self._git(self._index).fields("ls-files", "-z", ":(attr:filter=lfs)")
        await in_thread(unlink_inside, self.path, paths)
        await self._write(self._index, paths)

    async def apply(self, commit: str) -> None:
        """Bring back earlier work as uncommitted edits."""
        _link(self._index, index := self.git_folder / "work-index")
        await self._git(index, filters=True).run("read-tree", "--reset", "-u", commit)

    def hand_over(self, branch: str) -> None:
        """Give the task a git folder of its own."""
        self._handed_over = True
        folder = self.path / ".git"
        ignored = re.sub(r'(["\\])', r"\\\1", str(self._ignored))
        config = (
            f'{_PLATFORM}excludesFile = "{ignored}"\n[gc]\nauto = 0\n'
            f'[user]\nname = "{self.config.author_name}"\nemail = "{self.config.author_email}"\n'
        )
        if self._lfs:
            config += '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n'
        stores = [store / "objects" for store in self._stores]
        create_git_folder(folder, borrow=stores, config=config)
        copy_shallow_marks(self.git_folder, folder)
        (folder / "packed-refs").write_bytes(self.clone.refs_for_tasks())
        write_ref(folder, f"refs/heads/{branch}", self.base)
        (folder / "HEAD").write_text(f"ref: refs/heads/{branch}\n")
        shutil.copy2(self._index, folder / "index")

    async def capture(self, secrets: Sequence[bytes]) -> str:
        """The id of a git tree with the files as they are."""
        scratch = Path(mkdtemp(dir=self.git_folder))
        try:
            index, copy = scratch / "index", scratch / "files"
            # Always from the base: a file that was seen earlier and is ignored by now must not stay in.
            _link(self._index, index)
            changed = [path for path in await self._changed(index) if not self._is_setups_edit(path)]
            untracked, placeholders = await self._untracked(index)
            untracked = [path for path in untracked if self.withheld.isdisjoint(lineage(path))]
            removed = [path for path in self.gitlinks if not self.is_folder(path)]
            tree = self.base_tree
            if paths := sorted({*changed, *untracked, *placeholders, *removed}):
                copy.mkdir()
                copied = await in_thread(copy_out, self.path, paths, copy, secrets)
                git = self._git(index, copy, filters=True)
                for how, which in (("--force-remove", copied.missing), ("--add", copied.paths)):
                    if which:
                        await git.run(
                            "update-index", how, "--replace", "-z", "--stdin", input=nul_separated(which)
                        )
                tree = await git.text("write-tree")
                if copied.with_secrets and (leaks := {*copied.with_secrets} & {*await self.differing(tree)}):
                    raise secret_found(sorted(leaks), secrets)
            return tree
        finally:
            await in_thread(remove_tree, scratch)

    async def differing(self, tree: str, *options: str) -> list[str]:
        return await self.git.fields("diff-tree", "-r", "-z", "--name-only", *options, self.base_tree, tree)

    async def restore(self) -> None:
        """Undo edits to tracked files. No task process may be running."""
        if changed := [*filterfalse(self._is_setups_edit, await self._changed(self._index))]:
            await self._write(self._index, changed)

    async def touch(self, paths: Iterable[str], since: int) -> None:
        """Make files newer than a build that saw them otherwise, for make and Cargo go by the time."""
        files = [self.path / path for path in paths if path not in self.gitlinks]
        if old := [file for file in files if file.lstat().st_mtime_ns <= since]:
            for file in old:
                os.utime(file, follow_symlinks=False)
            await self.refresh()

    async def refresh(self) -> None:
        """Have the index take in new times and rights of files whose content is the same."""
        await self._git(self._index, filters=True).run("update-index", "-q", "--refresh", ok=(0, 1))

    async def converted(self, paths: Sequence[str]) -> list[str]:
        """Those of these files whose line endings git changes on the way into a commit."""
        options = ("ls-files", "-z", "--eol", "--cached", "--others", "--")
        git = self._git(self._index).with_env(GIT_LITERAL_PATHSPECS="1")
        rows = (row.partition("\t") for row in (await git.fields(*options, *paths) if paths else ()))
        converts = re.compile(r"w/(crlf|mixed) +attr/text(?!.*eol=crlf)")
        return [path for facts, _, path in rows if converts.search(facts)]

    async def is_edited(self) -> bool:
        return not all(map(self._is_setups_edit, await self._changed(self._index)))

    async def additions(self) -> tuple[list[str], list[str]]:
        """The topmost untracked paths, ignored ones too, and the tracked files that have been edited."""
        added = await self._git(self._index).fields("ls-files", "-z", "--others", "--directory")
        edited = await self._git(self._index, filters=True).fields("ls-files", "-z", "--modified")
        return [path.removesuffix("/") for path in added], [*filterfalse(self.gitlinks.get, edited)]

    def ignore(self, paths: Iterable[str]) -> None:
        patterns = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") + "\n" for path in paths)
        with self._ignored.open("ab") as file:
            file.write(os.fsencode("".join(patterns)))

    def is_folder(self, path: str) -> bool:
        """Whether it is a folder that no link leads to."""
        return os.path.realpath(self.path / path) == str(self.path / path) and (self.path / path).is_dir()

    def _is_setups_edit(self, path: str) -> bool:
        if path not in self.edited_by_setup or not os.path.lexists(self.path / path):
            return False
        return (self.path / path).lstat().st_ctime_ns == self.edited_by_setup[path]

    async def _changed(self, index: Path) -> list[str]:
        fields = await self._git(index).fields("diff-files", "--raw", "-z", "--ignore-submodules=all")
        changes = zip(fields[::2], fields[1::2], strict=True)
        return [path for modes, path in changes if not modes.startswith(f":{_GITLINK}")]

    async def _untracked(self, index: Path) -> tuple[list[str], list[str]]:
        """New files, those of nested repositories included, and the placeholders put into the index."""
        git = self._git(index)
        placeholders: list[str] = []
        while True:
            paths = await git.fields("ls-files", "-z", "--others", "--exclude-standard")
            # Git stops at a nested repository unless the index already has a file in that folder.
            nested = {f"{path}.taskyard-placeholder" for path in paths if path.endswith("/")} - {
                *placeholders
            }
            if not nested:
                return [path for path in paths if not path.endswith("/")], placeholders
            entries = nul_separated(f"100644 {_EMPTY_BLOB}\t{path}" for path in nested)
            await git.run("update-index", "--add", "--replace", "-z", "--index-info", input=entries)
            placeholders += nested

    async def _write(self, index: Path, paths: list[str]) -> None:
        git = self._git(index, filters=True)
        await git.run("checkout-index", "--force", "--index", "-z", "--stdin", input=nul_separated(paths))

    def _git(self, index: Path, files: Path | None = None, *, filters: bool = False) -> Git:
        files = files or self.path
        git = Git(files, self.git.env).with_env(GIT_WORK_TREE=files, GIT_INDEX_FILE=index)
        if self._handed_over and files == self.path:
            git = replace(git, timeout=_SCAN_SECONDS)
        if not (filters and self._lfs):
            return git
        # A commit's .lfsconfig must not send the node to a server of its choosing.
        return git.with_config([*_LFS_FILTER, ("lfs.url", f"file://{os.devnull}")])


def _link(index: Path, other: Path) -> None:
    """A free copy, since git replaces an index whole. It keeps the timestamp that git compares files with."""
    other.unlink(missing_ok=True)
    other.hardlink_to(index)
