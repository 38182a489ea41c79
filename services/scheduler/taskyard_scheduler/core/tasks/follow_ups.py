"""Tasks that go on from another's commit and conversation."""

from taskyard.errors import failed_precondition
from taskyard.v1.task_pb2 import FAILURE_CODE_PROTECTED_PATH, FAILURE_CODE_VERIFY_FAILED, TaskSpec
from taskyard_common.landing import is_rebase
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FAILED, FINISHED, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import allowed_hosts, lines, spec_edits

# After these the work is whole, and was only found wanting.
_FAILED_CHECKS = (FAILURE_CODE_VERIFY_FAILED, FAILURE_CODE_PROTECTED_PATH)
_KEPT = 50
# Each generation is a read, during which the leader waits.
_MOST_WALKED = 1000


def can_follow(task: TaskRecord) -> bool:
    if task.status == FAILED:
        return task.noted.task.failure.code in _FAILED_CHECKS and not task.noted.HasField("step")
    return task.status == COMPLETED


def lift_cap(spec: TaskSpec, followed: TaskRecord) -> None:
    """For a copy of a task's spec. What was left of a pull request's cap was that one task's budget."""
    if followed.noted.HasField("uncapped_budget"):
        spec.budget.CopyFrom(followed.noted.uncapped_budget)


def inherit(state: State, task: TaskRecord, followed: TaskRecord) -> None:
    """Start a follow-up from the commit and the conversation of a finished task."""
    notes = followed.edit_notes()
    if notes.task.HasField("checkpoint"):
        checkpoint = task.edit_notes().task.checkpoint
        checkpoint.CopyFrom(notes.task.checkpoint)
        checkpoint.amendments_seen = 0
        checkpoint.files_artifact_id = checkpoint.index_artifact_id = ""  # Its artifacts are its own.
    if notes.task.HasField("pull_request"):
        task.edit_notes().task.pull_request.CopyFrom(notes.task.pull_request)
    lines.carry_on(state, task, [followed])
    lines.keep_owner(task, followed)
    allowed_hosts.pass_on(state, followed, task)
    notes.follow_ups.append(task.seq)
    del notes.follow_ups[:-_KEPT]
    state.touch(followed)


def newest(state: State, task: TaskRecord) -> Reading[tuple[TaskRecord, list[TaskRecord]]]:
    """Where a task's work has got to: its newest follow-up at any remove that was not cancelled, or else
    the task itself. A rebase that failed with no work to go on from has left the work where it was.
    Also gives the cancelled ones that are newer."""
    found: list[TaskRecord] = []
    # A task that was retried after it was followed is where the work is again.
    generation = [task] if task.status in FINISHED else []
    while seqs := [seq for each in generation for seq in each.noted.follow_ups]:
        if len(found) + len(seqs) > _MOST_WALKED:
            raise failed_precondition(
                f"Task {task.short_id} has over {_MOST_WALKED:,} follow-ups: name a newer one in its place"
            )
        yield from reads.load_tasks(state, seqs)
        generation = [state.tasks[seq] for seq in seqs if seq in state.tasks]
        found += generation
    stuck = [each for each in found if each.status == FAILED and not can_follow(each)]
    specs = (yield from spec_edits.load_specs(stuck)) if stuck else []
    unmoved = {each for each, spec in zip(stuck, specs, strict=True) if is_rebase(spec)}
    standing = (each for each in found if each.status != CANCELLED and each not in unmoved)
    latest = max([task, *standing], key=lambda each: each.seq)
    return latest, [each for each in found if each.status == CANCELLED and each.seq > latest.seq][-_KEPT:]
