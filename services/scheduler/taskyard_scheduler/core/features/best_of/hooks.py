"""How the commands on tasks treat a task with best_of, and its candidates."""

from collections.abc import Callable, Iterable, Iterator

from taskyard._support.times import timestamp
from taskyard.errors import denied, failed_precondition
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import Blocker, Budget
from taskyard_common.candidates import PICK_EXECUTOR
from taskyard_common.internal.v1.best_of_pb2 import StoredCandidate
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.best_of.contest import Contest, remember
from taskyard_scheduler.core.model import ids, phases
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FAILED, PENDING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import Amended, Explain, RetryPlan
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import budgets, candidates, lifecycle, readiness, spec_edits
from taskyard_scheduler.core.tasks.attachments import attach
from taskyard_scheduler.core.tasks.commands import amend

# These clear by themselves, so a candidate that waits for them is not stuck.
_TRANSIENT = (tasks.BLOCKER_KIND_SLOTS, tasks.BLOCKER_KIND_BACKOFF, tasks.BLOCKER_KIND_CONCURRENCY_KEY)


def blockers(state: State, task: TaskRecord, explain: Explain) -> Iterator[Blocker]:
    """Any candidate that is stuck, and then how far they have come."""
    contest, name = Contest(state, task), task.short_id
    if task.executor == PICK_EXECUTOR:
        yield Blocker(
            kind=phases.PICK.blocker,
            message=f"It waits for a pick: {contest.tally()}",
            remedy=f"Run `taskyard compare {name}`, then `taskyard pick {name} NUMBER`",
            task_ids=[each.ended.id for each in contest.places if each.ended.status == COMPLETED],
        )
        return
    working = contest.working()
    for candidate in working:
        if candidate.status == PENDING and (blocker := next(explain(candidate))).kind not in _TRANSIENT:
            blocker.message = f"Its candidate {candidate.short_id}: {blocker.message}"
            blocker.task_ids[:] = [candidate.id]
            yield blocker
    if phases.wait_of(state, task) is phases.CANDIDATES:
        yield Blocker(
            kind=phases.CANDIDATES.blocker,
            message=f"{len(working)} of its {len(contest.places)} candidates have not ended",
            remedy=f"See them with `taskyard compare {name}`",
            task_ids=[each.id for each in working],
        )


def adapt_remedy(task: TaskRecord, remedy: str) -> str:
    if task.has_candidates and task.status == FAILED and task.noted.task.candidates.task_ids:
        spent = task.noted.task.failure.code == tasks.FAILURE_CODE_BUDGET_EXCEEDED
        return remedy if spent else "See `taskyard compare ID`, then amend a candidate or `taskyard retry ID`"
    return remedy


def check_follow(task: TaskRecord) -> None:
    if task.has_candidates and task.status == FAILED:
        name = task.short_id
        raise failed_precondition(
            f"No candidate of task {name} completed: go on from one in `taskyard compare {name}`, "
            f"or run `taskyard retry {name}`"
        )


def check_amend(state: State, task: TaskRecord) -> None:
    check_follow(task)


def check_assign(task: TaskRecord) -> None:
    if task.has_candidates:
        raise failed_precondition(f"Task {task.short_id} runs on no node: assign one of its candidates")


