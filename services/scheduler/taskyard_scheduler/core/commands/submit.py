"""The three ways to submit."""

from taskyard._support.times import seconds, timestamp
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import Task
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core import intake, recall
from taskyard_scheduler.core.project import DAY
from taskyard_scheduler.core.recall import Steps
from taskyard_scheduler.core.record import PENDING
from taskyard_scheduler.core.registry import command, on_deadline, on_restore
from taskyard_scheduler.core.state import Kind, State

RECEIPTS = Kind("receipt", api.StreamSubmissionsResponse)


@command(api.SubmitTaskRequest)
def submit_one(state: State, request: api.SubmitTaskRequest, caller: Caller) -> Steps[api.SubmitTaskResponse]:
    (id,), _ = yield from intake.submit(state, state.project(request.project), [request.spec], caller.actor)
    record = state.tasks[state.last_task]
    task = Task(
        id=id,
        project=request.project,
        status=record.status,
        spec=request.spec,
        executor=record.executor,
        created_at=timestamp(state.now),
        created_by=caller.actor,
        version=1,
        failure=None if record.status == PENDING else record.noted.task.failure,
    )
    return api.SubmitTaskResponse(task=task)


@command(api.SubmitTasksRequest)
def submit_batch(
    state: State, request: api.SubmitTasksRequest, caller: Caller
) -> Steps[api.SubmitTasksResponse]:
    ids, _ = yield from intake.submit(state, state.project(request.project), request.specs, caller.actor)
    return api.SubmitTasksResponse(task_ids=ids, created_at=timestamp(state.now))


@command(api.StreamSubmissionsRequest)
def submit_once(
    state: State, request: api.StreamSubmissionsRequest, caller: Caller
) -> Steps[api.StreamSubmissionsResponse]:
    """Only a resent request costs a lookup. Its receipt then stays in memory, because the first
    sending may have been held up somewhere and still arrive."""
    key = f"{request.project}/{request.request_id}"
    receipt = state.shelf(RECEIPTS).get(key)
    if receipt is None and request.resent:
        receipt = yield from recall.find_document(state, RECEIPTS, key)
    if receipt is not None:
        return receipt

    project = state.project(request.project)
    ids, refusals = yield from intake.submit(state, project, request.specs, caller.actor, request.independent)
    receipt = api.StreamSubmissionsResponse(
        request_id=request.request_id,
        task_ids=ids,
        created_at=timestamp(state.now),
        refusals={index: error.to_refusal() for index, error in refusals.items()},
    )
    if request.resent:
        state.save(RECEIPTS, key, receipt)
        state.deadlines.set("receipt", key, state.now + DAY)
    else:
        state.archive(RECEIPTS, key, receipt, expires_at=state.now + DAY)
    return receipt


@on_deadline("receipt")
def drop_receipt(state: State, key: str) -> None:
    state.delete(RECEIPTS, key)


@on_restore
def restore_receipts(state: State) -> None:
    for key, receipt in state.shelf(RECEIPTS).items():
        state.deadlines.set("receipt", key, seconds(receipt.created_at) + DAY)
