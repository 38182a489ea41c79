"""ProjectService and AccessService."""

from taskyard.errors import invalid
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1 import project_service_pb2 as projects
from taskyard_gateway import fields
from taskyard_gateway.access import ADMIN, NODE, READ
from taskyard_gateway.rule import Admission, Via, rule


def _settings(request: projects.CreateProjectRequest | projects.UpdateProjectRequest, _: Admission) -> None:
    if request.settings.HasField("weight"):
        fields.between("weight", request.settings.weight, 0.001, 1000)
    fields.budget("daily_budget", request.settings.daily_budget)


def _new_project(request: projects.CreateProjectRequest, admission: Admission) -> None:
    fields.slug("The project's name", request.name)
    fields.slug("The workspace's name", request.workspace or "default")
    _settings(request, admission)


def _new_token(request: access.CreateTokenRequest, admission: Admission) -> None:
    fields.line("The token's name", request.name)
    fields.moment("expires_at", request.expires_at)
    permissions = set(request.permissions)
    if not permissions or not permissions <= set(access.Permission.values()[1:]):
        raise invalid("Give the token a permission: read, write, approve, admin or node")
    if NODE in permissions and len(permissions) > 1:
        raise invalid("A node token can do nothing else: make two tokens")


rule(projects.CreateProjectRequest, ADMIN, via=Via.LEADER, check=_new_project, fleet_wide=True)
rule(projects.UpdateProjectRequest, ADMIN, via=Via.LEADER, check=_settings)
rule(projects.ListProjectsRequest, READ, via=Via.LEADER)

rule(access.CreateTokenRequest, ADMIN, via=Via.LEADER, check=_new_token, fleet_wide=True)
rule(access.ListTokensRequest, ADMIN, via=Via.LEADER, fleet_wide=True)
rule(access.RevokeTokenRequest, ADMIN, via=Via.LEADER, fleet_wide=True)
