"""Starting pipelines, deciding on their plans, merging tasks, and declaring pools."""

from taskyard.errors import invalid, not_found, not_now, quoted
from taskyard.internal.v1.link_pb2 import Caller
from taskyard.internal.v1.pipelines_pb2 import Answer, Charter, StoredPipeline
from taskyard.pipelines import KIND_LABEL, PIPELINE_EXECUTOR, PIPELINE_LABEL, as_task
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.task_pb2 import STAGE_PLAN
from taskyard.v1.task_service_pb2 import ApproveTaskRequest
from taskyard_scheduler.core import audit, backlog, intake, recall, respec
from taskyard_scheduler.core.commands.steer import approve
from taskyard_scheduler.core.paging import page
from taskyard_scheduler.core.pipelines import plans
from taskyard_scheduler.core.pipelines.catalog import POOLS, serves
from taskyard_scheduler.core.pipelines.delivery import delivery_of
from taskyard_scheduler.core.pipelines.live import PIPELINES, Live
from taskyard_scheduler.core.pipelines.steps import create_step
from taskyard_scheduler.core.recall import Recall, Steps
from taskyard_scheduler.core.record import COMPLETED, status_name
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
        raise not_now(
            f"The plan is at version {stored.version}, not {version}: "
            f"read it again with `taskyard pipeline plan {head.short_id}`"
        )
    return Live(state, head)


@command(api.EditPlanRequest)
def edit_plan(state: State, request: api.EditPlanRequest, caller: Caller) -> Steps[api.EditPlanResponse]:
    pipeline = yield from _held_plan(state, request.project, request.id, request.manifest.version)
    try:
        plans.adopt(pipeline, request.manifest.subtasks)
    except plans.BadPlan as faults:
        raise invalid(f"{faults}: correct the plan") from None
    subtasks = [each.subtask for each in pipeline.subtasks()]
    return api.EditPlanResponse(manifest=api.Manifest(version=pipeline.stored.version, subtasks=subtasks))


@command(api.ApprovePlanRequest)
def approve_plan(state: State, request: api.ApprovePlanRequest, caller: Caller) -> Steps[WithTask]:
    head = (yield from _held_plan(state, request.project, request.id, request.version)).head
    yield from approve(
        state, ApproveTaskRequest(id=head.id, project=request.project, reason=request.reason), caller
    )
    return WithTask(api.ApprovePlanResponse(), head.seq)


@command(api.MergeTaskRequest)
def merge(state: State, request: api.MergeTaskRequest, caller: Caller) -> Steps[WithTask]:
    """Memory lacks the task's result, so it is the node that holds it to request.commit_sha."""
    yield Recall(after_commit=True)
    task = yield from recall.find_task(state, request.project, request.id)
    if task.status != COMPLETED:
        status = status_name(task.status)
        raise not_now(f"Task {task.short_id} is {status}: only a completed task can be merged")
    made_by = (yield from respec.load_specs([task]))[0]
    if not made_by.repo:
        raise not_now(f"Task {task.short_id} has no repository, and so no commit to merge")
    backlog.require_room(state, 1)
    made_by.verify[:] = list(dict.fromkeys([*made_by.verify, *request.verify]))
    spec = delivery_of(made_by, request.commit_sha, request.into, request.approval or not caller.may_approve)
    delivery = create_step(state, task.project, spec, [Answer(seq=task.seq, task_id=task.id)], caller.actor)
    return WithTask(api.MergeTaskResponse(), delivery.seq)


@command(api.DeclarePoolRequest)
def declare_pool(state: State, request: api.DeclarePoolRequest, caller: Caller) -> api.DeclarePoolResponse:
    for name in request.pool.projects:
        state.project(name)
    state.save(POOLS, request.pool.name, request.pool)
    audit.record(state, caller, "pool.declare", request.pool.name, request.pool)
    return api.DeclarePoolResponse(pool=request.pool)


@command(api.ListPoolsRequest)
def list_pools(state: State, request: api.ListPoolsRequest, caller: Caller) -> api.ListPoolsResponse:
    serving = {name: pool for name, pool in state.shelf(POOLS).items() if serves(pool, request.project)}
    pools, token = page(serving, request, api.Pool.ByteSize)
    response = api.ListPoolsResponse(pools=pools, next_page_token=token)
    for pool in response.pools:
        if pool.projects and not caller.system_admin:  # The others may be another tenant's.
            pool.projects[:] = [request.project]
    return response


@command(api.DeletePoolRequest)
def delete_pool(state: State, request: api.DeletePoolRequest, caller: Caller) -> api.DeletePoolResponse:
    if request.name not in state.shelf(POOLS):
        raise not_found(f"No pool {quoted(request.name)}: see `taskyard pool list`")
    state.delete(POOLS, request.name)
    audit.record(state, caller, "pool.delete", request.name)
    return api.DeletePoolResponse()
