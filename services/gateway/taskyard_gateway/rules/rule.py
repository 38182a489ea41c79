"""For each RPC: who may call it, how its request is checked, and where it goes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from google.protobuf.message import Message

from taskyard.v1.project_service_pb2 import Project
from taskyard_common.settings import Settings
from taskyard_gateway.access.grants import Grant, Permission


class Via(Enum):
    LEADER = auto()  # The leading scheduler, over the link.
    STORE = auto()  # Any scheduler, which answers from the database.
    GATEWAY = auto()  # The rule's check gives the response.


@dataclass(frozen=True, slots=True)
class Admission:
    # Narrowed to the request's project, if it has one.
    grant: Grant
    # The request's project; empty for a request that has none.
    project: Project


# Sends the request to the leader, and gives the response.
Forward = Callable[[], Awaitable[bytes]]
Serve = Callable[[Settings, Any, Admission, Forward], Awaitable[bytes]]


@dataclass(frozen=True)
class Rule:
    request_type: type[Message]
    # The caller needs one of these.
    any_of: tuple[Permission, ...]
    via: Via
    # Raises TaskyardError, and may fill in defaults.
    check: Callable[[Any, Admission], Any] | None
    # Whether it touches the whole installation, and so needs a system admin.
    fleet_wide: bool
    takes_project: bool
    # Makes the response of a call that needs the gateway's own settings.
    serve: Serve | None
    # Whether the request's `filter`, if it has one, stands for its `ids`.
    finds_tasks: bool


def rule(
    request_type: type[Message],
    *any_of: Permission,
    via: Via,
    check: Callable[[Any, Admission], Any] | None = None,
    fleet_wide: bool = False,
    serve: Serve | None = None,
) -> Rule:
    takes_project = "project" in request_type.DESCRIPTOR.fields_by_name
    finds_tasks = {"filter", "ids"} <= set(request_type.DESCRIPTOR.fields_by_name)
    return Rule(request_type, any_of, via, check, fleet_wide, takes_project, serve, finds_tasks)
