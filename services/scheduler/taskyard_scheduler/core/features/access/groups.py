"""Roles that people hold through their identity provider's groups."""

from collections.abc import Iterable

from taskyard.v1 import access_service_pb2 as api
from taskyard_common.security.permissions import ROLES
from taskyard_scheduler.core.features.access import principals
from taskyard_scheduler.core.features.access.principals import PRINCIPALS, WORKSPACES
from taskyard_scheduler.core.model.state import State


def everywhere(state: State, name: str) -> list[api.Principal]:
    """Whoever has this name in each workspace."""
    return [found for each in state.documents(WORKSPACES) if (found := principals.find(state, each, name))]


def known(state: State, workspace: str, groups: Iterable[str]) -> list[str]:
    return [name for name in groups if principals.find(state, workspace, name)]


def apply_groups(state: State, person: api.Principal) -> None:
    """Give the greatest role of their groups in each project, unless they have one there by name."""
    best: dict[str, api.Principal] = {}
    for name in person.groups:
        if (group := principals.find(state, person.workspace, name)) is None:
            continue
        for project, role in group.roles.items():
            if project not in best or ROLES.index(role) > ROLES.index(best[project].roles[project]):
                best[project] = group
    for project, group in best.items():
        if project not in person.roles or project in person.through:
            person.roles[project], person.through[project] = group.roles[project], group.name
    principals.save(state, person)
    for project in set(person.through) - set(best):
        principals.take_role(state, person, project)


def group_changed(state: State, group: api.Principal) -> None:
    if group.kind == api.PRINCIPAL_KIND_GROUP:
        for person in list(state.documents(PRINCIPALS).values()):
            if person.workspace == group.workspace and group.name in person.groups:
                apply_groups(state, person)
