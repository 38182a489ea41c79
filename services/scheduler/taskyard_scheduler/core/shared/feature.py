"""How a feature plugs into the core. machine.FEATURES lists them all."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import Message

from taskyard.errors import TaskyardError
from taskyard.v1.event_pb2 import EventType
from taskyard.v1.task_pb2 import Blocker, Budget, Failure, Result, TaskSpec
from taskyard.v1.task_service_pb2 import AmendDelivery, AmendTaskRequest
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.stored_pb2 import Work
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared.reads import Reading

Explain = Callable[[TaskRecord], Iterator[Blocker]]
# How an amendment arrives, and the task that has it.
Amended = tuple[AmendDelivery.ValueType, TaskRecord]


@dataclass
class WithTask:
    """A response whose `task` is to be read from the store once the change is committed."""

    response: Any
    seq: int


class RetryPlan(NamedTuple):
    """What a feature makes of a request to retry some of its tasks."""

    # Those of the tasks asked for that it answers for, each with the task that stands for it.
    claimed: dict[TaskRecord, TaskRecord]
    tasks: list[TaskRecord]  # To be retried as if they had been asked for.
    # To be revived with no check of their own, each with the task that stands for it.
    steps: dict[TaskRecord, TaskRecord]
    # Called once all are pending again, with those whose approval has lapsed.
    resume: Callable[[Collection[TaskRecord]], None]


class NotRetried(Exception):
    """Why some of the tasks of a retry cannot be requeued. Nothing has changed."""

    def __init__(self, errors: Mapping[TaskRecord, TaskyardError]) -> None:
        super().__init__()
        self.errors = errors


@dataclass(frozen=True)
class Feature:
    # By request type, handler(state, request, caller), which returns the response or a Reading of it.
    # A handler checks everything before it changes anything, so a refusal leaves no trace.
    commands: Mapping[type[Message], Callable[..., Any]] = field(default_factory=dict)
    # By kind, handler(state, key), called when a time that was given to state.deadlines comes.
    deadlines: Mapping[str, Callable[[State, Any], None]] = field(default_factory=dict)
    # Kinds of document whose key starts with a task's id, and that count towards what the task holds.
    task_kinds: Sequence[Kind[Any]] = ()
    # Called when the state has been loaded from the store.
    on_restore: Sequence[Callable[[State], None]] = ()
    # Each sees every event once, and acts in the same commit.
    on_events: Sequence[Callable[[State, list[EventRow]], None]] = ()
    # Called once for each piece of work that is merged, by a delivery or a pull request.
    on_merged: Sequence[Callable[[State, Project, Work], None]] = ()
    # Its documents that hold something encrypted, which a change of key rewrites. See sealing.py.
    sealed_kinds: Sequence[Kind[Any]] = ()
    # How many deliveries each such event of the project causes.
    count_deliveries: Sequence[Callable[[State, Project, EventType.ValueType], int]] = ()

    # May refuse the specs of a submission as a whole.
    check_batch: Sequence[Callable[[State, Project, Sequence[TaskSpec]], None]] = ()
    # May edit or refuse the spec of a new task that has a participant or a task type.
    check_spec: Sequence[Callable[[State, Project, TaskSpec], None]] = ()
    # May turn such a task's success into a failure.
    check_result: Sequence[Callable[[State, TaskRecord, Result], Failure | None]] = ()
    # Each may refuse an act on a task by raising, and changes nothing.
    check_follow: Sequence[Callable[[TaskRecord], None]] = ()
    check_assign: Sequence[Callable[[TaskRecord], None]] = ()
    check_amend: Sequence[Callable[[State, TaskRecord], None]] = ()
    check_revival: Sequence[Callable[[State, TaskRecord], None]] = ()
    check_approve: Sequence[Callable[[State, TaskRecord, Caller], None]] = ()

    # Takes over the amendment of a task that is its own.
    take_amendment: Sequence[Callable[[State, TaskRecord, AmendTaskRequest, Caller], Amended | None]] = ()
    # Called once an amendment is added. It may give another way in which that takes effect.
    on_amend: Sequence[Callable[[State, TaskRecord, str, Caller], AmendDelivery.ValueType | None]] = ()
    # Called when an attempt has failed. True has the task requeued with no attempt spent.
    recover: Sequence[Callable[[State, TaskRecord, Failure], bool]] = ()
    # Takes over the retry of those of the tasks that are its own. It may raise NotRetried.
    plan_retry: Sequence[Callable[[State, list[TaskRecord], Budget | None], Reading[RetryPlan]]] = ()
    # Reads what it needs for the tasks that a retry will revive. What it gives is called just before that.
    plan_revival: Sequence[Callable[[State, list[TaskRecord]], Reading[Callable[[], None]]]] = ()
    # Called when a cancelled run has sent a checkpoint, or has ended.
    on_parting: Sequence[Callable[[State, TaskRecord], None]] = ()
    # Called when someone who may not approve has retried a cancelled task.
    on_unapproved_retry: Sequence[Callable[[TaskRecord], None]] = ()
    # For a task that waits while another is held for approval on its behalf, that other task.
    find_held: Sequence[Callable[[State, TaskRecord], TaskRecord | None]] = ()
    # For a task whose commit another task made, that other task.
    find_work: Sequence[Callable[[State, TaskRecord], Reading[TaskRecord | None]]] = ()

    # What holds up a task that waits for its steps. The last argument gives the blockers of a step.
    explain_steps: Sequence[Callable[[State, TaskRecord, Explain], Iterator[Blocker]]] = ()
    # The same for a task that waits for its candidates, or for a pick.
    explain_candidates: Sequence[Callable[[State, TaskRecord, Explain], Iterator[Blocker]]] = ()
    # Takes the usual remedy for a task's failure, and gives it back or a better one.
    adapt_remedy: Sequence[Callable[[TaskRecord, str], str]] = ()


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
