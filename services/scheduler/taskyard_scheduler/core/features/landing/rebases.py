"""The task that moves finished work onto a branch."""

from typing import NamedTuple

from taskyard.errors import failed_precondition
from taskyard.v1.task_pb2 import STAGE_DELIVER, Checkpoint, Rebase, TaskSpec
from taskyard_common.models import hand_to
from taskyard_common.pipelines import OWN_PREFIX
from taskyard_scheduler.core.features.landing.deliveries import as_of_now
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import COMPLETED, TaskRecord, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import follow_ups, lifecycle, readiness

# These belong to the work's own submission, or to its answer.
_NOT_INHERITED = (
    *("after", "approval", "approval_reason", "idempotency_key", "name", "start_at", "trace_parent", "step"),
    *("follows", "output_schema", "participant_id", "task_type", "reference_type", "reference_id"),
    "pull_request",
)


class Origin(NamedTuple):
    """Where a rebase gets its work."""

    #: The task whose commit it is: for a pipeline, its merge step.
    holder: TaskRecord
    #: The rebase, but for where it goes.
    spec: TaskSpec
    conversation: Checkpoint


def origin_of(state: State, task: TaskRecord, made_by: TaskSpec) -> Reading[Origin]:
    spec = TaskSpec()
    spec.CopyFrom(made_by)
    for field in _NOT_INHERITED:
        spec.ClearField(field)  # type: ignore[arg-type]
    for key in [key for key in spec.labels if key.startswith(OWN_PREFIX)]:
        del spec.labels[key]
    spec.rebase.CopyFrom(Rebase(task_id=task.id))
    follow_ups.lift_cap(spec, task)
    for find_work in hooks(state).find_work:
        if holder := (yield from find_work(state, task)):
            break
    else:
        holder, spec.follows = _with_work(task), task.id
    # The conversation may be a fallback's, a candidate's or the merger's.
    hand_to(spec, holder.executor, holder.scheduling.fields)
    saved = holder.noted.task.checkpoint
    if holder.status != COMPLETED:
        spec.rebase.work.CopyFrom(_part(saved, "commit_sha", "base_sha", "bundle_artifact_id", "start_sha"))
    talk = ("executor", "conversation_id", "conversation_artifact_id", "conversation_usage", "note")
    return Origin(holder, spec, _part(saved, *talk, "images_seen"))


def aim(spec: TaskSpec, onto: str, ref: str) -> None:
    """Say where the work goes: `onto` as the user named it, and `ref` for the node to resolve later."""
    spec.prompt = f"Rebase task {spec.rebase.task_id[:8]} onto {onto}"
    spec.rebase.onto, spec.ref = onto, ref
    spec.source.ClearField("bundle_artifact_id")
    spec.git.CopyFrom(as_of_now(spec.git))


def create(
    state: State,
    project: Project,
    spec: TaskSpec,
    work: tuple[int, str],
    conversation: Checkpoint,
    actor: str,
) -> TaskRecord:
    """`work` is the sequence number and the id of the task that holds it."""
    is_completed = not spec.rebase.HasField("work")
    spec.after[:] = [work[1]] * is_completed
    task = lifecycle.create(state, project, spec, actor)
    notes = task.edit_notes()
    notes.task.checkpoint.CopyFrom(conversation)
    if is_completed:
        notes.has_dependencies = True
        state.changes.dependencies.append((task.seq, 0, work[0]))
    readiness.admit(state, task)
    return task


def _with_work(task: TaskRecord) -> TaskRecord:
    name = task.short_id
    if task.noted.step.stage == STAGE_DELIVER:
        raise failed_precondition(f"Task {name} is a delivery: rebase the task whose work it lands")
    if not follow_ups.can_follow(task):
        raise failed_precondition(
            f"Task {name} is {status_name(task.status)}: "
            "only a completed task can be rebased, or one that failed its checks"
        )
    if not task.noted.task.checkpoint.commit_sha:
        raise failed_precondition(f"Task {name} has made no commit, and so there is nothing to rebase")
    return task


def _part(checkpoint: Checkpoint, *names: str) -> Checkpoint:
    return Checkpoint(
        **{field.name: value for field, value in checkpoint.ListFields() if field.name in names}
    )
