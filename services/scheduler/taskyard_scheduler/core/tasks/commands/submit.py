"""The three ways to submit."""

from collections import Counter, defaultdict
from itertools import islice
from operator import attrgetter

from taskyard._support.limits import MIB
from taskyard._support.times import seconds, timestamp
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import Task
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.phases import Phase, phase_of
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.record import PENDING
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import intake

RECEIPTS = Kind("receipt", api.StreamSubmissionsResponse)
MOST_RECEIPT_BYTES = 16 * MIB  # In memory, for each project.
_RECEIPT_BYTES = 1000


def submit_one(
    state: State, request: api.SubmitTaskRequest, caller: Caller
) -> Reading[api.SubmitTaskResponse]:
    (id,), _ = yield from intake.submit(state, state.project(request.project), [request.spec], caller.actor)
    record = state.tasks[state.last_task]
    task = Task(
        id=id,
        project=request.project,
        status=record.status,
        phase=phase_of(state, record),
        spec=request.spec,
        executor=record.executor,
        created_at=timestamp(state.now),
        created_by=caller.actor,
        version=1,
        failure=None if record.status == PENDING else record.noted.task.failure,
    )
    return api.SubmitTaskResponse(task=task)


def submit_batch(
    state: State, request: api.SubmitTasksRequest, caller: Caller
) -> Reading[api.SubmitTasksResponse]:
    ids, _ = yield from intake.submit(state, state.project(request.project), request.specs, caller.actor)
    return api.SubmitTasksResponse(task_ids=ids, created_at=timestamp(state.now))


def submit_once(
    state: State, request: api.StreamSubmissionsRequest, caller: Caller
) -> Reading[api.StreamSubmissionsResponse]:
    """Only a resent request costs a lookup. Its receipt then stays in memory, because the first
    sending may have been held up somewhere and still arrive."""
    key = f"{request.project}/{request.request_id}"
    receipt = state.documents(RECEIPTS).get(key)
    if receipt is None and request.resent:
        receipt = yield from reads.find_document(state, RECEIPTS, key)
    if receipt is not None:
        return receipt

    project = state.project(request.project)
    ids, refusals = yield from intake.submit(state, project, request.specs, caller.actor, request.independent)
    receipt = api.StreamSubmissionsResponse(
        request_id=request.request_id,
        task_ids=ids,
        created_at=timestamp(state.now),
        refusals={index: error.to_refusal() for index, error in refusals.items()},
        phases=_phases_unless_queued(state, ids, len(ids) - len(refusals)),
    )
    if request.resent:
        state.save(RECEIPTS, key, receipt)
        _keep(state, key, receipt)
    else:
        state.archive(RECEIPTS, key, receipt, expires_at=state.now + DAY)
    return receipt


def _phases_unless_queued(state: State, ids: list[str], created: int) -> dict[int, Phase]:
    """By index, for the tasks that were created last. A refused spec has an empty id."""
    tasks = list(islice(reversed(state.tasks.values()), created))
    if all(map(attrgetter("lane"), tasks)):
        return {}
    phases = {task.id: phase_of(state, task) for task in tasks if task.lane is None}
    return {index: phases[id] for index, id in enumerate(ids) if id in phases}


class _Kept:
    """By project, the sizes of the receipts in memory, oldest first, and their sum."""

    def __init__(self) -> None:
        self.sizes = defaultdict[str, dict[str, int]](dict)
        self.totals = Counter[str]()


def _keep(state: State, key: str, receipt: api.StreamSubmissionsResponse) -> None:
    kept, project = state.extension(_Kept), key.partition("/")[0]
    kept.sizes[project][key] = size = receipt.ByteSize() + _RECEIPT_BYTES
    kept.totals[project] += size
    state.deadlines.set("receipt", project, seconds(receipt.created_at) + DAY)
    if kept.totals[project] > MOST_RECEIPT_BYTES:
        drop_receipts(state, project)


def drop_receipts(state: State, project: str) -> None:
    """Those that are a day old go. While there are too many, the oldest are left to the store."""
    kept = state.extension(_Kept)
    while sizes := kept.sizes[project]:
        receipt = state.documents(RECEIPTS)[key := next(iter(sizes))]
        if (expiry := seconds(receipt.created_at) + DAY) <= state.now:
            state.delete(RECEIPTS, key)
        elif kept.totals[project] > MOST_RECEIPT_BYTES:
            state.archive(RECEIPTS, key, receipt, expires_at=expiry)
        else:
            state.deadlines.set("receipt", project, expiry)
            return
        kept.totals[project] -= sizes.pop(key)


def restore_receipts(state: State) -> None:
    for key, receipt in sorted(
        state.documents(RECEIPTS).items(), key=lambda pair: seconds(pair[1].created_at)
    ):
        _keep(state, key, receipt)
