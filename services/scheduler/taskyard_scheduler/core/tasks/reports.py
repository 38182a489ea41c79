"""What a running attempt tells the scheduler: progress, usage, checkpoints and its result."""

from copy import deepcopy

from taskyard._support.limits import MAX_QUESTIONS
from taskyard._support.times import seconds
from taskyard.v1.event_pb2 import EVENT_TYPE_PROGRESS, Event
from taskyard.v1.node_service_pb2 import AttemptResult, AttemptUpdate
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_NEEDS_INPUT,
    FAILURE_CODE_STALLED,
    STAGE_DELIVER,
    Checkpoint,
    Failure,
    Progress,
    Result,
)
from taskyard_scheduler.core.fleet import quotas
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FINISHED,
    PENDING,
    PROCESSING,
    TaskRecord,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.tasks import budgets, lifecycle, questions, readiness, retries

_DAILY_BUDGET_SPENT = "The project has used up today's budget"
_REMEMBERED_TOKENS = 16
_CALLBACK_GRACE_SECONDS = 60
_LONGEST_CALLBACK_SECONDS = 30 * 86_400


def apply_update(state: State, task: TaskRecord, update: AttemptUpdate) -> None:
    if update.HasField("checkpoint"):
        keep_checkpoint(state, task, update.checkpoint)
    if update.HasField("progress"):
        record_progress(state, task, update.progress)
    if update.HasField("question"):
        questions.ask(state, task, update.question)
    if update.usage.ByteSize():
        budgets.charge(state, task, update.usage)
        quotas.got_through(state, task)
        _enforce_budgets(state, task)


def record_progress(state: State, task: TaskRecord, progress: Progress) -> None:
    notes = task.edit_notes()
    notes.task.progress.CopyFrom(progress)
    if notes.callback_seconds:
        task.wake_at = state.now + notes.callback_seconds
    move(state, task, EVENT_TYPE_PROGRESS, Event(progress=progress))


def keep_checkpoint(state: State, task: TaskRecord, new: Checkpoint) -> None:
    old = task.edit_notes().task.checkpoint
    kept = ("", new.bundle_artifact_id, new.conversation_artifact_id, new.files_artifact_id)
    for artifact in (old.bundle_artifact_id, old.conversation_artifact_id, old.files_artifact_id):
        if artifact not in kept:
            state.changes.superseded.append((task.seq, artifact))
    old.CopyFrom(new)
    state.touch(task)


def _enforce_budgets(state: State, task: TaskRecord) -> None:
    """A pipeline, or a task with best_of, stops the rest of its own when it hears of this one."""
    payer = state.tasks.get(task.noted.pipeline or task.noted.best_of, task)
    overspent = None if payer.status in FINISHED else budgets.overspent(payer)
    if failure := overspent or budgets.uncounted(state, task):
        lifecycle.stop(state, task, failure)
    elif task.project.over_budget(state.now) and not lifecycle.ask_back(state, task, _DAILY_BUDGET_SPENT):
        lifecycle.interrupt(state, task)
        retries.requeue(state, task, Event(message=_DAILY_BUDGET_SPENT))


def apply_result(state: State, task: TaskRecord, report: AttemptResult) -> None:
    """End the current attempt of a processing task."""
    if report.HasField("usage"):
        budgets.charge(state, task, report.usage)
    if report.HasField("checkpoint"):
        keep_checkpoint(state, task, report.checkpoint)
    task.result = report.result.SerializeToString()

    # A delivery that has landed meanwhile completes all the same.
    is_ending = task.notes is not None and task.notes.HasField("ending")
    if is_ending and (report.HasField("failure") or task.noted.step.stage != STAGE_DELIVER):
        _remember_token(task)
        lifecycle.give_up(state, task, deepcopy(task.noted.ending))
        return
    if report.failure.code == FAILURE_CODE_NEEDS_INPUT:
        _remember_token(task)
        _wait_for_answer(state, task, report)
        return
    if report.HasField("failure"):
        _remember_token(task)
        if report.unstarted:
            retries.requeue(state, task, Event(message="It was prefetched, and goes back unstarted"))
        else:
            retries.attempt_failed(state, task, report.failure)
        return
    quotas.got_through(state, task)
    if report.HasField("callback_lease"):
        _remember_token(task)
        _await_callback(state, task, min(max(seconds(report.callback_lease), 1), _LONGEST_CALLBACK_SECONDS))
    elif task.noted.amended_in_run and report.amendments_seen < len(task.noted.task.amendments):
        _remember_token(task)
        retries.requeue(state, task, Event(message="Runs again: an amendment came as it finished"))
    elif task.scheduling.for_participant and (failure := _objection(state, task, report.result)):
        _remember_token(task)
        retries.attempt_failed(state, task, failure)
    else:
        lifecycle.complete(state, task)


