"""Moving pipelines on as their tasks end."""

from collections.abc import Iterable

from taskyard.v1 import event_pb2 as events
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard_common.internal.v1.pipelines_pb2 import StepChain
from taskyard_scheduler.core.features.pipelines import outcomes, steps
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.record import FINISHED, TaskRecord, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.tasks import budgets, lifecycle, versions

_NO_NEWS = (events.EVENT_TYPE_PICKED_UP, events.EVENT_TYPE_PROGRESS)
_BY_A_PERSON = (tasks.FAILURE_CODE_CANCELLED, tasks.FAILURE_CODE_REJECTED)


def listen(state: State, rows: list[EventRow]) -> None:
    """Every ended step is recorded before any pipeline acts, so that one that is closing loses no result."""
    if not (live := state.documents(PIPELINES)):
        return
    due: dict[TaskRecord, dict[str, None]] = {}
    for _, seq, _, event, status, *_ in rows:
        task = state.tasks[seq]
        if task.notes is None or (event in _NO_NEWS and not task.notes.HasField("ending")):
            continue
        parent = state.tasks.get(task.notes.pipeline)
        if parent is None or parent.id not in live:
            continue
        pipeline, names = RunningPipeline(state, parent), due.setdefault(parent, {})
        if task is parent:
            if event == events.EVENT_TYPE_APPROVED:
                _approved(pipeline)
            names |= dict.fromkeys(pipeline.definition.names)
        elif status in FINISHED:
            names |= dict.fromkeys(outcomes.record(pipeline, task))
        elif task.held and task.notes.step.stage == tasks.STAGE_DELIVER:
            # An approval of the pipeline now lands it, which one meant for its plan must not do.
            parent.edit_notes().task.version = versions.current(parent) + 1
            state.touch(parent)
    for parent, names in due.items():
        pipeline = RunningPipeline(state, parent)
        if parent.status not in FINISHED:
            advance(pipeline, names)
        if parent.status in FINISHED:
            _close(pipeline)


def _approved(pipeline: RunningPipeline) -> None:
    stored, notes = pipeline.stored, pipeline.parent.edit_notes()
    if stored.plan_held:
        stored.plan_held, stored.stage, notes.hold_reason = False, tasks.STAGE_WORK, ""
    if stored.stage != tasks.STAGE_PLAN or not pipeline.spec.approve_plan:
        stored.amendments_in_force = len(notes.task.amendments)


def advance(pipeline: RunningPipeline, names: Iterable[str]) -> None:
    """Start what can start among these subtasks and the pipeline's own steps, or end the pipeline."""
    state, parent, stored = pipeline.state, pipeline.parent, pipeline.stored
    if stored.done:
        move(state, parent, events.EVENT_TYPE_PICKED_UP)
        lifecycle.complete(state, parent)
    elif stored.stage != tasks.STAGE_DELIVER and (failure := budgets.overspent(parent)):
        for chain in pipeline.chains():
            if (step := state.tasks.get(chain.step)) and step.status not in FINISHED:
                lifecycle.stop(state, step, failure)
        if not stored.active:
            lifecycle.give_up(state, parent, failure)
    elif not parent.held:
        if not parent.started_at:
            parent.started_at = state.now
            state.touch(parent)
        for name in names:
            _advance_subtask(pipeline, name)
        _advance_stage(pipeline)
        # Subtasks that do not depend on a failed one carry on, so that a retry has the least left to do.
        if not stored.active:
            _fail(pipeline)
    pipeline.save()


def _is_idle(chain: StepChain) -> bool:
    return not chain.step and not chain.HasField("failure")


def _advance_subtask(pipeline: RunningPipeline, name: str) -> None:
    if (subtask := pipeline.find(name)) is None or not _is_idle(subtask.chain):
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


def _advance_stage(pipeline: RunningPipeline) -> None:
    stored = pipeline.stored
    if stored.stage == tasks.STAGE_WORK and not stored.unapproved:
        stored.stage = tasks.STAGE_MERGE
    own = {tasks.STAGE_PLAN: steps.plan, tasks.STAGE_MERGE: steps.merge, tasks.STAGE_DELIVER: steps.deliver}
    if stored.stage in own and _is_idle(stored.chain):
        own[stored.stage](pipeline)


def _fail(pipeline: RunningPipeline) -> None:
    failures = [chain.failure for chain in pipeline.chains() if chain.HasField("failure")]
    failure = min(failures, key=lambda each: each.code in _BY_A_PERSON)
    event = events.EVENT_TYPE_CANCELLED if failure.code in _BY_A_PERSON else events.EVENT_TYPE_FAILED
    lifecycle.give_up(pipeline.state, pipeline.parent, failure, event)


def _close(pipeline: RunningPipeline) -> None:
    for chain in pipeline.chains():
        cancel_step(pipeline, chain, f"the pipeline has ended as {status_name(pipeline.parent.status)}")
    pipeline.save()
    pipeline.archive()


def cancel_step(pipeline: RunningPipeline, chain: StepChain, reason: str) -> None:
    task = pipeline.state.tasks.get(chain.step)
    if task is not None and task.status not in FINISHED:
        lifecycle.cancel(pipeline.state, task, f"pipeline {pipeline.parent.short_id}", reason, keep_work=True)
        pipeline.stored.active -= 1
