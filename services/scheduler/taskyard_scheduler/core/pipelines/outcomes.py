"""What the end of a step changes. Nothing here starts a task."""

from collections.abc import Iterable

from taskyard.errors import quoted
from taskyard.redaction import guesser, start_of
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Failure, FailureCode, Result
from taskyard_common.internal.v1.pipelines_pb2 import (
    Answer,
    MergeReview,
    StoredPipeline,
    StoredSubtask,
    Strand,
)
from taskyard_common.pipelines import stage_name
from taskyard_scheduler.core.briefs import BRIEF_CHARACTERS
from taskyard_scheduler.core.pipelines import plans, prompts
from taskyard_scheduler.core.pipelines.live import Live
from taskyard_scheduler.core.pipelines.steps import APPROVE, REQUEST_CHANGES
from taskyard_scheduler.core.record import COMPLETED, FAILED, TaskRecord

_FEEDBACK_CHARACTERS = 16_000
_CAUSE_CHARACTERS = 1500
_MOST_CONFLICTS = 50


def record(pipeline: Live, task: TaskRecord) -> Iterable[str]:
    """Take in a finished step, and give the subtasks that may now have something to do."""
    step = task.noted.step
    subtask = pipeline.find(step.subtask)
    strand = pipeline.stored.strand if subtask is None else subtask.strand
    if strand.step != task.seq:
        return ()  # An amendment has replaced it.
    pipeline.stored.active -= 1
    if subtask is not None:
        pipeline.save_subtask(subtask)
    if task.status != COMPLETED:
        failure, how = task.noted.task.failure, "failed" if task.status == FAILED else "stopped"
        _stop(strand, task, failure.code, f"{how}: {failure.message}")
        return ()
    strand.step = 0
    result = Result.FromString(task.result or b"")
    if subtask is not None and step.stage == tasks.STAGE_WORK:
        _worked(pipeline, subtask, task, result)
        return [step.subtask]
    if subtask is not None:
        return _reviewed(pipeline, subtask, task, result)
    if step.stage == tasks.STAGE_PLAN:
        _planned(pipeline, task, result)
        return pipeline.charter.names
    if step.stage == tasks.STAGE_MERGE:
        _merged(pipeline, task, result)
    elif step.stage == tasks.STAGE_REVIEW:
        _merge_reviewed(pipeline, task, result)
    else:
        pipeline.stored.done = True
    return ()


def _planned(pipeline: Live, task: TaskRecord, result: Result) -> None:
    # From here on it does not matter if the branch moves.
    pipeline.stored.base_sha = pipeline.stored.base_sha or result.base_sha
    try:
        plans.adopt(pipeline, plans.read(result.data, pipeline.spec.max_subtasks))
    except plans.BadPlan as faults:
        strand = pipeline.stored.strand
        strand.answer.CopyFrom(_answer(task, result))
        if not _send_back(strand, str(faults), pipeline.spec.plan_rounds):
            message = f"was still invalid in round {strand.rounds}: {faults}"
            _stop(strand, task, tasks.FAILURE_CODE_INVALID_OUTPUT, message)


def _worked(pipeline: Live, subtask: StoredSubtask, task: TaskRecord, result: Result) -> None:
    subtask.strand.answer.CopyFrom(_answer(task, result))
    subtask.state = api.SUBTASK_STATE_IN_REVIEW
    if not subtask.subtask.after:  # For a planner that had no workdir.
        pipeline.stored.base_sha = pipeline.stored.base_sha or result.base_sha


def _judged(pipeline: Live, strand: Strand, task: TaskRecord, result: Result) -> api.Verdict | None:
    """Read a review, and send the work back if it asks for that."""
    said = result.data.struct_value.fields
    verdict, comments = (said[key].string_value if key in said else "" for key in ("verdict", "comments"))
    if verdict not in (APPROVE, REQUEST_CHANGES):
        _stop(strand, task, tasks.FAILURE_CODE_INVALID_OUTPUT, "gave no readable verdict")
        return None
    feedback = comments.strip() or "It gave no reasons."
    if verdict == REQUEST_CHANGES and not _send_back(strand, feedback, pipeline.spec.review_rounds):
        message = f"still asked for changes in round {strand.rounds}: {strand.feedback}"
        _stop(strand, task, tasks.FAILURE_CODE_CHANGES_REQUESTED, message)
    return api.Verdict(
        approved=verdict == APPROVE, comments=_shown(comments, BRIEF_CHARACTERS), task_id=task.id
    )


