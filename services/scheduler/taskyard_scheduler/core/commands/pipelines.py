"""Starting pipelines, and deciding on their plans."""

from taskyard.errors import invalid, not_now
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.task_pb2 import STAGE_PLAN
from taskyard.v1.task_service_pb2 import ApproveTaskRequest
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import Charter, StoredPipeline
from taskyard_common.pipelines import KIND_LABEL, PIPELINE_EXECUTOR, PIPELINE_LABEL, as_task
from taskyard_scheduler.core import intake, recall, versions
from taskyard_scheduler.core.commands.steer import approve
from taskyard_scheduler.core.pipelines import plans
from taskyard_scheduler.core.pipelines.live import PIPELINES, Live
from taskyard_scheduler.core.recall import Recall, Steps
from taskyard_scheduler.core.registry import WithTask, command
from taskyard_scheduler.core.state import State


@command(api.CreatePipelineRequest)
def create(state: State, request: api.CreatePipelineRequest, caller: Caller) -> Steps[WithTask]:
    spec, project = request.spec, state.project(request.project)
    spec.approve_delivery |= bool(spec.into) and (spec.automatic or not caller.may_approve)
    own = as_task(spec)
    own.executor, own.labels[KIND_LABEL] = PIPELINE_EXECUTOR, "pipeline"
    yield from intake.submit(state, project, [own], caller.actor)
    head = state.tasks[state.last_task]
    head.edit_notes().pipeline = head.seq
    state.changes.labels.append((project.name, PIPELINE_LABEL, head.id, head.seq))
    Live.open(state, head, StoredPipeline(head=head.seq, stage=STAGE_PLAN, charter=Charter(spec=spec))).save()
    return WithTask(api.CreatePipelineResponse(), head.seq)


def _held_plan(state: State, project: str, prefix: str, version: int) -> Steps[Live]:
    yield Recall(after_commit=True)
    head = yield from recall.find_task(state, project, prefix)
    stored = state.shelf(PIPELINES).get(head.id)
    if stored is None or not stored.plan_held:
        raise not_now(
            f"No plan of {head.short_id} waits for approval: `taskyard amend` changes a running pipeline"
        )
    if stored.version != version:
        made = (each for each in head.noted.revisions if each.version == stored.held_at_version)
        cause = "".join(f", since {each.description}" for each in made)
        raise not_now(
            f"The plan is at version {stored.version}, not {version}{cause}: "
            f"read it again with `taskyard pipeline plan {head.short_id}`"
        )
    return Live(state, head)


@command(api.EditPlanRequest)
def edit_plan(state: State, request: api.EditPlanRequest, caller: Caller) -> Steps[api.EditPlanResponse]:
    pipeline = yield from _held_plan(state, request.project, request.id, request.manifest.version)
    try:
        plans.adopt(pipeline, request.manifest.subtasks, caller)
    except plans.BadPlan as faults:
        raise invalid(f"{faults}: correct the plan") from None
    subtasks = [each.subtask for each in pipeline.subtasks()]
    return api.EditPlanResponse(manifest=api.Manifest(version=pipeline.stored.version, subtasks=subtasks))


@command(api.ApprovePlanRequest)
def approve_plan(state: State, request: api.ApprovePlanRequest, caller: Caller) -> Steps[WithTask]:
    pipeline = yield from _held_plan(state, request.project, request.id, request.version)
    head = pipeline.head
    versions.require_unchanged(head, caller, since=pipeline.stored.held_at_version)
    approval = ApproveTaskRequest(
        id=head.id, project=request.project, reason=request.reason, version=versions.current(head)
    )
    yield from approve(state, approval, caller)
    return WithTask(api.ApprovePlanResponse(), head.seq)
