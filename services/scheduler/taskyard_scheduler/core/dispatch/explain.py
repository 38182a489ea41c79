"""Where a task stands."""

from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_OUTPUT,
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_MERGE_CONFLICT,
    STAGE_DELIVER,
    FailureCode,
)
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.dispatch.blockers import Explainer
from taskyard_scheduler.core.model.phases import phase_of
from taskyard_scheduler.core.model.record import COMPLETED, PENDING, PROCESSING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks.retries import FAILURES

# A delivery has no agent to repair these, and no spec to correct.
_UNLANDABLE = (FAILURE_CODE_INVALID_TASK, FAILURE_CODE_MERGE_CONFLICT)


def explain(
    state: State, request: api.ExplainTaskRequest, caller: Caller
) -> Reading[api.ExplainTaskResponse]:
    task = yield from reads.find_task(state, request.project, request.id)
    response = api.ExplainTaskResponse(task_id=task.id, status=task.status, phase=phase_of(state, task))
    if task.status == PENDING:
        response.blockers.extend(Explainer(state).blockers(task))
        response.summary, response.remedy = response.blockers[0].message, response.blockers[0].remedy
    elif task.status == PROCESSING:
        response.summary = _running(state, task)
    elif task.status == COMPLETED:
        response.summary = "It has completed"
    else:
        failure = task.noted.task.failure
        response.summary = failure.message
        response.remedy = _remedy(task, failure.code).replace(" ID", f" {task.short_id}")
    return response


def _remedy(task: TaskRecord, code: FailureCode.ValueType) -> str:
    remedy = FAILURES[code][1]
    if code in _UNLANDABLE and task.noted.step.stage == STAGE_DELIVER:
        remedy = "Merge by hand, or remove the cause and run `taskyard retry ID`"
    elif code == FAILURE_CODE_INVALID_OUTPUT and task.noted.pipeline:  # The schema is not the user's.
        remedy = (
            "Read `taskyard logs ID`, then `taskyard retry ID`, "
            "or run the pipeline again with a stronger --planner or --reviewer"
        )
    if task.is_pipeline:  # Its steps have the logs.
        remedy = remedy.replace("taskyard logs", "taskyard pipeline conversation")
    return remedy


def _running(state: State, task: TaskRecord) -> str:
    attempt = f"Attempt {task.attempts} of {task.scheduling.max_attempts}"
    if task.account is None:
        return (
            f"{attempt} is with an outside agent, which has {max(task.wake_at - state.now, 0):.0f} s to call"
        )
    node = state.nodes[task.node_id]
    running = f"{attempt} runs on node {node.name or node.id} with {task.executor}"
    if node.connection is None:
        return f"{running}; the node is out of touch and has {node.lease_until - state.now:.0f} s to return"
    return running
