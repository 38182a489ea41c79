"""The client against real services, when links break and processes die."""

import asyncio
import os
import sys

import pytest

from taskyard import Code, LogKind, TaskStatus, TaskyardError
from taskyard._support.limits import MIB
from tests.support.calls import echo, refusal
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.support.yard import free_address


@pytest.fixture
def proxy(tenant):
    with Proxy(tenant.yard.address) as proxy:
        yield proxy


@pytest.fixture
async def remote(tenant, proxy):
    """A client that has reached the gateway through the proxy."""
    async with tenant.client(address=proxy.address) as client:
        await client.status()
        yield client


def pending(client, count):
    async def reached():
        return (await client.status()).tasks.pending >= count

    return eventually(reached, f"{count} pending tasks")


async def test_a_gateway_that_was_never_there_is_not_waited_for(tenant):
    address = free_address()
    async with tenant.client(address=address, retry_for=3600) as client:
        for call in (client.status(), client.submit(echo())):
            error = await refusal(call)
            assert (error.code, error.reason) == (Code.UNAVAILABLE, "UNREACHABLE")
            assert address in error.message
            assert "taskyard up" in error.message
    with pytest.raises(TaskyardError, match="HOST:PORT"):
        tenant.client(address="localhost")


async def test_a_submission_whose_answer_is_lost_makes_one_task(client, remote, proxy):
    await remote.submit(echo())
    proxy.stall(up=False)
    singles = asyncio.gather(*(remote.submit(echo(idempotency_key=f"key-{n}")) for n in range(5)))
    batch = asyncio.create_task(remote.submit_many([echo()] * 5))
    await pending(client, 11)
    proxy.drop()
    proxy.heal()
    acknowledged = [task.id for task in (*await singles, *await batch)]
    stored = [task.id async for task in client.export()]
    assert sorted(stored[1:]) == sorted(acknowledged)


async def test_a_submission_that_never_arrived_goes_to_the_next_gateway(tenant, client, proxy):
    with Proxy(tenant.yard.address) as second:
        second.cut()
        async with tenant.client(address=f"{free_address()},{proxy.address}, {second.address}") as remote:
            await remote.submit(echo())
            second.heal()
            proxy.stall()
            submission = asyncio.create_task(remote.submit(echo("x" * 1000)))
            await eventually(lambda: proxy.held("up") > 1000)
            proxy.cut()
            assert (await client.get((await submission).id)).spec.prompt == "x" * 1000
    assert (await client.status()).tasks.pending == 2


async def test_patience_ends_and_the_doubt_is_stated(client, remote, proxy):
    await remote.submit(echo())
    remote.retry_for = 0
    proxy.stall(up=False)
    submission = asyncio.create_task(remote.submit(echo()))
    await pending(client, 2)
    proxy.cut()
    assert (await refusal(submission)).reason == "OUTCOME_UNKNOWN"
    assert (await refusal(remote.submit(echo()))).reason == "UNREACHABLE"
    remote.retry_for = 120
    proxy.heal()
    await remote.submit(echo())
    assert (await client.status()).tasks.pending == 3


async def test_a_call_that_is_not_idempotent_is_sent_once(client, remote, proxy):
    task = await client.submit(echo())

    async def amendments():
        return len((await client.get(task.id)).amendments)

    proxy.stall(up=False)
    amending = asyncio.create_task(remote.amend(task.id, "more"))
    await eventually(amendments)
    proxy.drop()
    proxy.heal()
    assert (await refusal(amending)).reason == "OUTCOME_UNKNOWN"
    assert await amendments() == 1


async def test_watches_and_waits_resume_with_no_gap_and_no_repeat(client, remote, proxy):
    task = await client.submit(echo())
    waiting = asyncio.create_task(remote.wait(task.id))
    of_task, of_project = remote.watch(task.id), remote.watch_events(0)
    seen = [(await anext(of_task), await anext(of_project))]
    for number in range(3):
        proxy.stall(up=False)
        await client.amend(task.id, f"amendment {number}")
        proxy.drop()
        proxy.heal()
        seen.append((await anext(of_task), await anext(of_project)))
    await client.cancel(task.id)
    seen += [(event, await anext(of_project)) async for event in of_task]
    await of_project.aclose()
    assert seen == [(event, event) async for event in client.events(task.id)]
    assert (await waiting).status == TaskStatus.TASK_STATUS_CANCELLED


async def test_exports_and_downloads_resume(client, remote, proxy, tmp_path):
    tasks = await client.submit_many([echo("x" * MIB)] * 12)
    exported = []
    async for task in remote.export():
        exported.append(task.id)
        proxy.drop()
    assert exported == [task.id for task in tasks]
    assert proxy.connections > 1

    content = os.urandom(24 * MIB)
    (tmp_path / "file").write_bytes(content)
    artifact = await client.upload(tmp_path / "file")
    proxy.delay = 0.1
    download = asyncio.create_task(remote.download(artifact.id, tmp_path / "copy"))
    await eventually(lambda: any(path.stat().st_size for path in tmp_path.glob(".*.partial")))
    connections, proxy.delay = proxy.connections, 0
    proxy.drop()
    await download
    assert proxy.connections > connections
    assert (tmp_path / "copy").read_bytes() == content


async def test_a_link_that_breaks_during_a_large_write_is_ridden_out(client, remote, proxy, tmp_path):
    (tmp_path / "file").write_bytes(bytes(20 * MIB))
    await remote.submit(echo())
    proxy.stall(down=False)
    calls = asyncio.gather(remote.submit_many([echo("x" * MIB)] * 20), remote.upload(tmp_path / "file"))
    await eventually(lambda: proxy.held("up") > 50_000)
    proxy.drop()
    proxy.heal()
    tasks, artifact = await calls
    assert (len(tasks), artifact.size) == (20, 20 * MIB)
    assert (await client.status()).tasks.pending == 21


COUNTER = """
import os, sys, time
folder = sys.stdin.read().strip()
for number in range(4):
    print(number, flush=True)
    while not os.path.exists(f"{folder}/{number}"):
        time.sleep(0.02)
"""


async def test_a_followed_log_and_submissions_outlive_the_gateway_and_the_scheduler(new_yard, tmp_path):
    yard = new_yard().start()
    (tmp_path / "counter.py").write_text(COUNTER)
    argv = [sys.executable, str(tmp_path / "counter.py")]
    yard.start_node(f'isolation = "host"\n[executors.count]\nkind = "cmd"\nargv = {argv}')
    async with yard.client() as client:
        spec = echo(str(tmp_path))
        spec.executor = "count"
        task = await client.submit(spec)
        assert task.project == "default"
        victims, output, submitted = {"1": yard.gateway, "2": yard.scheduler}, "", []
        async for entry in client.logs(task.id, follow=True):
            if entry.kind != LogKind.LOG_KIND_STDOUT:
                continue
            output += entry.text
            if victim := victims.pop(output.strip()[-1], None):
                submitted += [asyncio.create_task(client.submit(echo(approval=True))) for _ in range(20)]
                await asyncio.sleep(0.002)  # Some runs catch the request before its commit, and some after.
                victim.kill()
                victim.start(wait=False)
            (tmp_path / output.strip()[-1]).touch()
        assert output == "0\n1\n2\n3\n"
        assert len({task.id for task in await asyncio.gather(*submitted)}) == 40
        assert (await client.status()).tasks.pending == 40
