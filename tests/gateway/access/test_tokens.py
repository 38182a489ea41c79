"""What ends or limits a token, and how it is kept."""

import asyncio
import hashlib
import time

from taskyard import TaskSpec
from taskyard._support.times import timestamp
from taskyard._transport.channels import bearer, open_channel
from taskyard.errors import Code
from taskyard.home import Home
from taskyard.v1 import access_service_pb2 as api
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub
from tests.gateway.access.cast import add_person, mint, new_project
from tests.support.calls import refusal, succeeds
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import free_address

NEVER_RUNS = TaskSpec(executor="absent", prompt="Wait")


async def test_losing_access_ends_open_calls_on_another_gateway(new_yard):
    yard, second = new_yard().start(), free_address()
    yard.start_gateway(gateway_listen=second, http_listen=free_address(), metrics_listen=free_address())
    async with yard.client() as admin, open_channel(second, Home(yard.home)) as channel:
        stub, home = TaskServiceStub(channel), await new_project(admin)
        await add_person(admin, await new_project(admin, home.workspace), "mia", "member")
        task = (await admin.call(tasks.SubmitTaskRequest(project=home.name, spec=NEVER_RUNS))).task
        mia = await add_person(admin, home, "mia", "member")
        bot = await mint(admin, "read", projects=[home.name])

        async def ended(made, ending):
            async with yard.client(address=second, token=made.secret) as client:
                await eventually(lambda: succeeds(client.status()))
            metadata = bearer(made.secret)
            wait = stub.WaitTask(tasks.WaitTaskRequest(project=home.name, id=task.id), metadata=metadata)
            watch = stub.WatchEvents(tasks.WatchEventsRequest(project=home.name), metadata=metadata)
            await watch.read()
            await admin.call(ending)
            async with asyncio.timeout(PATIENCE):
                return {(await call.code()).name for call in (wait, watch)}

        leaving = api.RemoveMemberRequest(project=home.name, principal="mia")
        assert await ended(mia, leaving) == {"PERMISSION_DENIED"}
        assert await ended(bot, api.RevokeTokenRequest(id=bot.token.id)) == {"UNAUTHENTICATED"}


async def test_expiry_ends_an_open_call(shared_yard):
    async with shared_yard.client() as admin:
        home = await new_project(admin)
        task = (await admin.call(tasks.SubmitTaskRequest(project=home.name, spec=NEVER_RUNS))).task
        brief = await mint(admin, "read", projects=[home.name], expires_at=timestamp(time.time() + 3))
    async with shared_yard.client(token=brief.secret) as client:
        assert "expired" in (await refusal(client.wait(task.id))).message


async def test_a_flood_is_refused_with_a_hint_and_costs_other_tokens_nothing(new_yard):
    yard = new_yard(rate_limit=20).start()
    async with yard.client() as admin:
        flood = await mint(admin, "read")
    async with yard.client(token=flood.secret, retry_for=0) as client:

        async def limited():
            calls = [client.call(api.GetIdentityRequest()) for _ in range(50)]
            answers = await asyncio.gather(*calls, return_exceptions=True)
            return [each for each in answers if getattr(each, "code", None) is Code.RESOURCE_EXHAUSTED]

        error = (await eventually(limited))[0]
    assert error.retry_after and "20 calls a second" in error.message
    async with yard.client(retry_for=0) as other:
        assert await succeeds(other.status())


async def test_only_hashes_are_kept_and_roles_and_revocations_survive_a_crash(new_yard, tmp_path):
    yard = new_yard(database=f"sqlite:///{tmp_path}/taskyard.db").start()
    async with yard.client() as admin:
        home, used, revoked = await new_project(admin), await mint(admin, "read"), await mint(admin, "read")
        async with yard.client(token=used.secret) as client:
            await client.status()
        await add_person(admin, home, "mia", "member")
        await admin.call(api.RevokeTokenRequest(id=revoked.token.id))

        yard.scheduler.kill()
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("taskyard.db*"))
        for secret in (used.secret.encode(), yard.token.encode()):
            assert secret not in stored and hashlib.sha256(secret).digest() in stored
        yard.scheduler.start()
        listed = {each.id: each for each in (await admin.call(api.ListTokensRequest())).tokens}
        assert listed[used.token.id].HasField("last_used_at") and not listed["node"].HasField("last_used_at")
        assert not listed[revoked.token.id].is_active
        members = (await admin.call(api.ListMembersRequest(project=home.name))).members
        assert [each.principal for each in members] == ["mia"]


def test_a_node_returns_at_once_with_a_narrower_token(new_yard):
    yard = new_yard(lease_seconds=3).start()
    yard.cli("project", "create", "other")
    state = yard.folder / "state"
    first = yard.start_node(node_state_dir=state)
    narrow = yard.cli("token", "create", "--permission", "node", "--project", "default").stdout.strip()
    yard.cli("token", "revoke", "node")
    assert first.process.wait() == 78
    yard.start_node(node_state_dir=state, node_token=narrow)
    assert yard.cli("run", "--executor", "echo", "Back").stdout == "Back\n"
    assert "a node's token" in yard.cli("whoami", env={"TASKYARD_TOKEN": narrow}, check=False).stderr


def test_a_scheduler_does_not_take_a_clients_token_for_the_admins(new_yard):
    yard = new_yard().start()
    reader = yard.cli("token", "create", "--permission", "read").stdout.strip()
    yard.scheduler.stop()
    yard.start_scheduler(token=reader).wait_for("setting ignored")
    assert "system admin" in yard.cli("whoami").stdout
    assert yard.cli("project", "create", "mine", env={"TASKYARD_TOKEN": reader}, check=False).returncode == 1
