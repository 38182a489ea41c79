"""Retrying a pipeline, or any of its steps, restarts all of it that has stopped."""

from collections.abc import Collection
from typing import NamedTuple

from taskyard.errors import TaskyardError, failed_precondition
from taskyard.v1.task_pb2 import Budget
from taskyard_common.internal.v1.pipelines_pb2 import StoredPipeline
from taskyard_scheduler.core.features.pipelines import flow
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    FINISHED,
    TaskRecord,
    status_name,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import NotRetried, RetryPlan
from taskyard_scheduler.core.shared.reads import Reading


class Stopped(NamedTuple):
    stored: StoredPipeline
    steps: list[TaskRecord]  # Those that failed or were cancelled.


def plan(state: State, asked: list[TaskRecord], budget: Budget | None) -> Reading[RetryPlan]:
    own = [task for task in asked if task.noted.pipeline]
    yield from reads.load_tasks(state, (task.noted.pipeline for task in own))
    stopped: dict[TaskRecord, Stopped] = {}
    errors: dict[int, TaskyardError] = {}
    for seq, task in {task.noted.pipeline: task for task in own}.items():
        try:
            stopped[state.tasks[seq]] = yield from _find_stopped(state, task, budget)
        except TaskyardError as error:
            errors[seq] = error
    if errors:
        raise NotRetried({task: errors[task.noted.pipeline] for task in own if task.noted.pipeline in errors})

    def resume(lapsed: Collection[TaskRecord]) -> None:
        for parent, each in stopped.items():
            if parent in lapsed and each.stored.definition.spec.into:
                each.stored.definition.spec.approve_delivery = True
            _resume(state, parent, each)

    return RetryPlan(
        {task: state.tasks[task.noted.pipeline] for task in own},
        [parent for parent in stopped if parent.status in FINISHED],
        {step: parent for parent, each in stopped.items() for step in each.steps},
        resume,
    )


def _find_stopped(state: State, task: TaskRecord, budget: Budget | None) -> Reading[Stopped]:
    parent = state.tasks.get(task.noted.pipeline)
    stored = None if parent is None else (yield from reads.find_document(state, PIPELINES, parent.id))
    if parent is None or stored is None:
        raise failed_precondition(f"The pipeline of task {task.short_id} has been deleted: run it anew")
    if parent.status in FINISHED:
        chains = [stored.chain, *(each.chain for each in stored.subtasks)]
    else:
        chains = list(RunningPipeline(state, parent).chains())
        if not any(chain.HasField("failure") for chain in chains):
            raise failed_precondition(f"Pipeline {parent.short_id} is running, and nothing in it has stopped")
        if budget is not None:
            raise failed_precondition(
                f"Pipeline {parent.short_id} is running: change its budget once it has ended"
            )
    if parent.status == COMPLETED:
        raise failed_precondition(
            f"Pipeline {parent.short_id} is {status_name(parent.status)}: nothing is left to retry"
        )
    needed = {seq for chain in chains for seq in (chain.step, chain.output.seq) if seq}
    yield from reads.load_tasks(state, needed)
    if not all(seq in state.tasks for seq in needed):
        raise failed_precondition(f"Steps of pipeline {parent.short_id} have been deleted: run it anew")
    steps = [state.tasks[chain.step] for chain in chains if chain.step]
    return Stopped(stored, [step for step in steps if step.status in (FAILED, CANCELLED)])


def _resume(state: State, parent: TaskRecord, stopped: Stopped) -> None:
    """The parent task and the stopped steps are pending again, so each step continues from its checkpoint."""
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
