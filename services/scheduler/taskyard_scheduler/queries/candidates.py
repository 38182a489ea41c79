"""Reading a task with best_of together with its candidates."""

from typing import Any

from taskyard.errors import failed_precondition
from taskyard.redaction import start_of
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import Task
from taskyard_common.candidates import BEST_OF_LABEL
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.record import COMPLETED
from taskyard_scheduler.core.tasks.briefs import shorten
from taskyard_scheduler.queries.tasks import explained
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import tasks as stored
from taskyard_scheduler.store.base import Store

_OUTPUT_CHARACTERS = 4000
_MOST_FILES = 100


async def compare(
    replica: Replica, request: api.CompareCandidatesRequest, caller: Caller
) -> api.CompareCandidatesResponse:
    store = replica.store
    (task,) = explained(replica, [await stored.find_whole(store, request.project, request.id)])
    if owner := task.spec.labels.get(BEST_OF_LABEL):
        (task,) = explained(replica, [await stored.find_whole(store, request.project, owner)])
    if not task.spec.best_of:
        name = task.id[: ids.SHORT_LENGTH]
        raise failed_precondition(f"Task {name} is no candidate and has none: see --best-of")
    seqs = [ids.candidates(id)[0] for id in task.candidates.task_ids]
    candidates = explained(replica, await stored.read_rows(store, seqs, brief=True))
    return api.CompareCandidatesResponse(task=_cut(task), candidates=map(_cut, candidates))


async def doer_of(store: Store, summary: Any) -> Any:
    """The summary of the task whose log and files stand for this one's: its winner, or else itself."""
    if summary.status != COMPLETED or summary.runs:
        return summary
    task = stored.task_from(await stored.find_whole(store, summary.project, summary.id))
    return (await stored.summaries(store, [task.candidates.winner_id])).get(
        task.candidates.winner_id, summary
    )


def _cut(task: Task) -> Task:
    """So that nine of them fit in one answer."""
    shorten(task.spec)
    task.spec.ClearField("git")
    task.ClearField("amendments")
    task.ClearField("checkpoint")
    if task.HasField("result"):
        result = task.result
        result.output = start_of(result.output, _OUTPUT_CHARACTERS)
        result.ClearField("data")
        for check in (*result.receipt.checks, *result.receipt.original_checks):
            check.ClearField("output_tail")
        for paths in (result.files_changed, result.line.files_changed, result.receipt.changed_check_files):
            del paths[_MOST_FILES:]
    return task
