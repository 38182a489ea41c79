"""The verdict shows wherever a result does."""

import asyncio

import pytest

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.access_service_pb2 import PERMISSION_WRITE, CreateTokenRequest
from tests.support.played_node import played_node
from tests.support.results import checked


@pytest.mark.parametrize(
    ("verdict", "word"),
    [
        (tasks.CHECK_VERDICT_VERIFIED, "verified"),
        (tasks.CHECK_VERDICT_CHECKS_CHANGED, "checks_changed"),
        (tasks.CHECK_VERDICT_UNCHECKED, "unchecked"),
        (tasks.CHECK_VERDICT_UNSPECIFIED, "no_verdict"),
    ],
)
async def test_wait_get_list_and_export_give_it(tenant, client, verdict, word):
    id = (await client.submit(TaskSpec(executor="played", prompt="Fix the sum"))).id
    async with played_node(tenant) as node:
        await node.finish(await node.take(), result=checked(verdict, patch_artifact_id="p"))
    commands = [("wait", id), ("get", id), ("list",), ("export", "--format", "csv")]
    waited, got, listed, exported = await asyncio.gather(
        *(asyncio.to_thread(tenant.cli, *each) for each in commands)
    )
    assert waited.stderr.splitlines()[-1].startswith(f"Verdict: {word}.")
    assert f"  {word}. " in got.stdout and f"completed ({word})" in listed.stdout
    assert tasks.CheckVerdict.Name(verdict) in exported.stdout
    assert ("verified" in waited.stderr + got.stdout + listed.stdout) == (word == "verified")
    if word == "checks_changed":
        assert "test/sum.test.js" in waited.stderr
        assert all(each in got.stdout for each in ("test/sum.test.js", "expected 3, got 4", "flaky"))
    (brief,) = [task async for task in client.list_tasks()]
    assert brief.result.receipt == tasks.Receipt(verdict=verdict)


async def test_approve_says_what_changed_and_takes_the_version_that_get_shows(tenant, client):
    id = (await client.submit(TaskSpec(executor="nowhere", prompt="Tidy up", approval=True))).id
    async with tenant.client(token=await writer_token(tenant, client)) as writer:
        await writer.amend(id, "and drop the tables")
    refused = tenant.cli("approve", id, check=False)
    assert refused.returncode == 1 and "ci-bot added 'and drop the tables'" in refused.stderr
    assert ["Version", "2"] in map(str.split, tenant.cli("get", id).stdout.splitlines())
    tenant.cli("approve", id, "--version", "2")
    assert (await client.get(id)).decision.approved


async def writer_token(tenant, client):
    wanted = CreateTokenRequest(name="ci-bot", permissions=[PERMISSION_WRITE], projects=[tenant.project])
    return (await client.call(wanted)).secret
