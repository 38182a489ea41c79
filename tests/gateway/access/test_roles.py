import json
import re
import time

import pytest

from taskyard import TaskSpec
from taskyard._support.times import timestamp
from taskyard.errors import Code
from taskyard.v1 import access_service_pb2 as api
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.artifact_service_pb2 import DownloadArtifactRequest, ListArtifactsRequest
from taskyard.v1.fleet_service_pb2 import ListNodesRequest
from taskyard.v1.project_service_pb2 import ListProjectsRequest, ListWorkspacesRequest, UpdateProjectRequest
from tests.gateway.access.cast import add_person, mint, new_project
from tests.support.calls import echo, refusal
from tests.support.waiting import PATIENCE


@pytest.fixture
async def admin(shared_yard):
    async with shared_yard.client() as client:
        yield client


def idle(**fields):
    return TaskSpec(executor="nowhere", prompt="Wait", **fields)


def member(name, role, **fields):
    return api.SetMemberRequest(principal=name, role=f"ROLE_{role.upper()}", **fields)


async def test_nobody_mints_more_than_they_hold(shared_yard, admin):
    home = await new_project(admin)
    sibling = await new_project(admin, home.workspace)
    owner = await add_person(admin, home, "olga", "owner")
    await add_person(admin, home, "adam", "admin")
    await add_person(admin, home, "mia", "member")
    await add_person(admin, sibling, "mia", "owner")
    soon = timestamp(time.time() + 3600)
    adam = await mint(admin, "admin", principal="adam", workspace=home.workspace, expires_at=soon)

    async with shared_yard.client(token=adam.secret) as client:
        for beyond in (
            {"projects": [sibling.name]},
            {"projects": ["no-such-project"]},
            {"all_workspaces": True},
            {"workspace": "default"},
            {"principal": "olga"},
            {"expires_at": timestamp(time.time() + 7200)},
        ):
            assert (await refusal(mint(client, "admin", **beyond))).code is Code.PERMISSION_DENIED, beyond
        made = await mint(client, "read", principal="mia")
        assert (made.token.projects, made.token.expires_at) == ([home.name], soon)
        for request in (
            member("adam", "owner"),
            member("olga", "member"),
            api.RevokeTokenRequest(
                id=(await mint(admin, "read", principal="olga", projects=[home.name])).token.id
            ),
            UpdateProjectRequest(settings={"weight": 1000}),
            api.ListAuditEntriesRequest(everything=True),
        ):
            assert (await refusal(client.call(request))).code is Code.PERMISSION_DENIED, request

    async with shared_yard.client(token=owner.secret) as client:
        assert "last owner" in (await refusal(client.call(member("olga", "admin")))).message
        await client.call(member("mia", "owner"))
    # Adam made this token, so Mia's promotion does not make him an owner, and her other project stays closed.
    async with shared_yard.client(token=made.secret) as client:
        assert (await refusal(client.call(member("adam", "owner")))).code is Code.PERMISSION_DENIED
        assert [each.project for each in (await client.call(api.GetIdentityRequest())).projects] == [
            home.name
        ]


async def test_a_system_admin_is_a_standing_that_can_be_taken_back(shared_yard, admin):
    workspace = (await new_project(admin)).workspace
    sam = {"name": "sam", "workspace": workspace}
    assert (await refusal(admin.call(api.SetPrincipalRequest(**sam, is_active=False)))).code is Code.NOT_FOUND
    await admin.call(api.SetPrincipalRequest(**sam, system_admin=True))
    made = await mint(admin, "admin", principal="sam", workspace=workspace, all_workspaces=True)
    async with shared_yard.client(token=made.secret) as client:
        await new_project(client)
        await admin.call(api.SetPrincipalRequest(**sam, system_admin=False))
        assert (await refusal(client.call(ListProjectsRequest()))).code is Code.PERMISSION_DENIED
        await admin.call(api.SetPrincipalRequest(**sam, system_admin=True, is_active=False))
        assert "suspended" in (await refusal(client.status())).message


