"""Where a task stands."""

from itertools import islice

from taskyard.v1 import task_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.dispatch.blockers import Explainer, question_blocker
from taskyard_scheduler.core.model.phases import phase_of
from taskyard_scheduler.core.model.record import COMPLETED, PENDING, PROCESSING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks.retries import FAILURES


def explain(
    state: State, request: api.ExplainTaskRequest, caller: Caller
) -> Reading[api.ExplainTaskResponse]:
    task = yield from reads.find_task(state, request.project, request.id)
    response = api.ExplainTaskResponse(task_id=task.id, status=task.status, phase=phase_of(state, task))
    if task.status == PENDING:
        response.blockers.extend(Explainer(state).blockers(task))
        response.summary, response.remedy = response.blockers[0].message, response.blockers[0].remedy
    elif task.status == PROCESSING and task.has_question:
        response.blockers.append(blocker := question_blocker(state, task))
        response.summary, response.remedy = blocker.message, blocker.remedy
    elif task.status == PROCESSING:
        response.summary = _running(state, task)
    elif task.status == COMPLETED:
        response.summary = "It has completed"
    else:
        failure = task.noted.task.failure
        response.summary = failure.message
        remedy = FAILURES[failure.code].remedy
        for adapt in hooks(state).adapt_remedy:
            remedy = adapt(task, remedy)
        response.remedy = remedy.replace(" ID", f" {task.short_id}")
    return response


def _running(state: State, task: TaskRecord) -> str:
    attempt = f"Attempt {task.attempts} of {task.scheduling.max_attempts}"
    if task.account is None:
        return (
            f"{attempt} is with an outside agent, which has {max(task.wake_at - state.now, 0):.0f} s to call"
        )
    node = state.nodes[task.node_id]
    running = f"{attempt} runs on node {node.name or node.id} with {task.executor}"
    if task.token not in islice(node.running, node.slots):
        running = f"{attempt} is on node {node.name or node.id}, and starts as soon as a slot there is free"
    if node.connection is None:
        return f"{running}; the node is out of touch and has {node.lease_until - state.now:.0f} s to return"
    return running
