"""Creating, starting and ending tasks, with all the bookkeeping that each involves."""

from collections import deque
from collections.abc import Sequence

from taskyard._support.times import seconds
from taskyard.v1 import event_pb2 as events
from taskyard.v1.event_pb2 import Event, EventType
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CANCELLED,
    FAILURE_CODE_DEPENDENCY_FAILED,
    STAGE_DELIVER,
    Failure,
    Progress,
    TaskSpec,
)
from taskyard_common.features import STOPS
from taskyard_common.internal.v1.pipelines_pb2 import StepOutput
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.ids import id_suffix, task_id
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import FAILED, PROCESSING, TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import scheduling_spec_of
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import NEW, move
from taskyard_scheduler.core.tasks import attachments, candidates, lines, questions, readiness
from taskyard_scheduler.core.tasks.briefs import spec_row

# How long a retry waits for the checkpoint of the run that was cancelled.
PARTING_SECONDS = 30


def new_suffix(state: State) -> str:
    return id_suffix(state.entropy(9))


def create(state: State, project: Project, spec: TaskSpec, actor: str, suffix: str = "") -> TaskRecord:
    """Make a pending task. The caller adds its dependencies and then calls readiness.admit."""
    state.last_task = seq = state.last_task + 1
    changes, encoded = state.changes, spec.SerializeToString()
    scheduling = scheduling_spec_of(encoded)
    id = task_id(seq, suffix or new_suffix(state))
    task = TaskRecord(
        seq, id, project, scheduling, NEW, scheduling.requirement.executors[0], scheduling.approval
    )
    state.tasks[seq] = task
    project.awaiting_approval += task.held
    if scheduling.requirement.features and spec.attachments:
        attachments.index(state, task)
    if scheduling.best_of:
        candidates.expect(state, task, spec)
    if spec.HasField("start_at"):
        task.wake_at = seconds(spec.start_at)
    if labels := spec.labels:
        changes.labels += [(project.name, key, value, seq) for key, value in labels.items()]
    if key := spec.idempotency_key:
        changes.keys[project.name, key] = seq
    changes.created[seq] = (state.now, actor)
    changes.specs.append(spec_row(seq, spec, encoded))
    move(state, task, events.EVENT_TYPE_CREATED)
    return task


def create_step(
    state: State, project: Project, spec: TaskSpec, after: Sequence[StepOutput], actor: str
) -> TaskRecord:
    """Make and queue a step or a delivery. Its dependencies have completed, so they need not be in memory."""
    spec.after.extend(each.task_id for each in after)
    task = create(state, project, spec, actor)
    notes = task.edit_notes()
    notes.step.stage, notes.step.subtask = spec.step.stage, spec.step.subtask
    notes.step.resolve, notes.has_dependencies = spec.step.resolve, bool(after)
    state.changes.dependencies += [(task.seq, place, each.seq) for place, each in enumerate(after)]
    readiness.admit(state, task)
    return task


def depend(state: State, task: TaskRecord, dependencies: list[TaskRecord]) -> None:
    task.edit_notes().has_dependencies = True
    state.changes.dependencies += [(task.seq, place, each.seq) for place, each in enumerate(dependencies)]
    readiness.wait_for(state, task, dependencies)
    if task.scheduling.requirement.repos:
        lines.carry_on(state, task, dependencies)


def start(state: State, task: TaskRecord, node: Node, executor: str, account: Account) -> None:
    assert node.connection is not None
    if task.scheduling.concurrency_key:
        state.queue.take_key(task)
    state.queue.remove(task)
    if task.runs:
        task.result = b""
    task.attempts += 1
    task.runs += 1
    task.node_id = node.id
    task.executor = executor
    task.token = state.entropy(12).hex()
    task.started_at = state.now
    task.wake_at = 0.0
    node.credit -= 1
    node.assignments_sent = task.assignment_number = node.assignments_sent + 1
    occupy(task, node, account)
    if account.probing:
        account.probe = task.seq
    move(state, task, events.EVENT_TYPE_PICKED_UP)
    state.outbound(node.connection).assigned.append(task)


def occupy(task: TaskRecord, node: Node, account: Account) -> None:
    node.running[task.token] = task
    task.account = account
    account.running += 1


def free_slot(state: State, task: TaskRecord) -> None:
    account = task.account
    if account is None:
        return
    task.account = None
    account.running -= 1
    if account.probe == task.seq:
        account.probe = None
    node = state.nodes[task.node_id]
    del node.running[task.token]
    state.unranked[node] = None


def end_run(state: State, task: TaskRecord) -> None:
    """Give up all that a processing task holds. A move must follow."""
    free_slot(state, task)
    task.wake_at = 0.0
    if task.scheduling.concurrency_key:
        state.queue.release_key(task)
    if (notes := task.notes) is not None:
        notes.ClearField("run_usage")
        notes.ClearField("ending")
        notes.ClearField("callback_seconds")
        notes.ClearField("amended_in_run")
        notes.task.ClearField("progress")


