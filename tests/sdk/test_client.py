"""The client against a real gateway and scheduler, over a healthy link."""

import asyncio
import gc
import os
import subprocess
import sys
import textwrap
from contextlib import suppress

import psutil
import pytest
from opentelemetry.sdk.trace import TracerProvider

from taskyard import (
    AsyncClient,
    Client,
    Code,
    EventType,
    Schedule,
    TaskFilter,
    TaskPhase,
    TaskSpec,
    TaskStatus,
    TaskyardError,
)
from taskyard._support.limits import MAX_BATCH_TASKS, MAX_SPEC_BYTES, MIB
from taskyard.v1.access_service_pb2 import PERMISSION_READ, CreateTokenRequest
from taskyard.v1.project_service_pb2 import ListProjectsRequest
from taskyard.v1.task_service_pb2 import GetTaskRequest, WatchTaskRequest
from tests.support.calls import echo, refusal
from tests.support.waiting import PATIENCE, eventually


def nested(depth):
    spec = echo()
    level = spec.payload
    for _ in range(depth):
        level = level.fields["a"].struct_value
    level["end"] = True
    return spec


async def test_submitted_tasks_are_as_the_gateway_has_them(client):
    spec = echo("first")
    first = await client.submit(spec)
    spec.prompt = "changed afterwards"
    rest = await client.submit_many(echo(str(number)) for number in range(5))
    assert [task.spec.prompt for task in (first, *rest)] == ["first", *"01234"]
    for task in (first, *rest):
        stored = await client.get(task.id)
        assert (task.project, task.status, task.created_at) == (
            client.project,
            stored.status,
            stored.created_at,
        )
        assert stored.spec.prompt == task.spec.prompt
    assert [task.id async for task in client.list_tasks(page_size=2)] == [t.id for t in (first, *rest)][::-1]
    assert [task.id async for task in client.export()] == [task.id for task in (first, *rest)]
    assert await client.submit_many([]) == []


async def test_a_bad_spec_harms_no_other_caller(client):
    keyed = await client.submit(echo(idempotency_key="once"))
    bad = [TaskSpec(), echo("x" * MAX_SPEC_BYTES), nested(25), nested(60), echo(idempotency_key="once")]
    specs = [echo("before"), *bad, *(echo("y" * MIB) for _ in range(10)), echo("after")]
    outcomes = await asyncio.gather(*map(client.submit, specs), return_exceptions=True)
    assert [error.code for error in outcomes[1:6]] == [Code.INVALID_ARGUMENT] * 4 + [Code.ALREADY_EXISTS]
    assert outcomes[5].metadata["task_id"] == keyed.id
    assert (await client.get(outcomes[-1].id)).spec.prompt == "after"
    assert (await client.status()).tasks.pending == 13


async def test_a_batch_is_all_or_none(client):
    for bad in ([TaskSpec()], [nested(60)], [echo()] * MAX_BATCH_TASKS, [echo("x" * MIB)] * 33):
        assert (await refusal(client.submit_many([echo(), *bad]))).code is Code.INVALID_ARGUMENT
    assert (await client.status()).tasks.pending == 0


async def test_a_cancelled_caller_harms_no_other(client):
    calls = [asyncio.create_task(client.submit(echo(str(number)))) for number in range(3)]
    await asyncio.sleep(0)
    calls[1].cancel()
    assert [(await calls[number]).spec.prompt for number in (0, 2)] == ["0", "2"]


async def test_acting_on_tasks(client):
    held, other = await client.submit_many([echo(approval=True), echo(approval=True)])
    assert "approv" in (await client.explain(held.id)).blockers[0].message.lower()
    assert (await client.approve(held.id, "fine")).decision.reason == "fine"
    assert (await client.reject(other.id)).status == TaskStatus.TASK_STATUS_CANCELLED
    assert (await client.amend(held.id, "and this")).task.amendments[0].text == "and this"
    assert (await refusal(client.wait(held.id, timeout=0.05))).code is Code.DEADLINE_EXCEEDED
    await client.cancel(held.id)
    assert (await client.wait(held.id, timeout=PATIENCE)).status == TaskStatus.TASK_STATUS_CANCELLED
    watched = [event async for event in client.watch(held.id)]
    assert watched == [event async for event in client.events(held.id)]
    assert watched[-1].type == EventType.EVENT_TYPE_CANCELLED
    assert (await client.retry(held.id)).task_ids == [held.id]
    pending = TaskFilter(statuses=[TaskStatus.TASK_STATUS_PENDING])
    assert [task.id async for task in client.list_tasks(pending)] == [held.id]


async def test_schedules_and_accounts(client):
    await client.create_schedule(Schedule(name="yearly", cron="0 0 29 2 *", spec=echo()))
    assert (await client.pause_schedule("yearly")).paused
    assert [schedule.name async for schedule in client.schedules()] == ["yearly"]
    await client.delete_schedule("yearly")
    assert [schedule async for schedule in client.schedules()] == []
    assert (await client.update_account(client.project, max_running=2)).max_running == 2


