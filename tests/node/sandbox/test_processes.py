"""What holds in every mode: streams, exit statuses, and the end of the whole tree."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from taskyard_node.contract import AttemptFailed
from taskyard_node.sandbox.process import local_supervisor
from tests.node.sandbox.support import isolation_in, leave_children, run, sleepers, unique_seconds
from tests.support.programs import ROOT
from tests.support.waiting import eventually, until

NODE = """
import asyncio, pathlib, sys
from tests.node.sandbox.support import access_in, isolation_in, run
folder = pathlib.Path(sys.argv[1])
asyncio.run(run(isolation_in(folder, sys.argv[2]), access_in(folder), sys.argv[3]))
"""


async def test_streams_and_exit_status(isolation, access):
    ran = await run(isolation, access, "cat; pwd; echo oops > /dev/stderr; exit 7", stdin="é\n".encode())
    assert (ran.status, ran.out, ran.err) == (7, f"é\n{access.cwd}\n", "oops\n")
    assert (await run(isolation, access, "kill -TERM $$")).status == -15
    assert (await run(isolation, access, "yes | head -1")).err == ""
    assert (await run(isolation, access, ["true"], stdin=bytes(2**20))).status == 0
    assert (await run(isolation, access, ["ls", "/proc/self/fd"])).out.split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize("mode", ["sandbox", "host"])
async def test_the_environment_is_minimal_and_stays_out_of_arguments(mode, tmp_path, access, monkeypatch):
    monkeypatch.setenv("TASKYARD_TOKEN", "canary")
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    secret = unique_seconds()
    async with (
        isolation_in(tmp_path, mode).confine(access) as confinement,
        confinement.spawn(["sh", "-c", "env; echo end; cat"], env={"KEY": secret}) as process,
    ):
        printed = (await process.stdout.readuntil(b"\nend\n")).decode()
        assert not [each for each in psutil.Process().children(True) if secret in " ".join(each.cmdline())]
    env = dict(line.partition("=")[::2] for line in printed.splitlines())
    assert (env["KEY"], env["HOME"], env["TMPDIR"]) == (secret, str(access.home), str(access.tmp))
    assert "canary" not in printed
    assert "." not in env["PATH"].split(":")


async def test_what_cannot_start_fails_with_one_line(isolation, access):
    with pytest.raises(AttemptFailed, match=r"^Cannot run 'no-such-program': No such file .* PATH$"):
        await run(isolation, access, ["no-such-program"])
    with pytest.raises(AttemptFailed, match="NUL"):
        await run(isolation, access, ["echo", "a\0b"])


async def test_unread_output_blocks_the_writer(isolation, access):
    async with isolation.confine(access) as confinement, confinement.spawn(["cat", "/dev/zero"]) as process:
        await eventually(lambda: process.stdout._paused)
    assert len(await process.stdout.read()) < 2**21


@pytest.mark.parametrize("ending", ["exit", "cancel", "timeout"])
async def test_no_process_survives(isolation, access, ending):
    seconds = unique_seconds()
    limit = asyncio.timeout(None)

    async def work():
        async with (
            limit,
            isolation.confine(access) as confinement,
            confinement.spawn(["sh", "-c", leave_children(seconds) + "read _; echo bye"]) as process,
        ):
            await eventually(lambda: len(sleepers(seconds)) == 4)
            if ending == "exit":
                process.stdin.close()
            elif ending == "cancel":
                task.cancel()
            else:
                limit.reschedule(0)
            return await process.stdout.read()

    task = asyncio.create_task(work())
    (outcome,) = await asyncio.gather(task, return_exceptions=True)
    expected = {"exit": bytes, "cancel": asyncio.CancelledError, "timeout": TimeoutError}
    assert isinstance(outcome, expected[ending])
    assert not sleepers(seconds)


async def test_cancelling_at_any_step_of_the_start_leaves_nothing(isolation, access):
    await run(isolation, access, ["true"])
    me, seconds = psutil.Process(), unique_seconds()
    children, descriptors = set(me.children()), me.num_fds()
    for delay in (0, 0.001, 0.003, 0.008, 0.015, 0.025, 0.05):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run(isolation, access, ["sleep", seconds]), delay)
    await eventually(lambda: set(me.children()) <= children and me.num_fds() <= descriptors)
    await eventually(lambda: not sleepers(seconds))


async def test_cancelling_while_a_supervisor_is_forked_ends_its_children_too():
    """Bubblewrap's child waits for ever if only its parent is killed."""
    me, seconds = psutil.Process(), unique_seconds()

    async def start():
        async with local_supervisor(["sh", "-c", f"sleep {seconds} & wait"], {"PATH": "/usr/bin:/bin"}):
            await asyncio.Future()

    before, starting = set(me.children()), asyncio.create_task(start())
    while set(me.children()) <= before:
        await asyncio.sleep(0)
    until(lambda: sleepers(seconds), "the child")  # Blocks the loop, so the start cannot finish.
    starting.cancel()
    await asyncio.wait([starting])
    await eventually(lambda: not sleepers(seconds))


