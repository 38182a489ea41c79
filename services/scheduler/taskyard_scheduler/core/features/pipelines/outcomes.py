"""What the end of a step changes. Nothing here starts a task."""

from collections.abc import Iterable

from taskyard.errors import quoted
from taskyard.redaction import guesser, start_of
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Failure, FailureCode, Result
from taskyard_common.internal.v1.pipelines_pb2 import (
    MergeReview,
    StepChain,
    StepOutput,
    StoredPipeline,
    StoredSubtask,
)
from taskyard_common.pipelines import stage_name
from taskyard_scheduler.core.features.pipelines import plans, prompts
from taskyard_scheduler.core.features.pipelines.running import RunningPipeline
from taskyard_scheduler.core.features.pipelines.steps import APPROVE, REQUEST_CHANGES
from taskyard_scheduler.core.model.record import COMPLETED, FAILED, TaskRecord
from taskyard_scheduler.core.tasks.briefs import BRIEF_CHARACTERS

_FEEDBACK_CHARACTERS = 16_000
_CAUSE_CHARACTERS = 1500
_MOST_CONFLICTS = 50


def record(pipeline: RunningPipeline, task: TaskRecord) -> Iterable[str]:
    """Take in a finished step, and give the subtasks that may now have something to do."""
    step = task.noted.step
    subtask = pipeline.find(step.subtask)
    chain = pipeline.stored.chain if subtask is None else subtask.chain
    if chain.step != task.seq:
        return ()  # An amendment has replaced it.
    pipeline.stored.active -= 1
    if subtask is not None:
        pipeline.save_subtask(subtask)
    if task.status != COMPLETED:
        failure, how = task.noted.task.failure, "failed" if task.status == FAILED else "stopped"
        _stop(chain, task, failure.code, f"{how}: {failure.message}")
        return ()
    chain.step = 0
    result = Result.FromString(task.result or b"")
    if subtask is not None and step.stage == tasks.STAGE_WORK:
        _worked(pipeline, subtask, task, result)
        return [step.subtask]
    if subtask is not None:
        return _reviewed(pipeline, subtask, task, result)
    if step.stage == tasks.STAGE_PLAN:
        _planned(pipeline, task, result)
        return pipeline.definition.names
    if step.stage == tasks.STAGE_MERGE:
        _merged(pipeline, task, result)
    elif step.stage == tasks.STAGE_REVIEW:
        _merge_reviewed(pipeline, task, result)
    else:
        pipeline.stored.done = True
    return ()


def _planned(pipeline: RunningPipeline, task: TaskRecord, result: Result) -> None:
    # From here on it does not matter if the branch moves.
    pipeline.stored.base_sha = pipeline.stored.base_sha or result.base_sha
    if branch := task.noted.task.checkpoint.branch:
        pipeline.parent.edit_notes().task.checkpoint.branch = branch
        pipeline.state.touch(pipeline.parent)
    try:
        plans.adopt(pipeline, plans.read(result.data, pipeline.spec.max_subtasks))
    except plans.BadPlan as faults:
        chain = pipeline.stored.chain
        chain.output.CopyFrom(_output(task, result))
        if not _send_back(chain, str(faults), pipeline.spec.plan_rounds):
            message = f"was still invalid in round {chain.rounds}: {faults}"
            _stop(chain, task, tasks.FAILURE_CODE_INVALID_OUTPUT, message)


def _worked(pipeline: RunningPipeline, subtask: StoredSubtask, task: TaskRecord, result: Result) -> None:
    subtask.chain.output.CopyFrom(_output(task, result))
    subtask.state = api.SUBTASK_STATE_IN_REVIEW
    if not subtask.subtask.after:  # For a planner that had no workdir.
        pipeline.stored.base_sha = pipeline.stored.base_sha or result.base_sha


def _judged(
    pipeline: RunningPipeline, chain: StepChain, task: TaskRecord, result: Result
) -> api.Verdict | None:
    """Read a review, and send the work back if it asks for that."""
    said = result.data.struct_value.fields
    verdict, comments = (said[key].string_value if key in said else "" for key in ("verdict", "comments"))
    if verdict not in (APPROVE, REQUEST_CHANGES):
        _stop(chain, task, tasks.FAILURE_CODE_INVALID_OUTPUT, "gave no readable verdict")
        return None
    feedback = comments.strip() or "It gave no reasons."
    if verdict == REQUEST_CHANGES and not _send_back(chain, feedback, pipeline.spec.review_rounds):
        message = f"still asked for changes in round {chain.rounds}: {chain.feedback}"
        _stop(chain, task, tasks.FAILURE_CODE_CHANGES_REQUESTED, message)
    judged = api.Verdict(
        approved=verdict == APPROVE, comments=_shown(comments, BRIEF_CHARACTERS), task_id=task.id
    )
    # In place of the start of its JSON, which is all that a list would show.
    outcome, reasons = (
        "Approved" if judged.approved else "Changes requested",
        " ".join(judged.comments.split()),
    )
    result.summary = f"{outcome}: {reasons}{'…' * (len(comments) > BRIEF_CHARACTERS)}" if reasons else outcome
    task.result = result.SerializeToString()
    pipeline.state.touch(task)
    return judged


