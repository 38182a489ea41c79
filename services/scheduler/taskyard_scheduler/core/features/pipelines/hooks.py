"""How the commands on tasks treat a pipeline and its steps."""

from contextlib import suppress

from taskyard.errors import TaskyardError, failed_precondition
from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_WAITING
from taskyard.v1.task_pb2 import STAGE_DELIVER, STAGE_PLAN, STAGE_WORK
from taskyard.v1.task_service_pb2 import AMEND_DELIVERY_NEW_PLAN, AmendDelivery
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.landing.hooks import no_conversation
from taskyard_scheduler.core.features.pipelines import flow
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.record import (
    COMPLETED,
    FINISHED,
    PROCESSING,
    TaskRecord,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import readiness
from taskyard_scheduler.core.tasks.commands.amend import add_amendment


def check_follow(task: TaskRecord) -> None:
    if task.is_pipeline:
        raise no_conversation(task)


def check_assign(task: TaskRecord) -> None:
    if task.is_pipeline:
        raise failed_precondition(
            f"Task {task.short_id} is a pipeline, which runs on no node: assign one of its steps"
        )


def held_delivery(state: State, task: TaskRecord) -> TaskRecord | None:
    stored = state.documents(PIPELINES).get(task.id)
    if stored is None or stored.stage != STAGE_DELIVER:
        return None
    step = state.tasks.get(stored.chain.step)
    return step if step is not None and step.held else None


def check_amend(state: State, task: TaskRecord) -> None:
    if not task.noted.pipeline:
        return
    if not task.is_pipeline:
        raise failed_precondition(
            f"Task {task.short_id} is a step of a pipeline: amend the pipeline, whose id is in its labels"
        )
    if task.status == COMPLETED:
        raise failed_precondition(f"Pipeline {task.short_id} has completed: start another from its outcome")
    if task.status not in FINISHED:
        stored = RunningPipeline(state, task).stored
        step = state.tasks.get(stored.chain.step)
        if stored.stage == STAGE_DELIVER and step is not None and step.status == PROCESSING:
            raise failed_precondition(
                f"Pipeline {task.short_id} is landing its commit: wait, then start another"
            )


def amended(state: State, task: TaskRecord, text: str, caller: Caller) -> AmendDelivery.ValueType | None:
    if not task.is_pipeline:
        return None
    for worker in _replan(state, task, caller):
        with suppress(TaskyardError):  # Then its reviewer is the first to read it.
            add_amendment(state, worker, text, caller)
    return AMEND_DELIVERY_NEW_PLAN


def _replan(state: State, parent: TaskRecord, caller: Caller) -> list[TaskRecord]:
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
            if subtask.subtask.name in pipeline.definition.edited:
                pipeline.definition.edited.remove(subtask.subtask.name)
                pipeline.save_definition()
    pipeline.save()
    if parent.held or (pipeline.spec.approve_plan and not caller.may_approve):
        return []
    stored.amendments_in_force = len(parent.noted.task.amendments)
    running = filter(None, (state.tasks.get(chain.step) for chain in pipeline.chains()))
    return [task for task in running if task.noted.step.stage == STAGE_WORK]


def merge_step(state: State, parent: TaskRecord) -> Reading[TaskRecord | None]:
    """The step that holds an ended pipeline's commit."""
    if not parent.is_pipeline:
        return None
    stored = yield from reads.find_document(state, PIPELINES, parent.id)
    if parent.status not in FINISHED or stored is None or not (stored.done or stored.stage == STAGE_DELIVER):
        raise failed_precondition(
            f"Pipeline {parent.short_id} has not ended with an outcome, and so cannot be rebased"
        )
    yield from reads.load_tasks(state, [seq := stored.chain.output.seq])
    if seq not in state.tasks:
        raise failed_precondition(f"Steps of pipeline {parent.short_id} have been deleted: run it anew")
    return state.tasks[seq]
