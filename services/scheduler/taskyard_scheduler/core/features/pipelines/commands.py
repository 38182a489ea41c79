"""Starting pipelines, and deciding on their plans."""

from taskyard.errors import failed_precondition, invalid
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.task_pb2 import STAGE_PLAN
from taskyard.v1.task_service_pb2 import ApproveTaskRequest
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import PipelineDefinition, StoredPipeline
from taskyard_common.pipelines import KIND_LABEL, PIPELINE_EXECUTOR, PIPELINE_LABEL, as_task
from taskyard_scheduler.core.features.landing.deliveries import require_place
from taskyard_scheduler.core.features.pipelines import plans
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import intake, readiness, versions
from taskyard_scheduler.core.tasks.commands.approvals import approve


def create(state: State, request: api.CreatePipelineRequest, caller: Caller) -> Reading[WithTask]:
    spec, project = request.spec, state.project(request.project)
    spec.approve_delivery |= bool(spec.into) and (spec.automatic or not caller.may_approve)
    own = as_task(spec)
    if spec.into:
        require_place(state, project.name, own, "use --pr in place of --into, or the remote's URL as --repo")
    own.executor, own.labels[KIND_LABEL] = PIPELINE_EXECUTOR, "pipeline"
    yield from intake.submit(state, project, [own], caller.actor)
    parent = state.tasks[state.last_task]
    parent.edit_notes().pipeline = parent.seq
    state.queue.remove(parent)  # Intake took it for an ordinary task.
    readiness.admit(state, parent)
    state.changes.labels.append((project.name, PIPELINE_LABEL, parent.id, parent.seq))
    RunningPipeline.open(
        state,
        parent,
        StoredPipeline(parent=parent.seq, stage=STAGE_PLAN, definition=PipelineDefinition(spec=spec)),
    ).save()
    return WithTask(api.CreatePipelineResponse(), parent.seq)


def _held_plan(state: State, project: str, prefix: str, version: int) -> Reading[RunningPipeline]:
    yield StoreRead(after_commit=True)
    parent = yield from reads.find_task(state, project, prefix)
    stored = state.documents(PIPELINES).get(parent.id)
    if stored is None or not stored.plan_held:
        raise failed_precondition(
            f"No plan of {parent.short_id} waits for approval: `taskyard amend` changes a running pipeline"
        )
    if stored.version != version:
        made = (each for each in parent.noted.revisions if each.version == stored.held_at_version)
        cause = "".join(f", since {each.description}" for each in made)
        raise failed_precondition(
            f"The plan is at version {stored.version}, not {version}{cause}: "
            f"read it again with `taskyard pipeline plan {parent.short_id}`"
        )
    return RunningPipeline(state, parent)


def edit_plan(state: State, request: api.EditPlanRequest, caller: Caller) -> Reading[api.EditPlanResponse]:
    pipeline = yield from _held_plan(state, request.project, request.id, request.manifest.version)
    try:
        plans.adopt(pipeline, request.manifest.subtasks, caller)
    except plans.BadPlan as faults:
        raise invalid(f"{faults}: correct the plan") from None
    subtasks = [each.subtask for each in pipeline.subtasks()]
    return api.EditPlanResponse(manifest=api.Manifest(version=pipeline.stored.version, subtasks=subtasks))


def approve_plan(state: State, request: api.ApprovePlanRequest, caller: Caller) -> Reading[WithTask]:
    pipeline = yield from _held_plan(state, request.project, request.id, request.version)
    parent = pipeline.parent
    versions.require_unchanged(parent, caller, since=pipeline.stored.held_at_version)
    approval = ApproveTaskRequest(
        id=parent.id, project=request.project, reason=request.reason, version=versions.current(parent)
    )
    yield from approve(state, approval, caller)
    return WithTask(api.ApprovePlanResponse(), parent.seq)
