import asyncio
from signal import SIGCONT, SIGSTOP, SIGTERM

import psutil
import pytest

from taskyard import TaskSpec
from taskyard._transport.channels import bearer, open_channel
from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsRequest, LogChunk
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TASK_STATUS_PROCESSING
from taskyard_common.internal.v1.link_pb2 import Call, QueryRequest
from taskyard_common.internal.v1.link_pb2_grpc import SchedulerServiceStub
from tests.scheduler.failover.pair import Pair
from tests.support.calls import echo, until_running
from tests.support.played_node import PlayedNode
from tests.support.postgres import Postgres
from tests.support.programs import missing, need
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually
from tests.support.yard import free_port


async def running(client, release):
    task = await client.submit(TaskSpec(executor="hold", prompt=str(release)))
    await until_running(client, task.id)
    return task


async def test_running_work_outlives_each_way_of_losing_the_leader(new_yard, postgres, tmp_path):
    database = postgres.new_database()
    with Proxy(postgres.address) as proxy:
        proxied = database.replace(postgres.address, proxy.address).replace("postgres@", "postgres:hunter2@")
        pair = Pair(new_yard(database=database), databases=(proxied, None))
        (first, second), _ = pair.schedulers, pair.start_node()
        async with pair.client() as client:
            task = await running(client, tmp_path / "go")
            waiting = asyncio.create_task(client.wait(task.id))

            async def dispatches():
                assert (await client.wait((await client.submit(echo())).id)).result.output == "hello"

            await a_standby_serves_logs(pair.yard, second, postgres, database, task)
            proxy.stall()
            await dispatches()
            first.wait_for("not leading")
            proxy.heal()
            assert pair.leader_and_standby() == (second, first)

            second.signal(SIGSTOP)
            await dispatches()
            second.signal(SIGCONT)
            assert pair.leader_and_standby() == (first, second)

            first.kill()
            await dispatches()
            (tmp_path / "go").touch()
            done = await waiting
            assert (done.status, done.runs) == (TASK_STATUS_COMPLETED, 1)
    assert "hunter2" not in first.log.read_text()


async def a_standby_serves_logs(yard, standby, postgres, database, task):
    token = postgres.sql(f"SELECT token FROM tasks WHERE id = '{task.id}'", database)
    chunk = LogChunk(task_id=task.id, attempt_token=token, entries=[LogEntry(text="line")])
    async with open_channel(standby.env["TASKYARD_SCHEDULER_LISTEN"], Home(yard.home)) as channel:
        for request in (AppendLogsRequest(chunks=[chunk]), api.GetTaskRequest(project="default", id=task.id)):
            call = Call(type=request.DESCRIPTOR.full_name, request=request.SerializeToString())
            answer = await SchedulerServiceStub(channel).Query(
                QueryRequest(call=call), metadata=bearer(yard.link_token)
            )
    assert api.GetTaskResponse.FromString(answer.response).task.status == TASK_STATUS_PROCESSING
    assert postgres.sql("SELECT count(*) FROM log_chunks", database) == "1"


async def test_a_leader_hands_over_with_no_call_failed_or_doubled(new_yard, postgres):
    pair, acknowledged = Pair(new_yard(database=postgres.new_database())), []
    async with pair.client(retry_for=0) as client:

        async def submit():
            while '"leading"' not in pair.schedulers[1].output():
                acknowledged.append((await client.call(api.SubmitTaskRequest(spec=echo()))).task.id)

        lanes = asyncio.gather(*(submit() for _ in range(10)))
        await eventually(lambda: len(acknowledged) > 100)
        assert await asyncio.to_thread(pair.schedulers[0].stop) == 0
        await lanes
        assert sorted([task.id async for task in client.export()]) == sorted(acknowledged)


async def test_a_stopping_gateway_passes_on_an_assignment_that_is_on_its_way(new_yard):
    yard = new_yard()
    yard.start_scheduler()
    with Proxy(yard.scheduler_address) as proxy:
        gateway = yard.start_gateway(schedulers=proxy.address)
        async with (
            Tenant(yard) as tenant,
            tenant.client() as client,
            open_channel(yard.address, Home(yard.home)) as channel,
            PlayedNode(channel, tenant) as node,
        ):
            await node.read()
            proxy.stall(up=False)
            request = api.SubmitTaskRequest(spec=TaskSpec(executor="played", prompt="x" * 5000))
            submitting = asyncio.create_task(client.call(request))
            await eventually(lambda: proxy.held("down") > 5000, "the assignment")
            gateway.signal(SIGTERM)
            gateway.wait_for("stopping")
            proxy.heal()
            assert (await node.take()).task_id == (await submitting).task.id
            assert "shutting down" in await node.call.details()


async def test_one_name_may_stand_for_several_schedulers(new_yard, postgres, tmp_path):
    yard, port = new_yard(database=postgres.new_database()), free_port()
    (hosts := tmp_path / "hosts").write_text("127.0.0.2 schedulers.test\n127.0.0.3 schedulers.test\n")
    (tmp_path / "host.conf").write_text("multi on\n")
    leader = yard.start_scheduler(scheduler_listen=f"127.0.0.3:{port}")
    leader.wait_for("leading")
    yard.start_scheduler(False, scheduler_listen=f"127.0.0.2:{port}")
    gateway = yard.start_gateway(False, schedulers=f"schedulers.test:{port},127.0.0.3:{port}")
    gateway.kill()
    gateway.env["RESOLV_HOST_CONF"] = str(tmp_path / "host.conf")
    gateway.argv[:0] = [
        need("bwrap"),
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--bind",
        hosts,
        "/etc/hosts",
    ]
    gateway.start()
    async with yard.client() as client:
        task = await client.submit(echo())
        for _ in range(2):
            # Only the leader can say what a task waits for.
            for _ in range(4):
                assert (await client.get(task.id)).HasField("blocker")
            if leader.process.poll() is None:
                assert gateway.output().count('"linked"') == 1
                leader.kill()
                await client.status()
    assert f"127.0.0.2:{port}" in gateway.output()


async def test_nothing_is_acknowledged_while_the_database_is_down(new_yard):
    with Postgres() as server:
        yard = new_yard(database=server.url())
        server.stop()
        scheduler, gateway = yard.start_scheduler(False), yard.start_gateway(False)
        scheduler.wait_for("not leading")
        server.start()
        gateway.wait_ready()
        await rides_out(yard, lambda: server.stop(crash=True), server.start)


async def test_nothing_is_acknowledged_while_the_disk_is_full(new_yard, tmp_path):
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        missing("limiting another process's files needs Linux")
    yard = new_yard(database=str(tmp_path / "full.db")).start()
    process = psutil.Process(yard.scheduler.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)

    def fill():
        process.rlimit(psutil.RLIMIT_FSIZE, ((tmp_path / "full.db-wal").stat().st_size, limits[1]))

    await rides_out(yard, fill, lambda: process.rlimit(psutil.RLIMIT_FSIZE, limits))


async def rides_out(yard, fail, repair):
    async with yard.client() as client, yard.client(retry_for=0) as impatient:
        before = await client.submit(echo())
        fail()
        with pytest.raises(TaskyardError, match=r"database"):
            await impatient.submit(echo())
        during = asyncio.create_task(client.submit(echo()))
        await asyncio.to_thread(repair)
        expected = {before.id, (await during).id}
        assert {task.id async for task in client.export()} == expected