def interrupt(state: State, task: TaskRecord) -> None:
    """Tell the node to stop. If it is out of touch, it learns at its next registration."""
    if task.account is not None and (connection := state.nodes[task.node_id].connection):
        state.outbound(connection).message.cancels.append(task.token)


def ask_back(state: State, task: TaskRecord, reason: str) -> bool:
    """Have the node save the run's work and end it. False if no node runs it, or its node cannot."""
    if task.account is None or STOPS not in (node := state.nodes[task.node_id]).stored.node.offer.features:
        return False
    if node.connection:
        state.outbound(node.connection).message.stops.add(attempt_token=task.token, reason=reason)
    return True


def stop(state: State, task: TaskRecord, failure: Failure) -> None:
    """Fail a task, but only once its work is saved, so that a retry goes on from there."""
    if task.noted.HasField("ending"):
        return
    if ask_back(state, task, failure.message):
        task.edit_notes().ending.CopyFrom(failure)
        move(
            state, task, events.EVENT_TYPE_PROGRESS, Event(progress=Progress(step="Saving its work to stop"))
        )
    else:
        interrupt(state, task)
        give_up(state, task, failure)


def complete(state: State, task: TaskRecord) -> None:
    end_run(state, task)
    task.finished_at = state.now
    if task.notes is not None:
        task.notes.task.ClearField("failure")
        questions.withdraw(state, task)
    move(state, task, events.EVENT_TYPE_COMPLETED)
    if task.seq in state.dependents:
        readiness.release_dependents(state, task)


def cancel(state: State, task: TaskRecord, actor: str, reason: str, *, keep_work: bool = False) -> None:
    """It ends at once. With `keep_work`, its node's last checkpoint follows."""
    failure = Failure(code=FAILURE_CODE_CANCELLED, message=f"Cancelled by {actor}{because(reason)}")
    has_work = task.account and task.noted.step.stage != STAGE_DELIVER
    if keep_work and has_work and ask_back(state, task, failure.message):
        state.nodes[task.node_id].parting[task.token] = failure.message
    else:
        interrupt(state, task)
    give_up(state, task, failure, events.EVENT_TYPE_CANCELLED, Event(actor=actor, message=reason))


def cancel_all(
    state: State, tasks: Sequence[TaskRecord], actor: str, reason: str, *, keep_work: bool = False
) -> None:
    readiness.unlink_all(state, tasks)
    for task in tasks:
        cancel(state, task, actor, reason, keep_work=keep_work)


def is_parting(state: State, node_id: str, token: str) -> bool:
    """Whether a cancelled run is still saving its work."""
    node = state.nodes.get(node_id)
    return node is not None and node.connection is not None and token in node.parting


def because(reason: str) -> str:
    return f": {reason}" if reason else ""


def give_up(
    state: State,
    task: TaskRecord,
    failure: Failure,
    event: EventType.ValueType = events.EVENT_TYPE_FAILED,
    detail: Event | None = None,
) -> None:
    """End a task without a result, and with it all that depend on it."""
    _end(state, task, failure, event, detail or Event())
    causes = deque([task])
    while causes:
        cause = causes.popleft()
        for dependent in readiness.take_dependents(state, cause):
            _end(state, dependent, dependency_failure(cause), events.EVENT_TYPE_FAILED, Event())
            causes.append(dependent)


def dependency_failure(cause: TaskRecord) -> Failure:
    how = "failed" if cause.status == FAILED else "was cancelled"
    return Failure(code=FAILURE_CODE_DEPENDENCY_FAILED, message=f"Its dependency {cause.id} {how}")


def _end(state: State, task: TaskRecord, failure: Failure, event: EventType.ValueType, detail: Event) -> None:
    if task.status == PROCESSING:
        end_run(state, task)
    readiness.set_held(state, task, False)
    questions.ended(state, task, failure)
    readiness.unlink(state, task)
    task.due_at, task.finished_at = 0.0, state.now
    task.edit_notes().task.failure.CopyFrom(failure)
    task.project.totals.dependency_failures += failure.code == FAILURE_CODE_DEPENDENCY_FAILED
    detail.failure.CopyFrom(failure)
    move(state, task, event, detail)


def revive(state: State, task: TaskRecord, detail: Event) -> None:
    """Make a failed or cancelled task pending, with fresh attempts. The caller restores its dependencies."""
    notes = task.edit_notes()
    task.project.totals.dependency_failures -= notes.task.failure.code == FAILURE_CODE_DEPENDENCY_FAILED
    notes.task.ClearField("failure")
    notes.ClearField("faulty_nodes")
    notes.losses = notes.refusals = task.attempts = 0
    task.finished_at = 0.0
    if task.runs:
        task.wake_at = state.now + PARTING_SECONDS if is_parting(state, task.node_id, task.token) else 0.0
    if not notes.task.decision.approved:
        notes.task.ClearField("decision")
        readiness.set_held(state, task, readiness.needs_approval(task))
    move(state, task, events.EVENT_TYPE_RETRIED, detail)
    questions.revived(state, task)
