"""What a pipeline or a best-of is counted by when it ends. Its parts have left memory by then."""

from taskyard.v1.task_pb2 import CHECK_VERDICT_VERIFIED, STAGE_DELIVER, STAGE_MERGE, Result
from taskyard_common.internal.v1.stats_pb2 import StoredParts
from taskyard_scheduler.core.model.record import FAILED, FINISHED, Status, TaskRecord
from taskyard_scheduler.core.model.state import Kind, State

PARTS = Kind("counted_parts", StoredParts)


def remember(state: State, part: TaskRecord, status: Status, result: Result) -> None:
    notes, verdict = part.noted, result.receipt.verdict
    owner = state.tasks.get(notes.pipeline or notes.best_of)
    judges_whole = bool(verdict) and notes.step.stage in (STAGE_MERGE, STAGE_DELIVER)
    if owner is None or not (status == FAILED or judges_whole):
        return
    known = state.documents(PARTS).get(owner.id) or StoredParts()
    known.has_failed |= status == FAILED
    if judges_whole:
        known.is_verified = verdict == CHECK_VERDICT_VERIFIED
    state.save(PARTS, owner.id, known)
    if owner.status in FINISHED:  # It may have been counted already, earlier in this batch.
        state.deadlines.set("counted_parts", owner.id, state.now)


def take(state: State, owner: TaskRecord) -> StoredParts:
    known = state.documents(PARTS).get(owner.id) or StoredParts()
    forget(state, owner.id)
    return known


def forget(state: State, owner_id: str) -> None:
    if owner_id in state.documents(PARTS):
        state.delete(PARTS, owner_id)