def take_amendment(
    state: State, task: TaskRecord, request: api.AmendTaskRequest, caller: Caller
) -> Amended | None:
    """Until one wins, a candidate that has ended goes on in a new task, which takes its place."""
    if (contest := Contest.around(state, task)) is None:
        return None
    owner, is_whole = contest.task, task is contest.task
    working = contest.working() if is_whole else []
    places = contest.places if is_whole else [contest.place_of(task)]
    ended = [each for each in places if each is not None and each.ended.status in (COMPLETED, FAILED)]
    if (working or ended or not is_whole) and readiness.needs_approval(owner) and not caller.may_approve:
        raise denied(f"Task {owner.short_id} runs on an approval: only someone who may approve can amend it")
    if not (is_whole or ended):
        return None
    if failure := budgets.overspent(owner):
        raise failed_precondition(f"{failure.message}: pick a candidate, or submit a new task")
    if request.attachments and (working or not is_whole):
        raise failed_precondition(
            f"Files go to all candidates, while none works: amend task {owner.short_id} when they have ended"
        )
    for candidate in working:
        amend.check_amendment(state, candidate, request.text, caller)
    amend.check_amendment(state, owner, request.text, caller)
    if request.attachments:
        attach(contest.stored.spec, request.attachments)
        spec_edits.replace_spec(state, owner, contest.stored.spec)
    deliveries = [amend.add_amendment(state, each, request.text, caller) for each in working]
    if is_whole:
        amend.add_amendment(state, owner, request.text, caller)
    for place in ended:
        place.seq = 0
        place.ended.amendments.add(text=request.text, actor=caller.actor, time=timestamp(state.now))
    contest.save()
    contest.advance()
    if not is_whole:
        return api.AMEND_DELIVERY_FOLLOW_UP, state.tasks.get(ended[0].seq, owner)
    return min(deliveries, default=api.AMEND_DELIVERY_AT_START), owner


def plan_retry(state: State, asked: list[TaskRecord], budget: Budget | None) -> Reading[RetryPlan]:
    """Retrying a candidate of a task that has failed retries that task."""
    own = [task for task in asked if task.noted.best_of and not task.has_candidates]
    yield from reads.load_tasks(state, (task.noted.best_of for task in own))
    owners = {
        task: owner
        for task in own
        if (owner := state.tasks.get(task.noted.best_of))
        # One that waits to make its candidates anew has been retried already, and says so.
        and (owner.status in (FAILED, CANCELLED) or owner.wake_at > state.now)
    }
    return RetryPlan(owners, list(owners.values()), {}, lambda lapsed: None)


def plan_revival(state: State, revived: list[TaskRecord]) -> Reading[Callable[[], None]]:
    """Completed candidates keep their places. The others go on from their checkpoints, in new tasks."""
    if not (own := [task for task in revived if task.has_candidates]):
        return lambda: None
    seqs = {task: [ids.candidates(id)[0] for id in task.noted.task.candidates.task_ids] for task in own}
    earlier = [seq for each in seqs.values() for seq in each]
    yield from reads.load_tasks(state, earlier)
    results = (yield StoreRead(results=earlier)).results
    specs = yield from spec_edits.load_specs(own)

    def reopen() -> None:
        for task, spec in zip(own, specs, strict=True):
            spec.budget.CopyFrom(task.scheduling.fields.budget)
            places = candidates.expect(state, task, spec).candidates
            for place, seq in zip(places, seqs[task], strict=False):
                if candidate := state.tasks.get(seq):
                    _restore(place, candidate, results.get(seq))
            if seqs[task]:
                task.wake_at = state.now + lifecycle.PARTING_SECONDS if _any_parting(state, places) else 0.0

    return reopen


def _restore(place: StoredCandidate, candidate: TaskRecord, result: bytes | None) -> None:
    remember(place, candidate, result)
    if candidate.status != COMPLETED:
        place.seq, place.parting_token = 0, candidate.token


def _any_parting(state: State, places: Iterable[StoredCandidate]) -> bool:
    return any(lifecycle.is_parting(state, each.ended.node_id, each.parting_token) for each in places)


def take_last_checkpoint(state: State, candidate: TaskRecord) -> None:
    """For a retry that came while a cancelled candidate was saving its work."""
    owner = state.tasks.get(candidate.noted.best_of)
    if owner is None or (contest := Contest.around(state, owner)) is None:
        return
    if not (place := next((each for each in contest.places if each.parting_token == candidate.token), None)):
        return
    if candidate.noted.task.HasField("checkpoint"):
        place.ended.checkpoint.CopyFrom(candidate.noted.task.checkpoint)
        contest.save()
    if owner.wake_at and not _any_parting(state, contest.places):
        owner.wake_at = 0.0
        readiness.admit(state, owner)
        state.touch(owner)