async def test_nothing_crosses_projects(shared_yard, admin, tenant, client, tmp_path):
    task = await client.submit(idle(idempotency_key="key", approval=True))
    (tmp_path / "bundle").write_text("private")
    artifact = await client.upload(tmp_path / "bundle")
    token = await mint(admin, "read", projects=[tenant.project])
    theirs = await new_project(admin)
    outsider = await mint(admin, "admin", workspace=theirs.workspace)

    async with shared_yard.client(token=outsider.secret) as other:
        for request in (
            *(
                kind(id=task.id)
                for kind in (tasks.GetTaskRequest, tasks.WaitTaskRequest, tasks.ExplainTaskRequest)
            ),
            *(kind(id=task.id) for kind in (tasks.CancelTaskRequest, tasks.ApproveTaskRequest)),
            tasks.ListEventsRequest(task_id=task.id),
            ListArtifactsRequest(task_id=task.id),
            api.RevokeTokenRequest(id=token.token.id),
            api.RevokeTokenRequest(id="admin"),
        ):
            assert (await refusal(other.call(request))).code is Code.NOT_FOUND, request
        for request in (
            tasks.ReadLogsRequest(id=task.id),
            tasks.WatchTaskRequest(id=task.id),
            DownloadArtifactRequest(id=artifact.id),
        ):
            assert (await refusal(anext(other.stream(request)))).code is Code.NOT_FOUND, request
        for link in ({"after": [task.id]}, {"follows": task.id}):
            assert "Unknown dependency" in (await refusal(other.submit(idle(**link)))).message
        own = await other.submit(idle(idempotency_key="key"))

        lists = (tasks.ListTasksRequest, tasks.ListEventsRequest, ListProjectsRequest, ListWorkspacesRequest)
        lists += (
            api.ListTokensRequest,
            api.ListMembersRequest,
            api.ListAuditEntriesRequest,
            ListNodesRequest,
        )
        shown = "".join([str(await other.call(kind())) for kind in lists])
        assert own.id in shown and outsider.token.id in shown
        assert not any(word in shown for word in (task.id, tenant.project, token.token.id, '"default"'))
        real, unreal = [
            (await refusal(other.call(tasks.ListTasksRequest(project=name)))).message.replace(name, "")
            for name in (tenant.project, "no-such-project")
        ]
        assert real == unreal


async def test_a_workspace_node_follows_its_projects_and_ends_when_revoked(shared_yard, admin):
    first = await new_project(admin)
    made = await mint(admin, "node", workspace=first.workspace)
    node = shared_yard.start_node('executors.echo.kind = "echo"', node_token=made.secret)
    later, foreign = await new_project(admin, first.workspace), await new_project(admin)
    async with shared_yard.client(project=later.name) as client:
        task = await client.submit(echo("Hello"))
        assert (await client.wait(task.id)).result.output == "Hello"
    assert not (await admin.call(ListNodesRequest(project=foreign.name))).nodes
    await admin.call(api.RevokeTokenRequest(id=made.token.id))
    assert node.process.wait(PATIENCE) == 78


async def test_a_team_is_managed_and_audited_from_the_command_line(tenant, client):
    name = f"{tenant.project}@Example.com"
    tenant.cli("member", "add", name, "--role", "admin")
    secret = tenant.cli("token", "create", "--as", name, "--permission", "admin").stdout.strip()
    hers = {"TASKYARD_TOKEN": secret}
    assert re.search(rf"{tenant.project} +admin +read, write", tenant.cli("whoami", env=hers).stdout)
    bot = tenant.cli("token", "create", "--permission", "write", "ci", env=hers).stdout.strip()
    async with tenant.client(token=bot) as writer:
        held = await writer.submit(idle(approval=True))
        assert (await refusal(writer.approve(held.id))).code is Code.PERMISSION_DENIED

    assert "made the token ci" in tenant.cli("member", "remove", name).stderr
    await client.call(member(name, "owner"))  # A newcomer of the same name inherits nothing.
    async with tenant.client(token=secret) as former:
        assert (await refusal(former.status())).code is Code.UNAUTHENTICATED

    printed = tenant.cli("audit", "--json").stdout
    acts = [(each["action"], each["actor"]) for each in reversed(json.loads(printed)["entries"])]
    assert acts[2:] == [
        ("member.set", "admin"),
        ("token.create", "admin"),
        ("token.create", name.lower()),
        ("member.remove", "admin"),
        ("member.set", "admin"),
    ]
    assert "opr_" not in printed
    paged = [each.number async for each in client.pages(api.ListAuditEntriesRequest(page_size=2), "entries")]
    assert paged == [7, 6, 5, 4, 3, 2, 1]
