"""A checkout with two git folders: `.git` is the task's, and the node's own lies outside its reach.

Outside the sandbox git runs only with the node's folder.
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

from taskyard._git.bundles import copy_shallow_marks, lfs_path
from taskyard._git.command import Git, create_git_folder, nul_separated, write_ref
from taskyard.v1.git_pb2 import GitContext
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.storage.folders import in_thread
from taskyard_node.storage.paths import lineage
from taskyard_node.workdir.checkouts.filters import filter_settings
from taskyard_node.workdir.clones.clone import Clone, Layout
from taskyard_node.workdir.clones.refs import ORIGIN, OWN_BRANCH, Refs, packed
from taskyard_node.workdir.files import status_inside, unlink_inside
from taskyard_node.workdir.objects import GITLINK

_PLATFORM = "ignorecase = true\nprecomposeunicode = true\n" if sys.platform == "darwin" else ""
_LFS_FILTER = (("filter.lfs.process", "git-lfs filter-process"), ("filter.lfs.required", "true"))
# Git would wait for ever on a .gitignore that a task has made a named pipe.
_SCAN_SECONDS = 120
_MOST_PATHSPECS = 1000
_LAYOUTS_KEPT = 32
_ATTRIBUTES_ENTRY = re.compile(rb"100\d+ (\w+) 0\t(.*/|)\.gitattributes", re.DOTALL)


class WorkingTree:
    """`index` may describe files that an earlier use left in `path`. `context` has the author."""

    layout: Layout

    def __init__(
        self,
        path: Path,
        git_folder: Path,
        clone: Clone,
        config: RepositoryConfig,
        context: GitContext,
        index: Path | None = None,
        borrow: Path | None = None,
    ) -> None:
        self.path = path
        self.git_folder = git_folder
        self.clone = clone
        self.config = config
        self.context = context
        self.base = ""
        self.base_tree = ""
        self.gitlinks: dict[str, str] = {}
        self.attributes: frozenset[bytes] = frozenset()
        self.wants_lfs = False
        #: Identifies the index file that the task was given, if that is the base commit's.
        self.handed_index: tuple[int, ...] = ()
        #: Untracked paths that no commit may hold, whatever the task does to the ignore rules.
        self.withheld: set[str] = set()
        #: The ctimes of tracked files that the setup edited. Until one moves, that edit is not the task's.
        self.edited_by_setup: dict[str, int] = {}
        self._stores = [git_folder, *([borrow] if borrow else []), clone.path]
        self._lfs = False
        self._made_by_setup: dict[str, int] = {}
        self._restored: set[str] = set()
        self._forced: list[str] = []
        self._origin = git_folder / "origin"
        self._handed_over = False
        self.index = index or git_folder / "index-of-base"
        self._ignored = git_folder / "info/exclude"
        borrowed = [store / "objects" for store in self._stores[1:]]
        create_git_folder(git_folder, borrow=borrowed, config=f"bare = true\n{_PLATFORM}")
        self._ignored.parent.mkdir()
        self._ignored.touch()
        self.git = Git.isolated(git_folder).with_env(
            GIT_DIR=git_folder,
            GIT_AUTHOR_NAME=context.author.name,
            GIT_AUTHOR_EMAIL=context.author.email,
            GIT_COMMITTER_NAME=context.author.name,
            GIT_COMMITTER_EMAIL=context.author.email,
        )

    @property
    def readable(self) -> list[Path]:
        """What the task's own git reads from outside the workdir."""
        folders = [store / name for store in self._stores for name in ("objects", "lfs/objects")]
        return [*filter(Path.exists, folders), self._ignored.parent, self._origin]

    async def check_out(self, commit: str) -> None:
        self.base = commit
        self.path.mkdir(exist_ok=True)
        copy_shallow_marks(self.clone.path, self.git_folder)
        git = self.git_for(self.index, filters=True).with_config([("checkout.workers", "0")])
        await git.run("read-tree", "--reset", "-u", commit)
        layouts = self.clone.layouts
        known = layouts.pop(commit, None)
        layout = layouts[commit] = known or await self._read_layout(git, commit)
        if len(layouts) > _LAYOUTS_KEPT:
            del layouts[next(iter(layouts))]
        self.base_tree, self.gitlinks, self.wants_lfs = layout.tree, layout.gitlinks, layout.wants_lfs
        self.layout, self.attributes = layout, layout.attributes
        await _pass_over(git, self.gitlinks)

    async def drops_files(self, commit: str) -> bool:
        """Whether the index has files that the commit lacks."""
        options = ("--cached", "--name-only", "--diff-filter=A")
        return bool(await self.git_for(self.index).run("diff-index", *options, commit))

    async def move_index(self, index: Path, tree: str) -> set[str]:
        """Have a copy of the index describe another tree. Returns that tree's submodules."""
        git = self.git_for(index)
        await git.run("read-tree", "--reset", tree)
        gitlinks = _gitlinks(await git.run("ls-files", "--stage", "-z"))
        await _pass_over(git, gitlinks)
        return set(gitlinks)

    async def _read_layout(self, git: Git, commit: str) -> Layout:
        tree, listing = await asyncio.gather(
            self.git.text("rev-parse", f"{commit}^{{tree}}"), git.run("ls-files", "--stage", "-z")
        )
        entries = (each for each in listing.split(b"\0") if each.endswith(b".gitattributes"))
        files = [found.groups() for found in map(_ATTRIBUTES_ENTRY.fullmatch, entries) if found]
        rules = b"\n".join(
            (self.path / os.fsdecode(folder) / ".gitattributes").read_bytes() for _, folder in files
        )

        def sets(attribute: bytes) -> bool:
            return re.search(rb"^[^#\n].*[ \t](?:%s)" % attribute, rules, re.MULTILINE) is not None

        transforms = sets(rb"filter=|ident|working-tree-encoding=")
        attributes = frozenset(blob + folder for blob, folder in files)
        converts = transforms or sets(rb"text|eol=|crlf")
        return Layout(
            commit, tree, _gitlinks(listing), attributes, sets(rb"filter=lfs"), converts, transforms
        )

    def enable_filter(self, name: str) -> bool:
        """Whether the node has it. LFS may be new to the repository."""
        if name == "lfs" and not self._lfs:
            self._lfs = self.config.lfs and shutil.which("git-lfs") is not None
        return name in self.config.filters or (name == "lfs" and self._lfs)

    def lfs_file(self, oid: str) -> Path | None:
        return next(filter(Path.exists, (lfs_path(store, oid) for store in self._stores)), None)

    async def replace_lfs_pointers(self) -> None:
        """Swap in the content, which has been fetched or unpacked by now."""
        self._lfs = True
        paths = await self.git_for(self.index).fields("ls-files", "-z", ":(attr:filter=lfs)")
        await in_thread(unlink_inside, self.path, paths)
        await self._write(self.index, paths)

    async def apply(self, commit: str) -> None:
        """Bring back earlier work as uncommitted edits."""
        link_index(self.index, index := self.git_folder / "work-index")
        await self.git_for(index, filters=True).run("read-tree", "--reset", "-u", commit)
        self._restored = set(await self.differing(commit, "--diff-filter=A"))
        options = ("-z", "--stage", "--cached", "--ignored", "--exclude-standard")
        ignored = await self.git_for(index).fields("ls-files", *options) if self._restored else []
        self._forced = [entry for entry in ignored if entry.partition("\t")[2] in self._restored]

    def apply_ignore_rules(self) -> None:
        """Apply the ignore rules that came with the task's git context."""
        self._ignored.write_text(f"{self.context.ignore}\n", encoding="utf-8")

    async def hand_over(self, refs: Refs) -> None:
        """Give the task a git folder of its own, and an origin to fetch from."""
        self._handed_over = True
        folder, author = self.path / ".git", self.context.author
        config = (
            f"{_PLATFORM}excludesFile = {_value(self._ignored)}\n[gc]\nauto = 0\n"
            f"[user]\nname = {_value(author.name)}\nemail = {_value(author.email)}\n"
            f'[remote "origin"]\nurl = {_value(self._origin)}\nfetch = +refs/heads/*:{ORIGIN}*\n'
            "pushurl = /a-task-cannot-push\n"
            # In a container the node's folder is another user's.
            "uploadpack = git -c 'safe.directory=*' upload-pack\n"
        )
        for branch in (OWN_BRANCH, refs.base) if ORIGIN + refs.base in refs.shown else ():
            config += (
                f"[branch {_value(branch)}]\nremote = origin\nmerge = {_value(f'refs/heads/{refs.base}')}\n"
            )
        if self._lfs:
            config += '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n'
        stores = [store / "objects" for store in self._stores]
        copy_shallow_marks(self.clone.path, self.git_folder)
        for each, settings, listed in (
            (folder, config, refs.shown),
            (self._origin, "bare = true\n", refs.served()),
        ):
            create_git_folder(each, borrow=stores, config=settings)
            copy_shallow_marks(self.git_folder, each)
            (each / "packed-refs").write_bytes(packed(listed))
        write_ref(folder, f"refs/heads/{OWN_BRANCH}", self.base)
        write_ref(folder, "HEAD", f"ref: refs/heads/{OWN_BRANCH}")
        if ORIGIN + refs.default in refs.shown:
            write_ref(folder, f"{ORIGIN}HEAD", f"ref: {ORIGIN}{refs.default}")
            write_ref(self._origin, "HEAD", f"ref: refs/heads/{refs.default}")
        shutil.copy2(self.index, folder / "index")
        if self._forced:  # They would otherwise be ignored again.
            git = self.git_for(folder / "index")
            await git.run(
                "update-index", "--add", "--replace", "-z", "--index-info", input=nul_separated(self._forced)
            )
        else:
            self.handed_index = file_identity((folder / "index").stat())

    async def differing(self, tree: str, *options: str) -> list[str]:
        return await self.git.fields("diff-tree", "-r", "-z", "--name-only", *options, self.base_tree, tree)

    async def restore(self) -> None:
        """Undo edits to tracked files. No task process may be running."""
        if changed := [*filterfalse(self.is_setups_edit, await self.changed(self.index))]:
            await self._write(self.index, changed)

    async def touch(self, paths: Iterable[str], since: int) -> None:
        """Make files newer than a build that saw them otherwise, for make and Cargo go by the time."""
        files = [self.path / path for path in paths if path not in self.gitlinks]
        if old := [file for file in files if file.lstat().st_mtime_ns <= since]:
            for file in old:
                os.utime(file, follow_symlinks=False)
            await self.refresh()

    async def refresh(self) -> None:
        """Have the index take in new times and rights of files whose content is the same."""
        await self.git_for(self.index, filters=True).run("update-index", "-q", "--refresh", ok=(0, 1))

    async def converted(self, paths: Sequence[str]) -> list[str]:
        """Those of these files whose line endings git changes on the way into a commit."""
        options = ("ls-files", "-z", "--eol", "--cached", "--others", "--")
        git = self.git_for(self.index).with_env(GIT_LITERAL_PATHSPECS="1")
        rows = (row.partition("\t") for row in (await git.fields(*options, *paths) if paths else ()))
        converts = re.compile(r"w/(crlf|mixed) +attr/text(?!.*eol=crlf)")
        return [path for facts, _, path in rows if converts.search(facts)]

    async def is_edited(self) -> bool:
        return not all(map(self.is_setups_edit, await self.changed(self.index)))

    async def additions(self) -> tuple[list[str], list[str]]:
        """The topmost untracked paths, ignored ones too, and the tracked files that have been edited."""
        added = await self.git_for(self.index).fields("ls-files", "-z", "--others", "--directory")
        edited = await self.git_for(self.index, filters=True).fields("ls-files", "-z", "--modified")
        return [path.removesuffix("/") for path in added], [*filterfalse(self.gitlinks.get, edited)]

    def ignore(self, paths: Iterable[str]) -> None:
        """Make git ignore the paths that the setup created."""
        paths = list(paths)
        patterns = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") + "\n" for path in paths)
        with self._ignored.open("ab") as file:
            file.write(os.fsencode("".join(patterns)))
        self._made_by_setup |= dict.fromkeys(paths, self._ignored.stat().st_mtime_ns)

    async def written_among_setups(self) -> list[str]:
        """The task's files that are ignored only because the setup made them or their folder."""
        if not (made := [path for path in self._made_by_setup if path not in self.withheld]):
            return []
        git = self.git_for(self.index).with_env(GIT_LITERAL_PATHSPECS="1")
        options = ("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore", "--")
        paths = await git.fields(*options, *made[:_MOST_PATHSPECS])
        return await in_thread(list, filterfalse(self.is_withheld, paths))

    def is_withheld(self, path: str) -> bool:
        """Whether a new file came from `copy`, or from the setup and the task has not written it since."""
        if not self.withheld.isdisjoint(lineage(path)):
            return True
        made_at = max(self._made_by_setup.get(each, 0) for each in lineage(path))
        if not made_at or path in self._restored:
            return False
        status = status_inside(self.path, path)
        return not status or status.st_mtime_ns <= made_at

    def is_folder(self, path: str) -> bool:
        """Whether it is a folder that no link leads to."""
        return os.path.realpath(self.path / path) == str(self.path / path) and (self.path / path).is_dir()

    def is_setups_edit(self, path: str) -> bool:
        if path not in self.edited_by_setup or not os.path.lexists(self.path / path):
            return False
        return (self.path / path).lstat().st_ctime_ns == self.edited_by_setup[path]

    async def changed(self, index: Path) -> list[str]:
        fields = await self.git_for(index).fields("diff-files", "--raw", "-z", "--ignore-submodules=all")
        changes = zip(fields[::2], fields[1::2], strict=True)
        return [path for modes, path in changes if not modes.startswith(f":{GITLINK}")]

    async def _write(self, index: Path, paths: list[str]) -> None:
        git = self.git_for(index, filters=True)
        await git.run("checkout-index", "--force", "--index", "-z", "--stdin", input=nul_separated(paths))

    def git_for(self, index: Path, files: Path | None = None, *, filters: bool = False) -> Git:
        files = files or self.path
        git = Git(files, self.git.env).with_env(GIT_WORK_TREE=files, GIT_INDEX_FILE=index)
        if self._handed_over and files == self.path:
            git = replace(git, timeout=_SCAN_SECONDS)
        git = git.with_config(filter_settings(self.config)) if filters else git
        if not (filters and self._lfs):
            return git
        # A commit's .lfsconfig must not send the node to a server of its choosing.
        return git.with_config([*_LFS_FILTER, ("lfs.url", f"file://{os.devnull}")])


def is_attributes(path: str) -> bool:
    return path.rpartition("/")[2] == ".gitattributes"


def file_identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _gitlinks(listing: bytes) -> dict[str, str]:
    links = re.findall(rb"\x00160000 (\w+) 0\t([^\0]+)", b"\0" + listing)
    return {os.fsdecode(path): sha.decode() for sha, path in links}


async def _pass_over(git: Git, gitlinks: Iterable[str]) -> None:
    """Keep git from looking into the submodules' git folders."""
    if paths := nul_separated(gitlinks):
        await git.run("update-index", "--assume-unchanged", "-z", "--stdin", input=paths)


def _value(text: str | Path) -> str:
    """Quote a value for a git config file."""
    return '"' + re.sub(r'(["\\])', r"\\\1", str(text)) + '"'


def link_index(index: Path, other: Path) -> None:
    """A free copy, since git replaces an index whole. It keeps the timestamp that git compares files with."""
    other.unlink(missing_ok=True)
    other.hardlink_to(index)