def _reviewed(pipeline: Live, subtask: StoredSubtask, task: TaskRecord, result: Result) -> Iterable[str]:
    strand = subtask.strand
    if (verdict := _judged(pipeline, strand, task, result)) is None:
        return ()
    subtask.verdicts.append(verdict)
    if not verdict.approved:
        subtask.state = api.SUBTASK_STATE_WORKING
        return [subtask.subtask.name]
    subtask.state, strand.feedback, strand.answer.receipt = api.SUBTASK_STATE_APPROVED, "", ""
    strand.answer.ClearField("checkpoint")
    pipeline.stored.unapproved -= 1
    for dependent in map(pipeline.subtask, subtask.dependents):
        dependent.unmet -= 1
        pipeline.save_subtask(dependent)
    return subtask.dependents


def _merged(pipeline: Live, task: TaskRecord, result: Result) -> None:
    stored = pipeline.stored
    if pipeline.spec.repo and not result.commit_sha:
        message = f"made no commit, because {task.executor} has no workdir: choose another with --merger"
        _stop(stored.strand, task, tasks.FAILURE_CODE_INVALID_TASK, message)
        return
    if pipeline.spec.repo and result.HasField("data"):
        _ask_for_review(stored, result)
        result.ClearField("data")
        task.result = result.SerializeToString()
    # The outcome can be fetched from now on, even if its review or the delivery fails.
    pipeline.head.result = task.result
    pipeline.state.touch(pipeline.head)
    stored.strand.answer.CopyFrom(_answer(task, result))
    if not stored.HasField("merge_review"):
        _accept_merge(pipeline)


def _ask_for_review(stored: StoredPipeline, result: Result) -> None:
    """Where the merger had a turn, its node tells what git alone had made of the subtasks' commits."""
    told = result.data.struct_value.fields
    merged = told["merged_sha"].string_value
    conflicts = [each.string_value for each in told["conflicts"].list_value.values[:_MOST_CONFLICTS]]
    if not merged:
        stored.merge_review.CopyFrom(
            MergeReview(base_sha=result.base_sha, conflicted=True, conflicts=conflicts)
        )
    elif merged != result.commit_sha:
        stored.merge_review.base_sha = merged


def _merge_reviewed(pipeline: Live, task: TaskRecord, result: Result) -> None:
    if (verdict := _judged(pipeline, pipeline.stored.strand, task, result)) is not None:
        pipeline.stored.ClearField("merge_review")
        if verdict.approved:
            _accept_merge(pipeline)


def _accept_merge(pipeline: Live) -> None:
    stored = pipeline.stored
    answer = stored.strand.answer
    kept = Answer(seq=answer.seq, task_id=answer.task_id, commit_sha=answer.commit_sha)
    stored.strand.CopyFrom(Strand(answer=kept))
    if pipeline.spec.into:
        stored.stage = tasks.STAGE_DELIVER
    else:
        stored.done = True


def _answer(task: TaskRecord, result: Result) -> Answer:
    saved = task.noted.task
    return Answer(
        seq=task.seq,
        task_id=task.id,
        executor=task.executor,
        commit_sha=result.commit_sha,
        base_sha=result.base_sha,
        receipt=prompts.receipt(result),
        checkpoint=saved.checkpoint if saved.HasField("checkpoint") else None,
    )


def _send_back(strand: Strand, feedback: str, allowed: int) -> bool:
    """Whether a round is left."""
    strand.feedback = feedback[:_FEEDBACK_CHARACTERS]
    strand.rounds += 1
    return strand.rounds - strand.forgiven < allowed


def _stop(strand: Strand, task: TaskRecord, code: FailureCode.ValueType, what: str) -> None:
    step = task.noted.step
    name = "delivery" if step.stage == tasks.STAGE_DELIVER else stage_name(step.stage)
    subject = f"The {name}{step.subtask and f' of {quoted(step.subtask)}'} (task {task.short_id})"
    strand.failure.CopyFrom(Failure(code=code, message=f"{subject} {_shown(what, _CAUSE_CHARACTERS)}"))


def _shown(text: str, length: int) -> str:
    """A model's words for people. What goes back to a model stays exact."""
    return guesser.text(start_of(text, length))
