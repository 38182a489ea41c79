"""A task's version, which counts the changes to what an approval would cover."""

from collections.abc import Sequence

from taskyard.errors import Code, TaskyardError
from taskyard.redaction import start_of
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.stored_pb2 import Revision
from taskyard_scheduler.core.model.record import PROCESSING, TaskRecord

_KEPT = 20
_SHOWN = 4
_REASON_CHARACTERS = 400


def current(task: TaskRecord) -> int:
    return task.noted.task.version or 1


def record_change(task: TaskRecord, caller: Caller, what: str) -> None:
    """`what` follows the caller's name, as in "amended it"."""
    _add(task, f"{caller.actor} {what}", _identity(caller))


def record_hold(task: TaskRecord) -> None:
    """A hold after a run, or for a new reason, asks a new question. The first one changes nothing that
    an approver could have been shown, so it can still be approved without naming a version."""
    notes = task.edit_notes()
    reason = notes.hold_reason
    if not reason or (reason == notes.counted_reason and task.status != PROCESSING):
        return
    if task.scheduling.approval or notes.counted_reason:
        short = start_of(reason, _REASON_CHARACTERS)
        _add(task, f"Taskyard held it again ({' '.join(short.split())}{'…' * (short != reason)})", "")
    else:
        notes.task.version = current(task) + 1
    notes.counted_reason = reason


def require_version(task: TaskRecord, version: int) -> None:
    if version != current(task):
        since = [each for each in task.noted.revisions if each.version > version]
        raise _changed(task, f"is at version {current(task)}, not {version}", since)


def require_unchanged(task: TaskRecord, caller: Caller, since: int = 0) -> None:
    """Refuse if someone other than the caller has changed it."""
    changes = [each for each in task.noted.revisions if each.version > since]
    if any(each.known_to != _identity(caller) for each in changes):
        raise _changed(task, "has changed", changes)


def _identity(caller: Caller) -> str:
    """Two tokens may have one name, and a person's token that may not approve is often an agent's."""
    return f"{caller.actor}/{'' if caller.principal and caller.may_approve else caller.token_id}"


def _add(task: TaskRecord, description: str, known_to: str) -> None:
    notes = task.edit_notes()
    notes.task.version = current(task) + 1
    revisions = notes.revisions
    revisions.add(version=notes.task.version, description=description, known_to=known_to)
    if len(revisions) > _KEPT:
        if revisions[0].known_to != revisions[1].known_to:  # Or someone else's change would be forgotten.
            revisions[1].known_to = ""
        del revisions[0]


def _changed(task: TaskRecord, how: str, changes: Sequence[Revision]) -> TaskyardError:
    name, version = task.short_id, current(task)
    told = [f"in version {each.version}, {each.description}" for each in changes[-_SHOWN:]]
    if len(changes) > _SHOWN:
        told.insert(0, "after earlier changes")
    return TaskyardError(
        Code.FAILED_PRECONDITION,
        f"Task {name} {how}{': ' * bool(told)}{'; '.join(told)}. "
        f"Read it with `taskyard get {name}`, then run `taskyard approve {name} --version {version}`",
        reason="TASK_CHANGED",
        metadata={"task_id": task.id, "version": str(version)},
    )
