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
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from taskyard.bundles import copy_shallow_marks
from taskyard.git import Git, create_git_folder, nul_separated, write_ref
from taskyard_node.workdir.clone import Clone, Layout
from taskyard_node.workdir.config import RepositoryConfig
from taskyard_node.workdir.files import copy_out, in_thread, remove_tree, secret_found, unlink_inside

_PLATFORM = "ignorecase = true\nprecomposeunicode = true\n" if sys.platform == "darwin" else ""
_LFS_FILTER = (("filter.lfs.process", "git-lfs filter-process"), ("filter.lfs.required", "true"))
# Git would wait for ever on a .gitignore that a task has made a named pipe.
_SCAN_SECONDS = 120
_GITLINK = "160000"
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


class Tree:
    def __init__(self, path: Path, git_folder: Path, clone: Clone, config: RepositoryConfig) -> None:
        self.path = path
        self.git_folder = git_folder
        self.clone = clone
        self.config = config
        self.base = ""
        self.base_tree = ""
        self.gitlinks: dict[str, str] = {}
        self.wants_lfs = False
        self._lfs = False
        self._handed_over = False
        self._base_index = git_folder / "base-index"
        self._recorded_index = git_folder / "recorded-index"
        self._ignored = git_folder / "info/exclude"
        create_git_folder(git_folder, borrow=[clone.path / "objects"], config=f"bare = true\n{_PLATFORM}")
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
        stores = [self.git_folder, self.clone.path]
        folders = [store / name for store in stores for name in ("objects", "lfs/objects")]
        return [*filter(Path.exists, folders), self._ignored.parent]

    async def check_out(self, commit: str) -> None:
        self.base = commit
        self.path.mkdir(exist_ok=True)
        copy_shallow_marks(self.clone.path, self.git_folder)
        git = self._git(self._base_index).with_config([("checkout.workers", "0")])
        await git.run("read-tree", "--reset", "-u", commit)
        if not (layout := self.clone.latest_layout) or layout.commit != commit:
            layout = self.clone.latest_layout = await self._read_layout(git, commit)
        self.base_tree, self.gitlinks, self.wants_lfs = layout.tree, layout.gitlinks, layout.wants_lfs
        if self.gitlinks:  # Keeps git from looking into their git folders.
            await git.run(
                "update-index", "--assume-unchanged", "-z", "--stdin", input=nul_separated(self.gitlinks)
            )
        _link(self._base_index, self._recorded_index)

    async def _read_layout(self, git: Git, commit: str) -> Layout:
        tree, listing = await asyncio.gather(
            self.git.text("rev-parse", f"{commit}^{{tree}}"), git.run("ls-files", "--stage", "-z")
        )
        links = re.findall(rb"\x00160000 (\w+) 0\t([^\0]+)", b"\0" + listing)
        wants_lfs = False
        for folder in re.findall(rb"\x00100\d+ \w+ 0\t([^\0]*/|)\.gitattributes(?=\0)", b"\0" + listing):
            rules = (self.path / os.fsdecode(folder) / ".gitattributes").read_bytes()
            wants_lfs |= re.search(rb"^[^#\n]*\sfilter=lfs", rules, re.MULTILINE) is not None
        return Layout(commit, tree, {os.fsdecode(path): sha.decode() for sha, path in links}, wants_lfs)

    async def replace_lfs_pointers(self) -> None:
        """Swap in the content, which has been fetched or unpacked by now."""
        self._lfs = True
        paths = await self._git(self._base_index).fields("ls-files", "-z", ":(attr:filter=lfs)")
        await in_thread(unlink_inside, self.path, paths)
        await self._write(self._base_index, paths)
        _link(self._base_index, self._recorded_index)

    async def apply(self, commit: str) -> None:
        """Bring back earlier work as uncommitted edits."""
        await self._git(self._recorded_index, filters=True).run("read-tree", "--reset", "-u", commit)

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
        stores = [self.git_folder / "objects", self.clone.path / "objects"]
        create_git_folder(folder, borrow=stores, config=config)
        copy_shallow_marks(self.git_folder, folder)
        (folder / "packed-refs").write_bytes(self.clone.refs_for_tasks())
        write_ref(folder, f"refs/heads/{branch}", self.base)
        (folder / "HEAD").write_text(f"ref: refs/heads/{branch}\n")
        shutil.copy2(self._base_index, folder / "index")

    async def capture(self, secrets: Sequence[bytes], *, record: bool = False) -> str:
        """The id of a git tree with the files as they are. `record` makes it what `restore` returns to."""
        scratch = Path(mkdtemp(dir=self.git_folder))
        try:
            index, copy = scratch / "index", scratch / "files"
            # Always from the base: a file that was seen earlier and is ignored by now must not stay in.
            _link(self._base_index, index)
            changed = await self._changed(index)
            untracked, placeholders = await self._untracked(index)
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
            if record:
                _link(index, self._recorded_index)
            return tree
        finally:
            await in_thread(remove_tree, scratch)

    async def differing(self, tree: str, *options: str) -> list[str]:
        return await self.git.fields("diff-tree", "-r", "-z", "--name-only", *options, self.base_tree, tree)

    async def restore(self, *, keep_new: bool = False) -> None:
        """Undo what happened since the recorded state. Ignored files stay. No task process may be running."""
        if changed := await self._changed(self._recorded_index):
            await self._write(self._recorded_index, changed)
        if keep_new:
            return
        index = self.git_folder / "scratch-index"
        _link(self._recorded_index, index)
        untracked, _ = await self._untracked(index)
        await in_thread(unlink_inside, self.path, untracked)

    async def ignore_untracked(self) -> None:
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory")
        paths = await self._git(self._recorded_index).fields(*listing)
        patterns = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") + "\n" for path in paths)
        self._ignored.write_bytes(os.fsencode("".join(patterns)))

    def is_folder(self, path: str) -> bool:
        """Whether it is a folder that no link leads to."""
        return os.path.realpath(self.path / path) == str(self.path / path) and (self.path / path).is_dir()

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
