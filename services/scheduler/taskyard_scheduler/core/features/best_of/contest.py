"""An unfinished task with best_of: making its candidates, hearing of their ends, and ending it."""

from typing import Self

from taskyard.v1 import event_pb2 as events
from taskyard.v1.event_pb2 import Event
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CANCELLED,
    FAILURE_CODE_UNANSWERED,
    Failure,
    Progress,
    Task,
    TaskSpec,
)
from taskyard_common.candidates import BEST_OF_EXECUTOR, BEST_OF_LABEL, PICK_EXECUTOR, has_passed
from taskyard_common.internal.v1.best_of_pb2 import StoredCandidate
from taskyard_common.models import hand_to
from taskyard_scheduler.core.features.best_of import pacing
from taskyard_scheduler.core.model import ids, phases
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FINISHED, PENDING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.tasks import allowed_hosts, budgets, lifecycle, questions, readiness
from taskyard_scheduler.core.tasks.candidates import BEST_OF

# The task itself has these, for all of its candidates.
_NOT_INHERITED = (
    "pull_request",
    "approval",
    "approval_reason",
    "budget",
    "idempotency_key",
    "name",
    "start_at",
)
_NO_NEWS = (events.EVENT_TYPE_PICKED_UP, events.EVENT_TYPE_PROGRESS)


class Contest:
    def __init__(self, state: State, task: TaskRecord) -> None:
        self.state, self.task = state, task
        self.stored = state.documents(BEST_OF)[task.id]
        self.places = self.stored.candidates

    @classmethod
    def around(cls, state: State, task: TaskRecord) -> Self | None:
        """The undecided one that this task stands for, or is a candidate in."""
        owner = state.tasks.get(task.noted.best_of)
        if owner is None or owner.id not in state.documents(BEST_OF):
            return None
        contest = cls(state, owner)
        return contest if task is owner or contest.place_of(task) else None

    def place_of(self, candidate: TaskRecord) -> StoredCandidate | None:
        return next((each for each in self.places if each.seq == candidate.seq), None)

    def working(self) -> list[TaskRecord]:
        found = (self.state.tasks.get(each.seq) for each in self.places)
        return [each for each in found if each is not None and each.status not in FINISHED]

    def save(self) -> None:
        self.state.save(BEST_OF, self.task.id, self.stored)

    def advance(self, *, paced: bool = False) -> None:
        """Make the candidates that are due, or decide if all have ended."""
        state, task = self.state, self.task
        if phases.wait_of(state, task) not in (phases.CANDIDATES, phases.PICK):
            return
        if overspent := budgets.overspent(task):
            for candidate in self.working():
                lifecycle.stop(state, candidate, overspent)
        elif due := [number for number, place in enumerate(self.places) if not place.seq]:
            if paced and not pacing.may_launch(state, task, self.stored.spec, len(due)):
                return
            for number in due:
                self._launch(number, self.places[number])
        if any(place.seq and not place.ended.status for place in self.places):
            task.executor = BEST_OF_EXECUTOR
            state.touch(task)
        else:
            self._decide(overspent)

    def _launch(self, number: int, place: StoredCandidate) -> None:
        state, task, asked = self.state, self.task, self.stored.spec
        spec = TaskSpec()
        spec.CopyFrom(asked)
        for field in _NOT_INHERITED:
            spec.ClearField(field)  # type: ignore[arg-type]
        executors = [asked.executor, *asked.candidate_executors]
        hand_to(spec, executors[number % len(executors)], asked)
        spec.labels[BEST_OF_LABEL] = task.id
        candidate = lifecycle.create(state, task.project, spec, f"best-of {task.short_id}")
        notes, own = candidate.edit_notes(), task.edit_notes().task
        notes.best_of, notes.has_dependencies = task.seq, bool(spec.after)
        state.changes.dependencies += [
            (candidate.seq, order, ids.candidates(id)[0]) for order, id in enumerate(spec.after)
        ]
        # One that takes another's place goes on from its work. The task's own checkpoint is what it follows.
        if (start := place.ended if place.ended.HasField("checkpoint") else own).HasField("checkpoint"):
            notes.task.checkpoint.CopyFrom(start.checkpoint)
        told = place.ended.amendments
        notes.task.amendments.extend([*told, *(each for each in own.amendments if each not in told)])
        if own.decision.approved:  # So that no node's prompt guard asks again.
            notes.task.decision.CopyFrom(own.decision)
        notes.task.answered.extend(place.ended.answered)
        allowed_hosts.pass_on(state, task, candidate)
        if node := state.nodes.get(place.ended.node_id):  # A later checkpoint would delete this one's files.
            node.parting.pop(place.parting_token, None)
        place.Clear()
        place.seq, own.candidates.task_ids[number : number + 1] = candidate.seq, [candidate.id]
        task.started_at = task.started_at or state.now
        readiness.admit(state, candidate)
        self.save()

    def hear_of(self, candidate: TaskRecord) -> None:
        place = self.place_of(candidate)
        if place is None or (candidate.status in FINISHED) == bool(place.ended.status):
            return
        place.ClearField("ended")
        if candidate.status in FINISHED:
            remember(place, candidate, candidate.result)
            ended = sum(bool(each.ended.status) for each in self.places)
            self.announce(f"{ended} of {len(self.places)} candidates have ended")
        self.save()

    def announce(self, step: str, actor: str = "") -> None:
        if self.task.status == PENDING:
            move(
                self.state,
                self.task,
                events.EVENT_TYPE_PROGRESS,
                Event(actor=actor, progress=Progress(step=step)),
            )

    def _decide(self, overspent: Failure | None) -> None:
        completed = [each for each in self.places if each.seq and each.ended.status == COMPLETED]
        passed = [each for each in completed if has_passed(each.ended)]
        if len(passed) == 1:
            self.win(passed[0], "")
        elif not completed:
            self._fail(overspent)
        elif self.task.executor != PICK_EXECUTOR:
            self.task.executor = PICK_EXECUTOR
            move(self.state, self.task, events.EVENT_TYPE_PICK_NEEDED, Event(message=self.tally()))

    def tally(self) -> str:
        passed = sum(has_passed(each.ended) for each in self.places)
        doubtful = sum(each.ended.status == COMPLETED for each in self.places) - passed
        more = f", and {doubtful} passed only by changing the checks" * bool(doubtful)
        return f"{passed} of {len(self.places)} candidates passed{more}"

    def win(self, place: StoredCandidate, actor: str) -> None:
        state, task, winner = self.state, self.task, place.ended
        why = "was picked" if actor else "won as the only one to pass"
        self.announce(f"Candidate {winner.id[: ids.SHORT_LENGTH]} {why}", actor)
        own = task.edit_notes().task
        own.candidates.winner_id, own.candidates.picked_by = winner.id, actor
        own.ClearField("checkpoint")
        if winner.HasField("checkpoint"):
            own.checkpoint.CopyFrom(winner.checkpoint)
        task.executor, task.node_id = winner.executor, winner.node_id
        task.result, task.due_at, task.wake_at = winner.result.SerializeToString(), 0.0, 0.0
        move(state, task, events.EVENT_TYPE_PICKED_UP)
        lifecycle.complete(state, task)

    def _fail(self, overspent: Failure | None) -> None:
        failures = [each.ended.failure for each in self.places]
        first = overspent or min(failures, key=lambda each: each.code == FAILURE_CODE_CANCELLED)
        failure = Failure(code=first.code, message=f"No candidate completed. {first.message}")
        by_hand = not overspent and all(each.ended.status == CANCELLED for each in self.places)
        event = events.EVENT_TYPE_CANCELLED if by_hand else events.EVENT_TYPE_FAILED
        if failure.code == FAILURE_CODE_UNANSWERED:  # So that the task can still be answered.
            asked = [each.ended.question for each in self.places if each.ended.HasField("question")]
            questions.show(self.state, self.task, asked)
        lifecycle.give_up(self.state, self.task, failure, event)

    def take_answer(self, question: Question) -> None:
        """For the task that will take the place of the candidate that asked."""
        for place in self.places:
            if place.ended.id == question.task_id:
                place.ended.answered.append(question)
        self.save()
        self.task.edit_notes().task.answered.append(question)
        said = Event(actor=question.answer.actor, message=question.answer.text, question=question)
        move(self.state, self.task, events.EVENT_TYPE_ANSWERED, said)

    def close(self) -> None:
        task = self.task
        is_won = task.status == COMPLETED
        reason = "another candidate was picked" if is_won else "its task has ended"
        for candidate in self.working():
            lifecycle.cancel(self.state, candidate, f"best-of {task.short_id}", reason, keep_work=not is_won)
        self.state.delete(BEST_OF, task.id)


