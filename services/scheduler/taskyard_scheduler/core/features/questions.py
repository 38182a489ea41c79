"""Answering a task's question, and failing a task whose question nobody answers."""

from taskyard._support.times import seconds, timestamp
from taskyard.errors import denied, failed_precondition, invalid, quoted
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.question_pb2 import Answer, Question
from taskyard.v1.task_pb2 import FAILURE_CODE_UNANSWERED, STAGE_PLAN, Failure
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.best_of.contest import Contest
from taskyard_scheduler.core.features.landing.hooks import hold_amended
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.record import FINISHED, TaskRecord, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import Feature, WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import lifecycle, questions, readiness
from taskyard_scheduler.core.tasks.commands.retry import retry


def answer(state: State, request: api.AnswerTaskRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    named = yield from reads.find_task(state, request.project, request.id)
    if earlier := questions.find_answered(named, request.question_id):
        if _chosen(earlier, request.text) != earlier.answer.text:
            raise failed_precondition(_answered_already(earlier))
        return WithTask(api.AnswerTaskResponse(question=earlier), named.seq)
    question = Question.FromString(_question_of(named, request.question_id).SerializeToString())
    text = _chosen(question, request.text)
    if question.only_choices and text not in question.choices:
        raise invalid(f"The answer must be one of these, or its number: {', '.join(question.choices)}")
    task = yield from reads.find_task(state, request.project, question.task_id)
    if not caller.may_approve:
        yield from _refuse_if_approved(state, task, question)
    if task.status in FINISHED:
        yield from retry(state, api.RetryTasksRequest(ids=[task.id], project=request.project), caller)
        task = yield from reads.find_task(state, request.project, task.id)  # The retry loaded it anew.
        if task.status in FINISHED:  # Something else has taken its place, and that was retried.
            return WithTask(_answer_replaced(state, task, question, text, caller), named.seq)
        task.edit_notes().task.question.CopyFrom(question)  # A retry drops that of an unattended task.
    state.queue.remove(task)
    if not caller.may_approve:
        _hold_delivery(state, task, caller)
    answered = questions.answer(state, task, text, caller.actor)
    return WithTask(api.AnswerTaskResponse(question=answered), named.seq)


def _answer_replaced(
    state: State, task: TaskRecord, question: Question, text: str, caller: Caller
) -> api.AnswerTaskResponse:
    """A candidate's answer goes to its successor."""
    owner = state.tasks.get(task.noted.best_of)
    if not (owner and (contest := Contest.around(state, owner))):
        return api.AnswerTaskResponse()
    question.answer.CopyFrom(Answer(text=text, actor=caller.actor, time=timestamp(state.now)))
    task.edit_notes().task.answered.append(question)
    questions.withdraw(state, task)
    contest.take_answer(question)
    return api.AnswerTaskResponse(question=question)


def _question_of(task: TaskRecord, wanted: str) -> Question:
    name, notes = task.short_id, task.noted
    if not task.has_question:
        latest = f" {_answered_already(notes.task.answered[-1])}." if notes.task.answered else ""
        raise failed_precondition(
            f"Task {name} is {status_name(task.status)} and has no open question.{latest} "
            f"To tell it more, run `taskyard amend {name} TEXT`"
        )
    for question in (notes.task.question, *notes.step_questions):
        if wanted in ("", question.id):
            return question
    raise failed_precondition(f"Task {name} now asks another question: read it with `taskyard get {name}`")


def _answered_already(question: Question) -> str:
    return f"{question.answer.actor} has answered {quoted(question.text)} with {quoted(question.answer.text)}"


def _chosen(question: Question, text: str) -> str:
    """The choice that the text names, or else the text."""
    choices, given = question.choices, text.strip()
    if given in choices:
        return given
    names = {choice.casefold(): choice for choice in choices}
    if not any(choice.isdecimal() for choice in choices):
        names |= {str(number): choice for number, choice in enumerate(choices, 1)}
    return names.get(given.casefold(), given)


def _refuse_if_approved(state: State, task: TaskRecord, question: Question) -> Reading[None]:
    """An approval covers the words that were approved, so new ones need an approver too."""
    if question.needs_approver:
        raise denied(f"Only someone who may approve can answer this question of task {task.short_id}")
    approved = readiness.needs_approval(task)
    owner = task.noted.pipeline or task.noted.best_of
    yield from reads.load_tasks(state, filter(None, [owner]))
    if parent := state.tasks.get(owner):
        stored = yield from reads.find_document(state, PIPELINES, parent.id)
        if stored is not None and task.noted.step.stage != STAGE_PLAN:
            is_live = parent.id in state.documents(PIPELINES)
            spec = RunningPipeline(state, parent).spec if is_live else stored.definition.spec
            approved |= spec.approve_plan
        approved |= parent.scheduling.approval
    if approved:
        raise denied(f"Task {task.short_id} runs on an approval: only someone who may approve can answer it")


def _hold_delivery(state: State, task: TaskRecord, caller: Caller) -> None:
    """What comes of a writer's words lands only with an approval, as after an amendment."""
    hold_amended(state, task, "", caller)
    if (parent := state.tasks.get(task.noted.pipeline)) and parent.id in state.documents(PIPELINES):
        pipeline = RunningPipeline(state, parent)
        if pipeline.spec.into:
            pipeline.spec.approve_delivery = True
            pipeline.save_definition()


def expire(state: State, seq: int) -> None:
    if (task := state.extension(questions.Asking).get(seq)) is None:
        return
    question = task.noted.task.question
    if (due := seconds(question.expires_at)) > state.now + 1e-6:  # A timestamp is rounded.
        state.deadlines.set("question", seq, due)
        return
    why = "It may not ask, and ended on" if task.scheduling.fields.no_questions else "Nobody answered"
    message = f"{why} the question {quoted(question.text, 500)}"
    lifecycle.interrupt(state, task)
    lifecycle.give_up(state, task, Failure(code=FAILURE_CODE_UNANSWERED, message=message))


def _forget_replaced(state: State, task: TaskRecord, text: str, caller: Caller) -> None:
    """A new plan replaces the steps that have failed, and so their questions."""
    if task.is_pipeline and task.has_question:
        asking = {each.id for each in state.extension(questions.Asking).values()}
        questions.show(state, task, [each for each in task.noted.step_questions if each.task_id in asking])


FEATURE = Feature(
    commands={api.AnswerTaskRequest: answer},
    deadlines={"question": expire},
    on_restore=[questions.restore],
    on_amend=[_forget_replaced],
)
