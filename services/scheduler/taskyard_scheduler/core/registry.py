"""Where the core's modules say what they handle."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import Message

from taskyard.v1.task_pb2 import Failure, Result, TaskSpec
from taskyard_scheduler.core.project import Project
from taskyard_scheduler.core.record import Row, TaskRecord
from taskyard_scheduler.core.state import State

F = TypeVar("F", bound=Callable[..., Any])

COMMANDS: dict[str, tuple[type[Message], Callable[..., Any]]] = {}
DEADLINES: dict[str, Callable[[State, Any], None]] = {}
RESTORERS: list[Callable[[State], None]] = []
INTAKE_CHECKS: list[Callable[[State, Project, TaskSpec], None]] = []
RESULT_CHECKS: list[Callable[[State, TaskRecord, Result], Failure | None]] = []
LISTENERS: list[Callable[[State, list[Row]], None]] = []


@dataclass
class WithTask:
    """A response whose `task` is to be read from the store once the change is committed."""

    response: Any
    seq: int


def command(request_type: type[Message]) -> Callable[[F], F]:
    """Marks handler(state, request, caller), which gives the response or the Steps to it."""

    def register(handler: F) -> F:
        COMMANDS[request_type.DESCRIPTOR.full_name] = (request_type, handler)
        return handler

    return register


def on_deadline(kind: str) -> Callable[[F], F]:
    """Marks handler(state, key), called when a time given to state.deadlines comes."""

    def register(handler: F) -> F:
        DEADLINES[kind] = handler
        return handler

    return register


def on_restore(handler: F) -> F:
    """Marks handler(state), called when the state has been loaded from the store."""
    RESTORERS.append(handler)
    return handler


def on_intake(handler: F) -> F:
    """Marks handler(state, project, spec), which may refuse or edit a spec with a participant or type."""
    INTAKE_CHECKS.append(handler)
    return handler


def on_result(handler: F) -> F:
    """Marks handler(state, task, result), which may give a Failure for the success of such a task."""
    RESULT_CHECKS.append(handler)
    return handler


def on_events(handler: F) -> F:
    """Marks handler(state, rows), which sees each of Changes.events once and acts in the same commit."""
    LISTENERS.append(handler)
    return handler
