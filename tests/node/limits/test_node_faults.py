"""A fault of the node costs no task an attempt, and the node returns by itself."""

import os
import subprocess

import pytest

from taskyard.v1.task_pb2 import (
    BLOCKER_KIND_NODE_FAULT,
    FAILURE_CODE_NODE_FAULT,
    FAILURE_CODE_SETUP_FAILED,
    Failure,
)
from taskyard_node.config.limits import LimitsConfig
from taskyard_node.limits.gauge import local_gauge
from taskyard_node.limits.health import Health
from taskyard_node.limits.watchdog import Watchdog
from taskyard_node.storage.disk import Disk
from tests.node.helpers import completed, failed, script, shell_config, wait_for_file
from tests.support.exhaustible import fill, small_disk
from tests.support.repos import make_repo
from tests.support.waiting import eventually


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "40m") as folder:
        yield folder


async def fault_of(client):
    return "".join([node.fault async for node in client.nodes()])


async def test_a_node_with_a_full_disk_frees_what_it_can_says_why_and_returns(tenant, client, tmp_path, disk):
    repo = make_repo(tmp_path / "repo", {"a": "1"})
    node = tenant.start_node(shell_config(tmp_path, "drain_seconds = 0"), node_state_dir=disk / "state")
    await completed(client, script("true", repo=str(repo)))
    go = tmp_path / "go"
    running = await client.submit(script(f"touch {tmp_path}/up; {wait_for_file(go)}; echo kept > file"))
    await eventually((tmp_path / "up").exists)

    filler = fill(disk)
    assert "short of disk space" in await eventually(lambda: fault_of(client))
    await eventually(lambda: not list(disk.glob("state/workdirs/clones/*")), "the clone to be evicted")
    fill(disk)
    await eventually(lambda: fault_of(client))
    waiting = [await client.submit(script("true", repo=str(repo))) for _ in range(4)]
    blocker = (await client.get(waiting[0].id)).blocker
    assert blocker.kind == BLOCKER_KIND_NODE_FAULT and "disk space" in blocker.message
    assert "short of disk space" in tenant.cli("nodes").stdout

    node.stop()
    fill(disk)
    node.start()
    assert "disk space" in await eventually(lambda: fault_of(client))
    go.touch()
    filler.unlink()
    assert [(await completed(client, task)).attempts for task in (running, *waiting)] == [1] * 5
    assert not await fault_of(client)


async def test_a_fetch_that_does_not_fit_leaves_nothing_and_spends_no_attempt(tenant, client, tmp_path, disk):
    repo = make_repo(tmp_path / "repo", {"big": os.urandom(6 * 10**6).hex()})
    tenant.start_node(shell_config(tmp_path), node_state_dir=disk / "state")
    filler = fill(disk, leaving=6_000_000)
    task = await client.submit(script("true", repo=str(repo)))

    async def failure():
        return (await client.get(task.id)).failure.code

    assert await eventually(failure) == FAILURE_CODE_NODE_FAULT
    assert not list(disk.glob("state/**/tmp_*"))
    assert await fault_of(client)
    filler.unlink()
    task = await completed(client, task)
    assert (task.attempts, task.runs) == (1, 2)


async def test_a_repository_that_overflows_an_empty_disk_fails_its_task(tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo", {"big": os.urandom(18 * 10**6)})
    with small_disk(tmp_path / "disk", "16m") as disk:
        tenant.start_node(shell_config(tmp_path), node_state_dir=disk / "state")
        task = await failed(client, script("true", repo=str(repo)), "LIMIT_EXCEEDED")
    assert task.runs == 1 and "check the address" not in task.failure.message


async def test_a_small_task_is_not_blamed_for_a_disk_that_was_full_for_a_moment(disk):
    async def no_problem():
        return None

    health = Health(disk, no_problem, announce=lambda fault: None)
    watchdog = Watchdog(LimitsConfig(), disk, Disk(disk), local_gauge(sandboxed=False), health)
    with watchdog.metering("task", stop=pytest.fail) as meter:
        filler = fill(disk)
        await watchdog.check_disk()
        with pytest.raises(OSError) as caught:
            (disk / "small").write_text("x")
        meter.saw(caught.value)
        filler.unlink()
        verdict = await watchdog.judge(meter, Failure(code=FAILURE_CODE_SETUP_FAILED))
    assert verdict.code == FAILURE_CODE_NODE_FAULT and not health.fault


async def test_a_disk_that_turns_read_only_is_the_nodes_fault(tenant, client, tmp_path, disk):
    (attempts := disk / "state/attempts").mkdir(parents=True)
    with small_disk(attempts, "1m"):
        tenant.start_node(shell_config(tmp_path), node_state_dir=disk / "state")
        subprocess.run(["mount", "-o", "remount,ro", attempts], check=True)
        task = await client.submit(script("true"))
        assert "Read-only" in await eventually(lambda: fault_of(client))
        subprocess.run(["mount", "-o", "remount,rw", attempts], check=True)
        assert (await completed(client, task)).attempts == 1


async def test_a_task_cannot_blame_its_node_by_what_it_prints(tenant, client, tmp_path):
    rules = 'setup = "echo No space left on device; false"'
    repo = make_repo(tmp_path / "repo", {"taskyard.toml": rules})
    tenant.start_node(shell_config(tmp_path))
    assert (await failed(client, script("true", repo=str(repo)), "SETUP_FAILED")).runs == 1
    assert not await fault_of(client)
