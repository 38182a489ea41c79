"""What a submitter's git knows that no commit carries: who they are, their refs, and what they ignore."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

from taskyard._git.command import Git, GitError, is_ref_name
from taskyard._support.limits import KIB, MAX_NAME_LENGTH
from taskyard.v1.git_pb2 import GitContext, Ref

MAX_REFS = 500
MAX_IGNORE_BYTES = 64 * KIB
MAX_FILTERS = 64


async def read_settings(git: Git, git_folder: Path | None = None) -> GitContext:
    """The ignore rules and the filters, of the user and of the repository in `git_folder`."""
    listing = await git.fields(
        "config", "-z", "--get-regexp", r"^(core\.excludesfile|filter\..*)$", ok=(0, 1)
    )
    settings = {
        key: value if has_value else "true"
        for key, has_value, value in (each.partition("\n") for each in listing)
    }
    context = GitContext()
    for key in settings:
        name = key.removeprefix("filter.").rpartition(".")[0]
        if (
            key.startswith("filter.")
            and name.strip()
            and name.isprintable()
            and len(context.filters) < MAX_FILTERS
        ):
            required = settings.get(f"filter.{name}.required", "").lower()
            context.filters[name[:MAX_NAME_LENGTH]] = required not in ("", "false", "no", "off", "0")
    usual = f"{git.env.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    files = [git.cwd / os.path.expanduser(settings.get("core.excludesfile", usual))]  # noqa: PTH111
    files += [git_folder / "info/exclude"] if git_folder else []
    rules = b"".join(rule + b"\n" for file in files for rule in _rules(file))
    context.ignore = rules[: rules.rfind(b"\n", 0, MAX_IGNORE_BYTES) + 1].decode(errors="ignore")
    return context


def _rules(file: Path) -> list[bytes]:
    with suppress(OSError):
        if file.is_file():
            lines = file.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
            return [line for line in lines if line.strip() and not line.startswith(b"#")]
    return []


async def read_submitter(git: Git, git_folder: Path | None = None) -> GitContext:
    """The settings, and the author. It is empty on a machine without git."""
    try:
        # Git would otherwise make up an address from the host name.
        strict = git.with_config([("user.useConfigOnly", "true")])
        context, ident = await asyncio.gather(
            read_settings(git, git_folder), strict.run("var", "GIT_AUTHOR_IDENT", ok=(0, 128))
        )
    except GitError:
        return GitContext()
    if found := re.match(r"([^<>]{1,255}) <([^<>]{1,255})>", ident.decode(errors="replace")):
        context.author.name, context.author.email = found.groups()
    return context


async def read_refs(git: Git, ref: str, remote: str, most: int) -> GitContext:
    """The branch that `ref` stands for, and of the clone's refs the `most` that matter most."""
    rows = "--format=%(refname) %(objectname) %(*objectname) %(*objecttype) %(symref)"
    listing, name = await asyncio.gather(
        git.run("for-each-ref", "--sort=-creatordate", rows, "refs/heads", "refs/tags", "refs/remotes"),
        git.run("rev-parse", "--symbolic-full-name", ref or "HEAD", "--", ok=(0, 128)),
    )
    context, refs, tracking = GitContext(from_clone=True), [], f"refs/remotes/{remote}/"
    full_name = name.decode(errors="replace").partition("\n")[0]
    if full_name.startswith(("refs/heads/", tracking)) and is_ref_name(full_name):
        context.branch = full_name.removeprefix("refs/heads/").removeprefix(tracking)
    for row in listing.decode(errors="replace").split("\n")[:-1]:
        ref_name, sha, tagged, kind, target = row.split(" ")
        if ref_name == f"{tracking}HEAD" and is_ref_name(target):
            context.default_branch = target.removeprefix(tracking)
        elif not target and is_ref_name(ref_name) and not ref_name.startswith("refs/heads/taskyard/"):
            refs.append(Ref(name=ref_name, sha=sha, commit_sha=tagged if kind == "commit" else ""))
    branches = (context.branch, context.default_branch or "main", context.default_branch or "master")
    first = {f"{space}{branch}" for space in ("refs/heads/", tracking) for branch in branches}
    refs.sort(key=lambda each: (each.name not in first, not each.name.startswith("refs/tags/")))
    context.refs.extend(refs[:most])
    context.has_more_refs = len(refs) > most
    return context
