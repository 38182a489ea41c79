"""Choosing a candidate."""

from collections.abc import Sequence

from taskyard.errors import failed_precondition, invalid, quoted
from taskyard.v1 import task_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.best_of.contest import Contest
from taskyard_scheduler.core.model.ids import SHORT_LENGTH
from taskyard_scheduler.core.model.record import COMPLETED, FINISHED, wrong_status
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead


def pick(state: State, request: api.PickCandidateRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    named = yield from reads.find_task(state, request.project, request.id)
    yield from reads.load_tasks(state, filter(None, [named.noted.best_of]))
    if (task := state.tasks.get(named.noted.best_of)) is None:
        raise failed_precondition(f"Task {named.short_id} is no candidate and has none: see --best-of")
    name, known = task.short_id, task.noted.task.candidates
    if named is task and not request.candidate:
        raise invalid(
            f"Task {name} has several candidates: see `taskyard compare {name}`, "
            f"and name one, as in `taskyard pick {name} 1`"
        )
    number = _number_of(request.candidate or named.id, known.task_ids, name)
    chosen = known.task_ids[number]
    if task.status == COMPLETED and known.winner_id != chosen:
        raise failed_precondition(
            f"Task {name} has completed with the candidate {known.winner_id[:SHORT_LENGTH]}: "
            f"to use this one all the same, run `taskyard merge {chosen[:SHORT_LENGTH]}`"
        )
    if task.status != COMPLETED:
        if task.status in FINISHED:
            raise wrong_status(task, f"run `taskyard retry {name}` first")
        if task.held:
            raise failed_precondition(f"Task {name} awaits approval: run `taskyard approve {name}` first")
        contest = Contest(state, task)
        if not (place := contest.places[number]).seq or place.ended.status != COMPLETED:
            raise failed_precondition(
                f"Candidate {chosen[:SHORT_LENGTH]} has not completed: see `taskyard compare {name}`"
            )
        contest.win(place, caller.actor)
    return WithTask(api.PickCandidateResponse(), task.seq)


def _number_of(candidate: str, ids: Sequence[str], task: str) -> int:
    numbers = {str(number + 1): number for number in range(len(ids))}
    if candidate in numbers:
        return numbers[candidate]
    found = [number for number, id in enumerate(ids) if len(candidate) > 1 and id.startswith(candidate)]
    if len(found) != 1:
        raise invalid(f"{quoted(candidate)} is not one candidate of {task}: see `taskyard compare {task}`")
    return found[0]