def keep_parting_checkpoint(state: State, task: TaskRecord, report: AttemptUpdate | AttemptResult) -> None:
    """Keep what a cancelled run has saved, unless the next has begun."""
    if task.status in (CANCELLED, PENDING) and task.token == report.attempt_token:
        if report.HasField("checkpoint"):
            keep_checkpoint(state, task, report.checkpoint)
        for react in hooks(state).on_parting:
            react(state, task)


def apply_parting_result(state: State, task: TaskRecord, report: AttemptResult) -> None:
    """A retry that waits for the cancelled run goes ahead."""
    keep_parting_checkpoint(state, task, report)
    if task.status == PENDING and task.token == report.attempt_token and task.wake_at:
        task.wake_at = 0.0
        readiness.admit(state, task)
        state.touch(task)


def _wait_for_answer(state: State, task: TaskRecord, report: AttemptResult) -> None:
    quotas.got_through(state, task)
    if report.HasField("question"):
        questions.ask(state, task, report.question)
    if overspent := budgets.overspent(task):
        lifecycle.give_up(state, task, overspent)
    elif task.has_question:
        retries.requeue(state, task, Event(message="Frees its slot while it waits for the answer"))
    elif questions.find_answered(task, report.question.id):
        retries.requeue(state, task, Event(message="Goes on: the answer came as it stopped"))
    else:
        message = f"It stopped for an answer with no question, or after its {MAX_QUESTIONS} questions"
        lifecycle.give_up(state, task, Failure(code=FAILURE_CODE_LIMIT_EXCEEDED, message=message))


def _objection(state: State, task: TaskRecord, result: Result) -> Failure | None:
    return next(filter(None, (check(state, task, result) for check in hooks(state).check_result)), None)


def was_accepted(task: TaskRecord, token: str) -> bool:
    return (task.status == COMPLETED and task.token == token) or token in task.noted.accepted_tokens


def _remember_token(task: TaskRecord) -> None:
    tokens = task.edit_notes().accepted_tokens
    tokens.append(task.token)
    del tokens[:-_REMEMBERED_TOKENS]


def _await_callback(state: State, task: TaskRecord, silence: float) -> None:
    lifecycle.free_slot(state, task)
    notes = task.edit_notes()
    notes.callback_seconds = silence
    notes.open_dispatches[1:] = []
    notes.open_dispatches.append(len(notes.task.amendments))
    task.wake_at = state.now + silence
    state.touch(task)
    state.deadlines.set("callback", task.seq, task.wake_at)


def expire_callback(state: State, seq: int) -> None:
    task = state.tasks.get(seq)
    if task is None or task.status != PROCESSING or not task.noted.callback_seconds:
        return
    # An agent that called during an outage gets the time to call again.
    grace = min(task.noted.callback_seconds, _CALLBACK_GRACE_SECONDS)
    due = max(task.wake_at, (state.reachable_since if state.links else state.now) + grace)
    if due > state.now:
        state.deadlines.set("callback", seq, due)
    else:
        message = f"The agent did not call back within {task.noted.callback_seconds:g} s"
        retries.attempt_failed(state, task, Failure(code=FAILURE_CODE_STALLED, message=message))
