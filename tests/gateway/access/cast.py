"""A project with a token for every role, and a second tenant beside it."""

import secrets

from taskyard import TaskSpec
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1.participant_service_pb2 import CreateParticipantRequest
from taskyard.v1.project_service_pb2 import CreateProjectRequest


async def mint(client, *permissions, **fields):
    named = [f"PERMISSION_{each.upper()}" for each in permissions]
    return await client.call(access.CreateTokenRequest(permissions=named, **fields))


async def new_project(admin, workspace=None):
    name = f"p-{secrets.token_hex(4)}"
    request = CreateProjectRequest(name=name, workspace=workspace or f"w-{secrets.token_hex(4)}")
    return (await admin.call(request)).project


async def add_person(admin, project, name, role):
    """Their token has every permission, so only their role limits it."""
    await admin.call(access.SetMemberRequest(project=project.name, principal=name, role="ROLE_ADMIN"))
    made = await mint(admin, "admin", principal=name, workspace=project.workspace)
    await admin.call(
        access.SetMemberRequest(project=project.name, principal=name, role=f"ROLE_{role.upper()}")
    )
    return made


class Cast:
    """`secrets` has a token for each of table.ROLES. The pending task `task_id` is the participant's."""

    async def assemble(self, yard):
        async with yard.client() as admin:
            home = await new_project(admin)
            sibling, foreign = await new_project(admin, home.workspace), await new_project(admin)
            self.project, here = home.name, {"projects": [home.name]}
            for id in ("agent", "other-agent"):
                settings = {"executor": "nowhere"}
                await admin.call(CreateParticipantRequest(project=home.name, id=id, settings=settings))
            spec = TaskSpec(participant_id="agent", prompt="Wait")
            async with yard.client(project=home.name) as inside:
                self.task_id = (await inside.submit(spec)).id
            made = {
                **{
                    role: await add_person(admin, home, role, role)
                    for role in ("owner", "admin", "approver", "writer", "member")
                },
                **{
                    f"{may} token": await mint(admin, may, **here)
                    for may in ("read", "write", "approve", "admin")
                },
                "participant": await mint(admin, "report", principal="agent", **here),
                "other participant": await mint(admin, "report", principal="other-agent", **here),
                "node": await mint(admin, "node", **here),
                "sibling's owner": await add_person(admin, sibling, "neighbour", "owner"),
                "other tenant's admin": await mint(admin, "admin", workspace=foreign.workspace),
                "other tenant's node": await mint(admin, "node", workspace=foreign.workspace),
                "revoked": await mint(admin, "admin", **here),
            }
            await admin.call(access.RevokeTokenRequest(id=made["revoked"].token.id))
        self.secrets = {role: each.secret for role, each in made.items()}
        self.secrets |= {"system admin": yard.token, "no token": "", "wrong token": "opr_" + "0" * 64}
        return self
