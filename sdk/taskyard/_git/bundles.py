"""Git bundles, the form in which work travels between submitters and nodes.

A bundle has no place for Git LFS content, so that rides along as a tree of blobs under a ref of its own.
"""

import asyncio
import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.command import Git, GitError, create_git_folder, revisions, write_ref

WORK_REF = "refs/taskyard/work"
_LFS_REF = "refs/taskyard/lfs"


@dataclass(frozen=True)
class Header:
    prerequisites: list[str]
    refs: dict[str, str]


def read_header(bundle: Path) -> Header:
    header = Header([], {})
    with bundle.open("rb") as file:
        if file.readline(64) != b"# v2 git bundle\n":
            raise GitError("bundle", "the artifact is not a git bundle")
        while entry := re.match(rb"(-?)([0-9a-f]{40}) ?(.*)", file.readline(65536)):
            if entry[1]:
                header.prerequisites.append(entry[2].decode())
            else:
                header.refs[entry[3].decode(errors="replace")] = entry[2].decode()
    return header


async def write_bundle(
    bundle: Path, git_folder: Path, refs: Mapping[str, str], known: Iterable[str], lfs: Collection[str] = ()
) -> bool:
    """Pack what `refs` have and the `known` commits lack, if there is any. The repository is only read."""
    with TemporaryDirectory(dir=bundle.parent) as scratch:
        folder = Path(scratch)
        create_git_folder(folder, borrow=[git_folder / "objects"])
        copy_shallow_marks(git_folder, folder)
        git = Git.isolated(folder).with_env(GIT_DIR=folder)
        if lfs:
            refs = {**refs, _LFS_REF: await _lfs_tree(git, git_folder, lfs)}
        for name, sha in refs.items():
            write_ref(folder, name, sha)
        try:
            await git.run("bundle", "create", "--quiet", bundle, "--stdin", input=revisions(refs, known))
        except GitError as error:
            if "empty bundle" in error.stderr:
                return False
            raise
        return True


def add_prerequisite(bundle: Path, commit: str) -> None:
    """For a small bundle whose reader also needs a commit that none of its refs lead to."""
    signature, _, rest = bundle.read_bytes().partition(b"\n")
    bundle.write_bytes(b"%s\n-%s\n%s" % (signature, commit.encode(), rest))


async def unpack_bundle(git: Git, git_folder: Path, bundle: Path) -> list[str]:
    """Add its objects to a repository that has its prerequisites. Returns the ids of its LFS objects."""
    await git.run("bundle", "unbundle", bundle)
    if not (tree := read_header(bundle).refs.get(_LFS_REF)):
        return []
    oids = re.findall(r"^100644 blob \w+\t([0-9a-f]{64})$", await git.text("ls-tree", tree), re.MULTILINE)
    with TemporaryDirectory(dir=git_folder) as scratch:
        extract = Git.isolated(Path(scratch)).with_env(
            GIT_DIR=git_folder, GIT_WORK_TREE=scratch, GIT_INDEX_FILE=Path(scratch, "index")
        )
        await extract.run("read-tree", tree)
        await extract.run("checkout-index", "--stdin", input="\n".join(oids).encode())
        for oid in oids:
            await asyncio.to_thread(store_lfs_object, Path(scratch, oid), lfs_path(git_folder, oid))
    return oids


def copy_shallow_marks(source: Path, target: Path) -> None:
    """A git folder that borrows a shallow clone's objects must know where its history stops."""
    if (source / "shallow").exists():
        (target / "shallow").write_bytes((source / "shallow").read_bytes())


def lfs_path(git_folder: Path, oid: str) -> Path:
    return git_folder / "lfs/objects" / oid[:2] / oid[2:4] / oid


async def new_lfs_objects(git: Git, git_folder: Path, commit: str, known: Iterable[str]) -> set[str]:
    """The stored LFS objects that the commits after `known` bring in."""
    if not (git_folder / "lfs/objects").is_dir():
        return set()
    # A pointer file is about 130 bytes long.
    small = ("--filter=object:type=blob", "--filter=blob:limit=200", "--filter-provided-objects")
    blobs = await git.run(
        "rev-list", "--objects", "--no-object-names", *small, "--stdin", input=revisions([commit], known)
    )
    pointers = await git.text("cat-file", "--batch", input=blobs)
    oids = re.findall(r"^oid sha256:([0-9a-f]{64})$", pointers, re.MULTILINE)
    return {oid for oid in oids if lfs_path(git_folder, oid).exists()}


async def _lfs_tree(git: Git, git_folder: Path, lfs: Collection[str]) -> str:
    paths = b"\n".join(bytes(lfs_path(git_folder, oid)) for oid in lfs)
    blobs = await git.text("hash-object", "-w", "--no-filters", "--stdin-paths", input=paths)
    entries = (f"100644 blob {blob}\t{oid}\n" for blob, oid in zip(blobs.split(), lfs, strict=True))
    return await git.text("mktree", input="".join(entries).encode())


def store_lfs_object(file: Path, target: Path) -> None:
    with file.open("rb") as content:
        if hashlib.file_digest(content, "sha256").hexdigest() != target.name:
            raise GitError("bundle", "it holds a damaged LFS object")
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)
