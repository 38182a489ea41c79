"""What amending and retrying a task mean for a pipeline."""

from typing import NamedTuple

from taskyard.errors import not_now
from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_WAITING
from taskyard.v1.task_pb2 import STAGE_DELIVER, STAGE_PLAN, STAGE_WORK, Budget
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import StoredPipeline
from taskyard_scheduler.core import readiness, recall
from taskyard_scheduler.core.pipelines import flow
from taskyard_scheduler.core.pipelines.live import PIPELINES, Live, is_head
from taskyard_scheduler.core.recall import Steps
from taskyard_scheduler.core.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    FINISHED,
    PROCESSING,
    TaskRecord,
    status_name,
)
from taskyard_scheduler.core.state import State


class Stopped(NamedTuple):
    stored: StoredPipeline
    steps: list[TaskRecord]  # Those that failed or were cancelled.


def check_amendable(state: State, task: TaskRecord) -> None:
    if not is_head(task):
        if task.noted.step.stage == STAGE_DELIVER:
            raise not_now(
                f"Task {task.short_id} lands one commit and takes no instructions: cancel it instead"
            )
        raise not_now(
            f"Task {task.short_id} is a step of a pipeline: amend the pipeline, whose id is in its labels"
        )
    if task.status == COMPLETED:
        raise not_now(f"Pipeline {task.short_id} has completed: start another from its outcome")
    if task.status not in FINISHED:
        stored = Live(state, task).stored
        step = state.tasks.get(stored.strand.step)
        if stored.stage == STAGE_DELIVER and step is not None and step.status == PROCESSING:
            raise not_now(f"Pipeline {task.short_id} is landing its commit: wait, then start another")


def replan(state: State, head: TaskRecord, caller: Caller) -> list[TaskRecord]:
    """After an amendment, go back to planning. Gives the workers that should hear of it now."""
    pipeline = Live(state, head)
    stored = pipeline.stored
    if stored.plan_held:
        stored.plan_held, head.edit_notes().hold_reason = False, ""
        readiness.set_held(state, head, head.terms.approval and not caller.may_approve)
    if pipeline.spec.into and not caller.may_approve:  # As if they had submitted it.
        pipeline.spec.approve_delivery = True
        pipeline.save_charter()
    flow.cancel_step(pipeline, stored.strand, "the pipeline was amended")
    stored.ClearField("strand")
    stored.ClearField("merge_review")
    stored.stage, head.result = STAGE_PLAN, b""
    for subtask in pipeline.subtasks():
        if subtask.strand.HasField("failure"):  # The planner may replace it.
            subtask.state = SUBTASK_STATE_WAITING
            subtask.ClearField("strand")
            pipeline.save_subtask(subtask)
    pipeline.save()
    if head.held or (pipeline.spec.approve_plan and not caller.may_approve):
        return []
    stored.amendments_in_force = len(head.noted.task.amendments)
    running = filter(None, (state.tasks.get(strand.step) for strand in pipeline.strands()))
    return [task for task in running if task.noted.step.stage == STAGE_WORK]


def find_stopped(
    state: State, asked: list[TaskRecord], budget: Budget | None
) -> Steps[dict[TaskRecord, Stopped]]:
    """To retry a pipeline or any of its steps is to restart all of it that has stopped."""
    yield from recall.load_tasks(state, (task.noted.pipeline for task in asked))
    stopped: dict[TaskRecord, Stopped] = {}
    for task in asked:
        head = state.tasks.get(task.noted.pipeline)
        if head in stopped:
            continue
        stored = None if head is None else (yield from recall.find_document(state, PIPELINES, head.id))
        if head is None or stored is None:
            raise not_now(f"The pipeline of task {task.short_id} has been deleted: run it anew")
        if head.status in FINISHED:
            strands = [stored.strand, *(each.strand for each in stored.subtasks)]
        else:
            strands = list(Live(state, head).strands())
            if not any(strand.HasField("failure") for strand in strands):
                raise not_now(f"Pipeline {head.short_id} is running, and nothing in it has stopped")
            if budget is not None:
                raise not_now(f"Pipeline {head.short_id} is running: change its budget once it has ended")
        if head.status == COMPLETED:
            raise not_now(f"Pipeline {head.short_id} is {status_name(head.status)}: nothing is left to retry")
        needed = {seq for strand in strands for seq in (strand.step, strand.answer.seq) if seq}
        yield from recall.load_tasks(state, needed)
        if not all(seq in state.tasks for seq in needed):
            raise not_now(f"Steps of pipeline {head.short_id} have been deleted: run it anew")
        steps = [state.tasks[strand.step] for strand in strands if strand.step]
        stopped[head] = Stopped(stored, [step for step in steps if step.status in (FAILED, CANCELLED)])
    return stopped


def resume(state: State, head: TaskRecord, stopped: Stopped) -> None:
    """The head and the stopped steps are pending again, so each step continues from its checkpoint."""
    running = head.id in state.shelf(PIPELINES)
    pipeline = Live(state, head) if running else Live.open(state, head, stopped.stored)
    pipeline.stored.active += len(stopped.steps)
    if pipeline.spec.budget != head.terms.fields.budget:
        pipeline.spec.budget.CopyFrom(head.terms.fields.budget)
        pipeline.save_charter()
    for strand in pipeline.strands():
        if strand.HasField("failure"):
            strand.ClearField("failure")
            strand.forgiven = strand.rounds
    for subtask in pipeline.subtasks():
        pipeline.save_subtask(subtask)
    flow.advance(pipeline, pipeline.charter.names)