def _reviewed(
    pipeline: RunningPipeline, subtask: StoredSubtask, task: TaskRecord, result: Result
) -> Iterable[str]:
    chain = subtask.chain
    if (verdict := _judged(pipeline, chain, task, result)) is None:
        return ()
    subtask.verdicts.append(verdict)
    if not verdict.approved:
        subtask.state = api.SUBTASK_STATE_WORKING
        return [subtask.subtask.name]
    subtask.state, chain.feedback, chain.output.receipt = api.SUBTASK_STATE_APPROVED, "", ""
    chain.output.ClearField("checkpoint")
    pipeline.stored.unapproved -= 1
    for dependent in map(pipeline.subtask, subtask.dependents):
        dependent.unmet -= 1
        pipeline.save_subtask(dependent)
    return subtask.dependents


def _merged(pipeline: RunningPipeline, task: TaskRecord, result: Result) -> None:
    stored = pipeline.stored
    if pipeline.spec.repo and not result.commit_sha:
        message = f"made no commit, because {task.executor} has no workdir: choose another with --merger"
        _stop(stored.chain, task, tasks.FAILURE_CODE_INVALID_TASK, message)
        return
    if pipeline.spec.repo and result.HasField("data"):
        _ask_for_review(stored, result)
        result.ClearField("data")
        task.result = result.SerializeToString()
    # The outcome can be fetched from now on, even if its review or the delivery fails.
    pipeline.parent.result = task.result
    pipeline.state.touch(pipeline.parent)
    stored.chain.output.CopyFrom(_output(task, result))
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


def _merge_reviewed(pipeline: RunningPipeline, task: TaskRecord, result: Result) -> None:
    if (verdict := _judged(pipeline, pipeline.stored.chain, task, result)) is not None:
        pipeline.stored.ClearField("merge_review")
        if verdict.approved:
            _accept_merge(pipeline)


def _accept_merge(pipeline: RunningPipeline) -> None:
    stored = pipeline.stored
    output = stored.chain.output
    kept = StepOutput(
        seq=output.seq,
        task_id=output.task_id,
        commit_sha=output.commit_sha,
        node_id=output.node_id,
        machine=output.machine,
    )
    stored.chain.CopyFrom(StepChain(output=kept))
    if pipeline.spec.into:
        stored.stage = tasks.STAGE_DELIVER
    else:
        stored.done = True


def _output(task: TaskRecord, result: Result) -> StepOutput:
    saved = task.noted.task
    return StepOutput(
        seq=task.seq,
        task_id=task.id,
        executor=task.executor,
        node_id=task.node_id,
        machine=result.evidence.machine,
        commit_sha=result.commit_sha,
        base_sha=result.base_sha,
        receipt=prompts.receipt(result),
        checkpoint=saved.checkpoint if saved.HasField("checkpoint") else None,
    )


def _send_back(chain: StepChain, feedback: str, allowed: int) -> bool:
    """Whether a round is left."""
    chain.feedback = feedback[:_FEEDBACK_CHARACTERS]
    chain.rounds += 1
    return chain.rounds - chain.rounds_before_retry < allowed


def _stop(chain: StepChain, task: TaskRecord, code: FailureCode.ValueType, what: str) -> None:
    step = task.noted.step
    name = "delivery" if step.stage == tasks.STAGE_DELIVER else stage_name(step.stage)
    subject = f"The {name}{step.subtask and f' of {quoted(step.subtask)}'} (task {task.short_id})"
    chain.failure.CopyFrom(Failure(code=code, message=f"{subject} {_ends_of(guesser.text(what))}"))


def _ends_of(cause: str) -> str:
    """The start says what failed, and the end of an output says why."""
    if len(cause) <= _CAUSE_CHARACTERS:
        return cause
    return f"{cause[: _CAUSE_CHARACTERS // 3]}\n…\n{cause[-2 * _CAUSE_CHARACTERS // 3 :]}"


def _shown(text: str, length: int) -> str:
    """A model's words for people. What goes back to a model stays exact."""
    return guesser.text(start_of(text, length))