async def test_pause_stops_the_tree_and_holds_new_processes(isolation, access):
    seconds = unique_seconds()

    def states():
        return [each.status() for each in sleepers(seconds)]

    async def touch():
        async with confinement.spawn(["touch", "late"]) as process:
            return await process.wait()

    async with (
        isolation.confine(access) as confinement,
        confinement.spawn(["sh", "-c", leave_children(seconds) + "wait"]),
    ):
        await eventually(lambda: len(sleepers(seconds)) == 4)
        confinement.pause()
        late = asyncio.create_task(touch())
        await eventually(lambda: states() == [psutil.STATUS_STOPPED] * 4)
        for _ in range(3):  # Time enough for the held process, measured in processes that are not held.
            await run(isolation, access, ["true"])
        assert not (access.cwd / "late").exists()
        confinement.resume()
        assert await late == 0
        await eventually(lambda: states() == [psutil.STATUS_SLEEPING] * 4)
        confinement.pause()
    assert not sleepers(seconds)


@pytest.mark.parametrize("mode", ["sandbox", "host"])
async def test_a_killed_node_takes_its_processes_along(mode, tmp_path):
    seconds = unique_seconds()
    argv = [sys.executable, "-c", NODE, tmp_path, mode, leave_children(seconds) + "wait"]
    with subprocess.Popen(argv, cwd=ROOT) as node:
        try:
            await eventually(lambda: len(sleepers(seconds)) == 4)
        finally:
            node.kill()
    await eventually(lambda: not sleepers(seconds))


async def test_sweep_ends_what_outlived_both_node_and_supervisor_and_nothing_else(tmp_path):
    seconds = unique_seconds()
    argv = [sys.executable, "-c", NODE, tmp_path, "host", leave_children(seconds) + "wait"]
    with subprocess.Popen(argv, cwd=ROOT) as node:
        try:
            await eventually(lambda: len(sleepers(seconds)) == 4)
            await isolation_in(tmp_path, "host").sweep()
            node.send_signal(signal.SIGSTOP)
            psutil.Process(node.pid).children()[0].kill()
        finally:
            node.kill()
    await isolation_in(tmp_path / "another", "host").sweep()
    assert len(sleepers(seconds)) == 4
    await isolation_in(tmp_path, "host").sweep()
    await eventually(lambda: not sleepers(seconds))


async def test_a_host_task_whose_supervisor_is_killed_still_ends(tmp_path, access):
    seconds = unique_seconds()
    async with (
        isolation_in(tmp_path, "host").confine(access) as confinement,
        confinement.spawn(["sh", "-c", f"setsid sleep {seconds} & read _; kill -9 $PPID; wait"]) as process,
    ):
        await eventually(lambda: sleepers(seconds))
        process.stdin.close()
        assert await process.wait() == -9
    await eventually(lambda: not sleepers(seconds))
