"""What the calls on many tasks share: each task's own outcome, and a filter's pages."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from taskyard._support.limits import MAX_BULK_TASKS, MIB
from taskyard.errors import TOO_MANY, TaskyardError
from taskyard.v1 import task_service_pb2 as api
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading

Request = api.CancelTasksRequest | api.ApproveTasksRequest | api.RejectTasksRequest | api.RetryTasksRequest
Response = TypeVar(
    "Response",
    api.CancelTasksResponse,
    api.ApproveTasksResponse,
    api.RejectTasksResponse,
    api.RetryTasksResponse,
)
# By the id that the request gave.
Named = Mapping[str, TaskRecord]
Refusals = dict[str, TaskyardError]

# This keeps the answer within what a client accepts.
_EXPLAINED_BYTES = MIB


def act_on_each(
    state: State,
    request: Request,
    response: Response,
    check: Callable[[str, TaskRecord], TaskRecord | None],
    act: Callable[[list[TaskRecord]], None],
) -> Reading[Response]:
    """`check` refuses a task, or gives the one to act on, if any. All are checked before any changes."""

    def carry_out(named: Named) -> Reading[Refusals]:
        yield from ()  # It reads nothing.
        refusals, targets = {}, dict[TaskRecord, None]()
        for id, task in named.items():
            try:
                if target := check(id, task):
                    targets[target] = None
            except TaskyardError as error:
                refusals[id] = error.with_traceback(None)
        act(list(targets))
        return refusals

    return (yield from answer(state, request, response, carry_out))


def answer(
    state: State, request: Request, response: Response, carry_out: Callable[[Named], Reading[Refusals]]
) -> Reading[Response]:
    """With a filter, the gateway has filled in the ids, and as many are taken as one commit can bear."""
    ids, is_paged = request.ids[:MAX_BULK_TASKS], request.HasField("filter")
    found = yield from reads.find_each(state, request.project, ids)
    while True:
        try:
            named = {id: task for id in ids if isinstance(task := found[id], TaskRecord)}
            found.update((yield from carry_out(named)))
            break
        except TaskyardError as error:
            if not (is_paged and error.reason == TOO_MANY and len(ids) > 1):
                raise
            ids = ids[: max(len(ids) // 10, 1)]
    _report(response, ids, found)
    if len(ids) < len(request.ids):
        response.next_page_token = ids[-1]
    return response


def _report(response: Response, ids: Sequence[str], found: Mapping[str, TaskRecord | TaskyardError]) -> None:
    room = _EXPLAINED_BYTES
    for id in ids:
        if isinstance(outcome := found[id], TaskRecord):
            response.task_ids.append(outcome.id)
            continue
        refusal = outcome.to_refusal()
        if (room := room - refusal.ByteSize()) < 0:
            refusal = api.Refusal(code=refusal.code, reason=refusal.reason, message=refusal.reason)
        response.refused.add(id=id, refusal=refusal)
