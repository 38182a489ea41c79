"""The node's side of the container test. It runs as its own user, and asserts as it goes."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from taskyard_node.sandbox import Isolation
from tests.node.sandbox.support import access_in, leave_children, run, sleepers, unique_seconds, write
from tests.support.waiting import eventually

CONNECT = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(1))"


async def main(volume):
    os.umask(0o077)
    socket, state = volume / "runner.sock", volume / "state"
    token = write(volume / "yard/secrets/token", mode=0o600)
    result = write(state / "results/one")
    for path in (result, result.parent, state):
        path.chmod(0o770)  # As Kubernetes leaves a volume that it has mounted.
    isolation = Isolation("container", state, hidden=[volume / "yard"], runner_socket=volume / "runner.sock")
    assert f"Tasks can write {state}," in await isolation.problem()
    await isolation.sweep()
    assert await isolation.problem() is None
    access = access_in(state / "attempts/one")
    write(access.cwd / "old", "node\n", 0o600)
    subprocess.run(["git", "init", "-q", access.cwd], check=True)

    ran = await run(isolation, access, f"id -u; env; cat {token} {result} /proc/{os.getpid()}/environ")
    assert ran.out.split()[0] != str(os.getuid())
    assert "canary" not in ran.out
    assert ran.err.count("Permission denied") == 3
    assert (await run(isolation, access, [sys.executable, "-c", CONNECT, socket])).out == "b'!'\n"

    work = """set -e; echo task >> old; git add old; git -c user.name=a -c user.email=a@b commit -qm one
    umask 077; mkdir -p private/deep; echo new > private/deep/file; chmod 0 private/deep/file private/deep
    echo done > /dev/stdout"""
    ran = await run(isolation, access, work)
    assert (ran.status, ran.out) == (0, "done\n"), ran
    subprocess.run(["git", "add", "--all"], cwd=access.cwd, check=True)
    assert (access.cwd / "old").read_text() + (
        access.cwd / "private/deep/file"
    ).read_text() == "node\ntask\nnew\n"

    await pass_files_in_a_checkout_that_was_shared_ahead(isolation, access_in(state / "attempts/two"))

    seconds = unique_seconds()
    for ending in ("wait", "read _; kill -KILL $PPID; wait", "read _; kill -STOP $PPID; wait"):
        async with (
            isolation.confine(access) as confinement,
            confinement.spawn(["sh", "-c", leave_children(seconds) + ending]) as process,
        ):
            await eventually(lambda: len(sleepers(seconds)) == 4)
            confinement.pause()
            await eventually(lambda: {each.status() for each in sleepers(seconds)} == {psutil.STATUS_STOPPED})
            confinement.resume()
            if ending != "wait":
                process.stdin.close()
                assert await process.wait() == -9
        await eventually(lambda: not sleepers(seconds))
    shutil.rmtree(state / "attempts/one")

    for path in (token, *token.parents[:2]):
        path.chmod(0o755)
    assert f"Tasks can read {token}: make it private" in await isolation.problem()


async def pass_files_in_a_checkout_that_was_shared_ahead(isolation, access):
    for name in ("a/b/c/old", "d/e/old"):
        write(access.cwd / name, "old\n", 0o600)
    for _ in range(2):  # The first time changes every folder.
        await asyncio.sleep(0.02)  # A tick of the file system's clock.
        isolation.share(access.cwd)
    write(access.cwd / "a/b/c/new", "node\n", 0o600)
    ran = await run(isolation, access, "umask 077; cat d/e/old a/b/c/new > d/e/new")
    assert ran.status == 0, ran
    assert (await run(isolation, access, "chmod 0 d/e/new")).status == 0
    assert (access.cwd / "d/e/new").read_text() == "old\nnode\n"


asyncio.run(main(Path(sys.argv[1])))
