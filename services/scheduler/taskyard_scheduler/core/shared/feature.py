"""How a feature plugs into the core. machine.FEATURES lists them all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from taskyard.v1.task_pb2 import Blocker, Failure, Result, TaskSpec
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import Row, TaskRecord
from taskyard_scheduler.core.model.state import State

Explain = Callable[[TaskRecord], Iterator[Blocker]]


@dataclass
class WithTask:
    """A response whose `task` is to be read from the store once the change is committed."""

    response: Any
    seq: int


@dataclass(frozen=True)
class Feature:
    # By request type, handler(state, request, caller), which returns the response or a Reading of it.
    # A handler checks everything before it changes anything, so a refusal leaves no trace.
    commands: Mapping[type[Message], Callable[..., Any]] = field(default_factory=dict)
    # By kind, handler(state, key), called when a time that was given to state.deadlines comes.
    deadlines: Mapping[str, Callable[[State, Any], None]] = field(default_factory=dict)
    # Called when the state has been loaded from the store.
    on_restore: Sequence[Callable[[State], None]] = ()
    # Each sees every event once, and acts in the same commit.
    on_events: Sequence[Callable[[State, list[Row]], None]] = ()

    # May edit or refuse the spec of a new task that has a participant or a task type.
    check_spec: Sequence[Callable[[State, Project, TaskSpec], None]] = ()
    # May turn such a task's success into a failure.
    check_result: Sequence[Callable[[State, TaskRecord, Result], Failure | None]] = ()
    # What holds up a pipeline. The last argument gives the blockers of any other task.
    explain_steps: Sequence[Callable[[State, TaskRecord, Explain], Iterator[Blocker]]] = ()


def combine(features: Sequence[Feature]) -> Feature:
    """One feature with the handlers of all. Each of its hooks keeps their order."""
    parts: dict[str, Any] = vars(Feature())
    for feature in features:
        for name, part in vars(feature).items():
            if not isinstance(part, Mapping):
                parts[name] = (*parts[name], *part)
            elif taken := parts[name].keys() & part.keys():
                raise ValueError(f"Two features handle {taken}")
            else:
                parts[name] = {**parts[name], **part}
    return Feature(**parts)


class _Installed:
    hooks: Feature


def install(state: State, combined: Feature) -> None:
    state.extension(_Installed).hooks = combined


def hooks(state: State) -> Feature:
    """How the lower layers reach the features, which they may not import."""
    return state.extension(_Installed).hooks
