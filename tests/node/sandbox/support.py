import asyncio
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from taskyard_node.contract import Access
from taskyard_node.sandbox import Isolation
from tests.support.programs import ROOT, need


@dataclass
class Ran:
    status: int
    out: str
    err: str


def access_in(folder, **more):
    for name in ("work", "home", "tmp"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return Access(folder / "work", folder / "home", folder / "tmp", **more)


def isolation_in(folder, mode="sandbox", **options):
    if mode == "sandbox":
        need("bwrap")
    return Isolation(mode, folder / "state", **options)


async def run(isolation, access, command, stdin=b"", **options):
    """Run a shell script, or a list of arguments, to its end."""
    argv = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
    async with isolation.confine(access) as confinement, confinement.spawn(argv, **options) as process:
        process.stdin.write(stdin)
        process.stdin.close()
        out, err = await asyncio.gather(process.stdout.read(), process.stderr.read())
        return Ran(await process.wait(), out.decode(), err.decode())


def write(path, text="canary", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def script(path, body):
    return write(path, f"#!/bin/sh\n{body}\n", 0o755)


def leave_children(seconds):
    """A script whose four sleeping children each leave the parent in another way."""
    sleep = f"sleep {seconds}"
    return f"{sleep} & setsid {sleep} & (setsid {sleep} &) ; (trap '' TERM HUP; exec env -i {sleep}) & "


def unique_seconds():
    return f"900.{int.from_bytes(os.urandom(6))}"


def sleepers(seconds):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


def as_user(uid, gid, *argv):
    """For root: a command that runs as another user, who can reach this Python wherever it is."""
    needed = sorted({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), ROOT})
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    mounts = [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    for path in needed:
        mounts += [word for parent in path.parents[::-1][1:] for word in ("--dir", parent)]
        mounts += ["--bind", path, path]
    switch = [need("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--inh-caps=-all"]
    return [*map(str, [need("bwrap"), "--dev-bind", "/", "/", *mounts, "--cap-add", "ALL", *switch, *argv])]