def remember(place: StoredCandidate, candidate: TaskRecord, result: bytes | None) -> None:
    """A finished task leaves memory, and a win by itself can read nothing from the store."""
    ended = Task(
        id=candidate.id, status=candidate.status, executor=candidate.executor, node_id=candidate.node_id
    )
    ended.MergeFrom(candidate.noted.task)
    if candidate.status == COMPLETED:
        ended.result.MergeFromString(result or b"")
    place.seq = candidate.seq
    place.ended.CopyFrom(ended)


def start(state: State, seq: int) -> None:
    task = state.tasks.get(seq)
    if task is not None and task.status == PENDING and (contest := Contest.around(state, task)):
        contest.advance(paced=True)


def resume(state: State, _: str) -> None:
    for seq in pacing.turns(state):
        start(state, seq)


def listen(state: State, rows: list[EventRow]) -> None:
    if not state.documents(BEST_OF):
        return
    due: dict[TaskRecord, Contest] = {}
    for _, seq, _, event, *_ in rows:
        task = state.tasks[seq]
        is_news = task.notes is not None and (event not in _NO_NEWS or task.notes.HasField("ending"))
        if is_news and (contest := Contest.around(state, task)):
            contest.hear_of(task)
            due[contest.task] = contest
    for task, contest in due.items():
        if task.status not in FINISHED:
            contest.advance(paced=True)
        if task.status in FINISHED:
            contest.close()
