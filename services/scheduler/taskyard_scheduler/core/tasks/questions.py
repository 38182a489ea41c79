"""A task's open question, and its copy on the pipeline, best-of task or delivery that waits for it."""

from taskyard._support.limits import DEFAULT_ANSWER_SECONDS, MAX_QUESTIONS
from taskyard._support.times import seconds, timestamp
from taskyard.v1.event_pb2 import EVENT_TYPE_ANSWERED, EVENT_TYPE_ASKED, Event
from taskyard.v1.question_pb2 import Answer, Question
from taskyard.v1.task_pb2 import FAILURE_CODE_UNANSWERED, STAGE_DELIVER, Failure
from taskyard_scheduler.core.model.record import PENDING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.tasks import allowed_hosts, readiness

# A pipeline passes this many of its latest answers on to its later steps.
_PASSED_ON = 10


class Asking(dict[int, TaskRecord]):
    """The unfinished tasks that have a question of their own."""


def restore(state: State) -> None:
    for task in state.tasks.values():
        if task.has_question and task.noted.task.question.task_id == task.id:
            _watch(state, task)


def find_answered(task: TaskRecord, question_id: str) -> Question | None:
    return next((each for each in task.noted.task.answered if each.id == question_id), None)


def ask(state: State, task: TaskRecord, question: Question) -> None:
    """Take a running task's question. A node sends it again until it has the answer."""
    own = task.edit_notes().task
    is_known = question.id == own.question.id or find_answered(task, question.id)
    if is_known or sum(each.task_id == task.id for each in own.answered) >= MAX_QUESTIONS:
        return
    withdraw(state, task)
    own.question.CopyFrom(question)
    own.question.ClearField("answer")
    own.question.task_id = task.id
    own.question.asked_at.CopyFrom(timestamp(state.now))
    _open(state, task)
    if not task.scheduling.fields.no_questions:
        for each in filter(None, (task, _shown_by(state, task))):
            move(state, each, EVENT_TYPE_ASKED, Event(message=question.text, question=own.question))


def answer(state: State, task: TaskRecord, text: str, actor: str) -> Question:
    """Record the answer to an unfinished task's own question, and let the task go on."""
    own = task.edit_notes().task
    own.answered.append(own.question)
    question = own.answered[-1]
    question.answer.CopyFrom(Answer(text=text, actor=actor, time=timestamp(state.now)))
    withdraw(state, task)
    shown_by = _shown_by(state, task)
    for each in filter(None, (task, shown_by)):
        move(state, each, EVENT_TYPE_ANSWERED, Event(actor=actor, message=text, question=question))
    if shown_by and question.topic:
        allowed_hosts.pass_on(state, task, shown_by)
    elif shown_by:
        passed_on = shown_by.edit_notes().task.answered
        passed_on.append(question)
        if len(places := [place for place, each in enumerate(passed_on) if not each.topic]) > _PASSED_ON:
            del passed_on[places[0]]
    if task.status == PENDING:
        readiness.admit(state, task)
    elif task.account is not None and (connection := state.nodes[task.node_id].connection):
        state.outbound(connection).message.answers.add(attempt_token=task.token, question=question)
    return question


def withdraw(state: State, task: TaskRecord) -> None:
    if not task.has_question:
        return
    notes = task.edit_notes()
    notes.task.ClearField("question")
    notes.ClearField("step_questions")
    _unwatch(state, task)
    state.touch(task)
    _stop_showing(state, task)


def ended(state: State, task: TaskRecord, failure: Failure) -> None:
    """A task that failed for want of an answer keeps its question."""
    if failure.code == FAILURE_CODE_UNANSWERED:
        _unwatch(state, task)
        if task.noted.best_of:  # The other candidates can do without it.
            _stop_showing(state, task)
    else:
        withdraw(state, task)


def revived(state: State, task: TaskRecord) -> None:
    """Wait for the answer afresh. The steps of a pipeline, revived after it, show it theirs again."""
    if not task.has_question:
        return
    if task.noted.task.question.task_id == task.id and not task.scheduling.fields.no_questions:
        _open(state, task)
    else:
        withdraw(state, task)


def show(state: State, task: TaskRecord, of_steps: list[Question]) -> None:
    """Have a task that waits for others show the oldest of these."""
    copies = [Question.FromString(each.SerializeToString()) for each in of_steps]
    notes = task.edit_notes()
    notes.ClearField("step_questions")
    notes.task.ClearField("question")
    notes.step_questions.extend(copies)
    if copies:
        notes.task.question.CopyFrom(copies[0])
    state.touch(task)


def _stop_showing(state: State, task: TaskRecord) -> None:
    if shown_by := _shown_by(state, task):
        show(state, shown_by, [each for each in shown_by.noted.step_questions if each.task_id != task.id])


def _open(state: State, task: TaskRecord) -> None:
    fields, question = task.scheduling.fields, task.edit_notes().task.question
    patience = 0 if fields.no_questions else seconds(fields.answer_timeout) or DEFAULT_ANSWER_SECONDS
    question.expires_at.CopyFrom(timestamp(state.now + patience))
    _watch(state, task)
    state.touch(task)
    if shown_by := _shown_by(state, task):
        others = [each for each in shown_by.noted.step_questions if each.task_id != task.id]
        show(state, shown_by, [*others, question])


def _watch(state: State, task: TaskRecord) -> None:
    state.extension(Asking)[task.seq] = task
    state.deadlines.set("question", task.seq, seconds(task.noted.task.question.expires_at))


def _unwatch(state: State, task: TaskRecord) -> None:
    state.extension(Asking).pop(task.seq, None)
    state.deadlines.discard("question", task.seq)


def _shown_by(state: State, task: TaskRecord) -> TaskRecord | None:
    """A step's pipeline, a candidate's task, or the delivery that waits for a rebase."""
    if owner := task.noted.pipeline or task.noted.best_of:
        found = None if owner == task.seq else state.tasks.get(owner)
    else:
        waiting = filter(None, map(state.tasks.get, state.dependents.get(task.seq, ())))
        found = next((each for each in waiting if each.noted.step.stage == STAGE_DELIVER), None)
    return found if found is not None and found.status == PENDING else None
