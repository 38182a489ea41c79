"""Moving pipelines on as their tasks end."""

from collections.abc import Iterable

from taskyard.v1 import event_pb2 as events
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard_common.internal.v1.pipelines_pb2 import Strand
from taskyard_scheduler.core import budgets, lifecycle
from taskyard_scheduler.core.pipelines import outcomes, steps
from taskyard_scheduler.core.pipelines.live import PIPELINES, Live
from taskyard_scheduler.core.record import FINISHED, Row, TaskRecord, status_name
from taskyard_scheduler.core.registry import on_events
from taskyard_scheduler.core.state import State
from taskyard_scheduler.core.transitions import move

_NO_NEWS = (events.EVENT_TYPE_PICKED_UP, events.EVENT_TYPE_PROGRESS)
_BY_A_PERSON = (tasks.FAILURE_CODE_CANCELLED, tasks.FAILURE_CODE_REJECTED)


@on_events
def listen(state: State, rows: list[Row]) -> None:
    """Every ended step is recorded before any pipeline acts, so that one that is closing loses no result."""
    if not (live := state.shelf(PIPELINES)):
        return
    due: dict[TaskRecord, dict[str, None]] = {}
    for _, seq, _, event, status, *_ in rows:
        task = state.tasks[seq]
        if task.notes is None or event in _NO_NEWS:
            continue
        head = state.tasks.get(task.notes.pipeline)
        if head is None or head.id not in live:
            continue
        pipeline, names = Live(state, head), due.setdefault(head, {})
        if task is head:
            if event == events.EVENT_TYPE_APPROVED:
                _approved(pipeline)
            names |= dict.fromkeys(pipeline.charter.names)
        elif status in FINISHED:
            names |= dict.fromkeys(outcomes.record(pipeline, task))
    for head, names in due.items():
        pipeline = Live(state, head)
        if head.status not in FINISHED:
            advance(pipeline, names)
        if head.status in FINISHED:
            _close(pipeline)


def _approved(pipeline: Live) -> None:
    stored, notes = pipeline.stored, pipeline.head.edit_notes()
    if stored.plan_held:
        stored.plan_held, stored.stage, notes.hold_reason = False, tasks.STAGE_WORK, ""
    if stored.stage != tasks.STAGE_PLAN or not pipeline.spec.approve_plan:
        stored.amendments_in_force = len(notes.task.amendments)


def advance(pipeline: Live, names: Iterable[str]) -> None:
    """Start what can start among these subtasks and the pipeline's own steps, or end the pipeline."""
    state, head, stored = pipeline.state, pipeline.head, pipeline.stored
    if stored.done:
        move(state, head, events.EVENT_TYPE_PICKED_UP)
        del state.waiting_on[head.seq]
        lifecycle.complete(state, head)
    elif stored.stage != tasks.STAGE_DELIVER and (failure := budgets.overspent(head)):
        lifecycle.give_up(state, head, failure)
    elif not head.held:
        if not head.started_at:
            head.started_at = state.now
            state.touch(head)
        for name in names:
            _advance_subtask(pipeline, name)
        _advance_stage(pipeline)
        # Subtasks that do not depend on a failed one carry on, so that a retry has the least left to do.
        if not stored.active:
            _fail(pipeline)
    pipeline.save()


def _is_idle(strand: Strand) -> bool:
    return not strand.step and not strand.HasField("failure")


def _advance_subtask(pipeline: Live, name: str) -> None:
    if (subtask := pipeline.find(name)) is None or not _is_idle(subtask.strand):
        return
    may_begin = pipeline.stored.stage == tasks.STAGE_WORK and not subtask.unmet
    if subtask.state == api.SUBTASK_STATE_WAITING and may_begin:
        subtask.state = api.SUBTASK_STATE_WORKING
    if subtask.state == api.SUBTASK_STATE_WORKING:
        steps.work(pipeline, subtask)
    elif subtask.state == api.SUBTASK_STATE_IN_REVIEW:
        steps.review(pipeline, subtask)
    else:
        return
    pipeline.save_subtask(subtask)


def _advance_stage(pipeline: Live) -> None:
    stored = pipeline.stored
    if stored.stage == tasks.STAGE_WORK and not stored.unapproved:
        stored.stage = tasks.STAGE_MERGE
    own = {tasks.STAGE_PLAN: steps.plan, tasks.STAGE_MERGE: steps.merge, tasks.STAGE_DELIVER: steps.deliver}
    if stored.stage in own and _is_idle(stored.strand):
        own[stored.stage](pipeline)


def _fail(pipeline: Live) -> None:
    failures = [strand.failure for strand in pipeline.strands() if strand.HasField("failure")]
    failure = min(failures, key=lambda each: each.code in _BY_A_PERSON)
    event = events.EVENT_TYPE_CANCELLED if failure.code in _BY_A_PERSON else events.EVENT_TYPE_FAILED
    lifecycle.give_up(pipeline.state, pipeline.head, failure, event)


def _close(pipeline: Live) -> None:
    for strand in pipeline.strands():
        cancel_step(pipeline, strand, f"the pipeline has ended as {status_name(pipeline.head.status)}")
    pipeline.save()
    pipeline.archive()


def cancel_step(pipeline: Live, strand: Strand, reason: str) -> None:
    task = pipeline.state.tasks.get(strand.step)
    if task is not None and task.status not in FINISHED:
        lifecycle.cancel(pipeline.state, task, f"pipeline {pipeline.head.short_id}", reason)
        pipeline.stored.active -= 1
