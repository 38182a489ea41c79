"""A bug that one task sets off costs that task and a few reloads, through real processes."""

import sys

import pytest

from taskyard import TaskSpec
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, TASK_STATUS_PROCESSING
from tests.scheduler.failover.pair import NODE_CONFIG
from tests.scheduler.leader.bugs import POISON
from tests.support.calls import echo
from tests.support.waiting import eventually

RELOAD = '"event": "dropping memory to reload it from the store"'


def start_with(yard, bug):
    yard.scheduler = yard.start_scheduler(wait=False)
    yard.scheduler.kill()
    yard.scheduler.argv = [sys.executable, "-m", "tests.scheduler.leader.bugs", bug]
    yard.scheduler.start(wait=False)
    yard.start_gateway()
    return yard


async def check_only_the_poison_failed(yard, client, poison, others, reloads):
    failed = await client.wait(poison.id)
    assert failed.status == TASK_STATUS_FAILED and "The scheduler failed" in failed.failure.message
    async with yard.client(project="other") as other:
        for task in (*others, await other.submit(echo("later"))):
            assert (await other.wait(task.id)).status == TASK_STATUS_COMPLETED
    lines = yard.scheduler.output().splitlines()
    assert [RELOAD in line and "planted" in line for line in lines].count(True) == reloads
    assert sum(RELOAD in line for line in lines) == reloads
    assert sum('"quarantined"' in line and poison.id in line for line in lines) == 1


@pytest.mark.parametrize(("bug", "reloads"), [("report", 2), ("listener", 3), ("placement", 2)])
async def test_a_task_that_raises_fails_and_another_projects_tasks_complete(new_yard, bug, reloads):
    yard = start_with(new_yard(), bug)
    async with yard.client() as client, yard.client(project="other") as other:
        await client.call(CreateProjectRequest(name="other"))
        others = await other.submit_many([echo("x")] * 30)
        poison = await client.submit(echo("x", priority=POISON))
        yard.start_node(NODE_CONFIG, wait=False)
        await check_only_the_poison_failed(yard, client, poison, others, reloads)


async def test_an_expiry_that_raises_for_one_task_requeues_the_nodes_others(new_yard, tmp_path):
    yard, release = start_with(new_yard(lease_seconds=1), "deadline"), tmp_path / "release"
    node = yard.start_node(NODE_CONFIG)
    async with yard.client() as client, yard.client(project="other") as other:
        await client.call(CreateProjectRequest(name="other"))
        innocent = await other.submit(TaskSpec(executor="hold", prompt=str(release)))
        poison = await client.submit(TaskSpec(executor="hold", prompt=str(release), priority=POISON))

        async def running():
            return (await client.get(poison.id)).status == TASK_STATUS_PROCESSING

        await eventually(running)
        node.kill()
        await client.wait(poison.id)
        release.touch()
        yard.start_node(NODE_CONFIG)
        await check_only_the_poison_failed(yard, client, poison, [innocent], 2)