async def test_any_request_finds_its_rpc(client):
    names = [project.name async for project in client.pages(ListProjectsRequest(page_size=1), "projects")]
    assert {"default", client.project} <= set(names)
    request = GetTaskRequest(id=(await client.submit(echo())).id)
    assert (await client.call(request)).task.project == client.project
    assert not request.project
    assert "stream()" in (await refusal(client.call(WatchTaskRequest()))).message
    assert (await refusal(client.call(echo()))).code is Code.INVALID_ARGUMENT


@pytest.mark.parametrize("token", ["", "opr_wrong"])
async def test_a_bad_token_is_named_whatever_the_size_of_the_request(tenant, tmp_path, token):
    (tmp_path / "large").write_bytes(bytes(20 * MIB))
    async with tenant.client(token=token) as client:
        for call in (client.status(), client.submit(echo("x" * MIB)), client.upload(tmp_path / "large")):
            assert (await refusal(call)).code is Code.UNAUTHENTICATED


async def test_a_token_that_may_only_read_is_told_so(tenant, client, tmp_path):
    (tmp_path / "large").write_bytes(bytes(20 * MIB))
    token = await client.call(CreateTokenRequest(name="reader", permissions=[PERMISSION_READ]))
    async with tenant.client(token=token.secret) as reader:
        for call in (reader.submit_many([echo("x" * MIB)] * 20), reader.upload(tmp_path / "large")):
            assert (await refusal(call)).code is Code.PERMISSION_DENIED


@pytest.mark.parametrize("size", [0, 2 * MIB + 1])
async def test_files_go_up_and_come_back(client, tmp_path, size):
    content = os.urandom(size)
    (tmp_path / "work.bundle").write_bytes(content)
    artifact = await client.upload(tmp_path / "work.bundle")
    assert (artifact.name, artifact.size) == ("work.bundle", size)
    assert (await client.download(artifact.id, tmp_path / "copy")).sha256 == artifact.sha256
    assert (await refusal(client.download("unknown", tmp_path / "copy"))).code is Code.NOT_FOUND
    assert (tmp_path / "copy").read_bytes() == content
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "work.bundle"]
    assert "Cannot read" in (await refusal(client.upload(tmp_path / "missing"))).message
    assert "Cannot write" in (await refusal(client.download(artifact.id, tmp_path / "no/folder"))).message


async def test_the_current_span_becomes_the_trace_parent(client):
    spec = echo()
    with TracerProvider().get_tracer("test").start_as_current_span("work") as span:
        tasks = [await client.submit(spec), *await client.submit_many([spec])]
    context = span.get_span_context()
    for task in tasks:
        assert task.spec.trace_parent.startswith(f"00-{context.trace_id:032x}-{context.span_id:016x}-")
        assert f"{context.trace_id:032x}" in (await client.get(task.id)).spec.trace_parent
    assert not spec.trace_parent
    assert not (await client.submit(spec)).spec.trace_parent


async def test_a_closed_client_says_so(tenant):
    async with tenant.client() as client:
        await client.submit(echo())
    for call in (client.status(), client.submit(echo())):
        assert "closed" in (await refusal(call)).message


def test_the_blocking_client_has_every_method():
    def methods(cls):
        return {name for name in dir(cls) if not name.startswith("_") and callable(getattr(cls, name))}

    assert methods(Client) == methods(AsyncClient)


async def test_threads_share_a_blocking_client_and_grpc_loads_only_when_needed(tenant):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from taskyard import TaskSpec, TaskyardError
        assert "grpc" not in sys.modules
        from taskyard import Client

        with Client() as client, ThreadPoolExecutor(8) as threads:
            tasks = list(threads.map(client.submit, [TaskSpec(executor="echo", prompt="hi")] * 100))
            assert {task.id for task in client.list_tasks()} == {task.id for task in tasks}
            assert next(client.watch(tasks[0].id)).task_id == tasks[0].id
            try:
                client.get("ffffffff-ffff")
            except TaskyardError as error:
                print(error.code.name, client.status().tasks.pending)
        Client().submit(tasks[0].spec)  # One that is never closed must not hold up the exit.
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    environment = tenant.yard.env | {"TASKYARD_PROJECT": tenant.project}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "NOT_FOUND 100\n", "")


async def test_closing_ends_the_connection_without_the_garbage_collector(tenant, request):
    def connections():
        return {each.laddr for each in psutil.Process().net_connections()}

    gc.disable()
    request.addfinalizer(gc.enable)
    before = connections()
    async with tenant.client() as client:
        task = await client.submit(TaskSpec(executor="absent", prompt="Hello"))
        await anext(client.watch(task.id))
        with suppress(TaskyardError):
            await client.get("0" * 8)
        with suppress(TaskyardError):
            await anext(client.watch("0" * 8))
        opened = connections() - before
    assert opened

    async def closed():
        return not opened & connections()

    await eventually(closed, "the connection to close")


async def test_a_submitted_task_has_its_phase(client):
    specs = [TaskSpec(executor="absent", prompt="x", approval=held) for held in (False, True)]
    phases = [TaskPhase.Name(task.phase) for task in await client.submit_many(specs)]
    assert phases == ["TASK_PHASE_QUEUED", "TASK_PHASE_AWAITING_APPROVAL"]
