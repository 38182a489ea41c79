"""Putting a completed task's commit in the merge queue."""

from taskyard.errors import not_now
from taskyard.internal.v1.link_pb2 import Caller
from taskyard.internal.v1.pipelines_pb2 import Answer
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard_scheduler.core import backlog, recall, respec
from taskyard_scheduler.core.pipelines.delivery import delivery_of
from taskyard_scheduler.core.pipelines.steps import create_step
from taskyard_scheduler.core.recall import Recall, Steps
from taskyard_scheduler.core.record import COMPLETED, status_name
from taskyard_scheduler.core.registry import WithTask, command
from taskyard_scheduler.core.state import State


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
