"""What amending and retrying a task mean for a pipeline."""

from typing import NamedTuple

from taskyard.errors import not_now
from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_WAITING
from taskyard.v1.task_pb2 import STAGE_DELIVER, STAGE_PLAN, STAGE_WORK, Budget
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import StoredPipeline
from taskyard_scheduler.core.features.pipelines import flow
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    FINISHED,
    PROCESSING,
    TaskRecord,
    status_name,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import readiness


class Stopped(NamedTuple):
    stored: StoredPipeline
    steps: list[TaskRecord]  # Those that failed or were cancelled.


def check_amendable(state: State, task: TaskRecord) -> None:
    if not task.is_pipeline:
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
        stored = RunningPipeline(state, task).stored
        step = state.tasks.get(stored.chain.step)
        if stored.stage == STAGE_DELIVER and step is not None and step.status == PROCESSING:
            raise not_now(f"Pipeline {task.short_id} is landing its commit: wait, then start another")


def replan(state: State, parent: TaskRecord, caller: Caller) -> list[TaskRecord]:
    """After an amendment, go back to planning. Gives the workers that should hear of it now."""
    pipeline = RunningPipeline(state, parent)
    stored = pipeline.stored
    if stored.plan_held:
        stored.plan_held, parent.edit_notes().hold_reason = False, ""
        readiness.set_held(state, parent, parent.scheduling.approval and not caller.may_approve)
    if pipeline.spec.into and not caller.may_approve:  # As if they had submitted it.
        pipeline.spec.approve_delivery = True
        pipeline.save_definition()
    flow.cancel_step(pipeline, stored.chain, "the pipeline was amended")
    stored.ClearField("chain")
    stored.ClearField("merge_review")
    stored.stage, parent.result = STAGE_PLAN, b""
    for subtask in pipeline.subtasks():
        if subtask.chain.HasField("failure"):  # The planner may replace it.
            subtask.state = SUBTASK_STATE_WAITING
            subtask.ClearField("chain")
            pipeline.save_subtask(subtask)
    pipeline.save()
    if parent.held or (pipeline.spec.approve_plan and not caller.may_approve):
        return []
    stored.amendments_in_force = len(parent.noted.task.amendments)
    running = filter(None, (state.tasks.get(chain.step) for chain in pipeline.chains()))
    return [task for task in running if task.noted.step.stage == STAGE_WORK]


def find_stopped(
    state: State, asked: list[TaskRecord], budget: Budget | None
) -> Reading[dict[TaskRecord, Stopped]]:
    """To retry a pipeline or any of its steps is to restart all of it that has stopped."""
    yield from reads.load_tasks(state, (task.noted.pipeline for task in asked))
    stopped: dict[TaskRecord, Stopped] = {}
    for task in asked:
        parent = state.tasks.get(task.noted.pipeline)
        if parent in stopped:
            continue
        stored = None if parent is None else (yield from reads.find_document(state, PIPELINES, parent.id))
        if parent is None or stored is None:
            raise not_now(f"The pipeline of task {task.short_id} has been deleted: run it anew")
        if parent.status in FINISHED:
            chains = [stored.chain, *(each.chain for each in stored.subtasks)]
        else:
            chains = list(RunningPipeline(state, parent).chains())
            if not any(chain.HasField("failure") for chain in chains):
                raise not_now(f"Pipeline {parent.short_id} is running, and nothing in it has stopped")
            if budget is not None:
                raise not_now(f"Pipeline {parent.short_id} is running: change its budget once it has ended")
        if parent.status == COMPLETED:
            raise not_now(
                f"Pipeline {parent.short_id} is {status_name(parent.status)}: nothing is left to retry"
            )
        needed = {seq for chain in chains for seq in (chain.step, chain.output.seq) if seq}
        yield from reads.load_tasks(state, needed)
        if not all(seq in state.tasks for seq in needed):
            raise not_now(f"Steps of pipeline {parent.short_id} have been deleted: run it anew")
        steps = [state.tasks[chain.step] for chain in chains if chain.step]
        stopped[parent] = Stopped(stored, [step for step in steps if step.status in (FAILED, CANCELLED)])
    return stopped


def resume(state: State, parent: TaskRecord, stopped: Stopped) -> None:
    """The head and the stopped steps are pending again, so each step continues from its checkpoint."""
    running = parent.id in state.documents(PIPELINES)
    pipeline = (
        RunningPipeline(state, parent) if running else RunningPipeline.open(state, parent, stopped.stored)
    )
    pipeline.stored.active += len(stopped.steps)
    if pipeline.spec.budget != parent.scheduling.fields.budget:
        pipeline.spec.budget.CopyFrom(parent.scheduling.fields.budget)
        pipeline.save_definition()
    for chain in pipeline.chains():
        if chain.HasField("failure"):
            chain.ClearField("failure")
            chain.rounds_before_retry = chain.rounds
    for subtask in pipeline.subtasks():
        pipeline.save_subtask(subtask)
    flow.advance(pipeline, pipeline.definition.names)
