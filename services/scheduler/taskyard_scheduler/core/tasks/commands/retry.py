"""Requeueing failed and cancelled tasks, and reviving what failed through them."""

from taskyard.errors import failed_precondition
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.event_pb2 import EVENT_TYPE_RETRIED, Event
from taskyard.v1.task_pb2 import Budget, TaskSpec
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.project import used_up
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    PENDING,
    TaskRecord,
    status_name,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import backlog, lifecycle, readiness, spec_edits, versions
from taskyard_scheduler.core.tasks.budgets import spending

Graph = dict[TaskRecord, list[TaskRecord]]


def retry(state: State, request: api.RetryTasksRequest, caller: Caller) -> Reading[api.RetryTasksResponse]:
    yield StoreRead(after_commit=True)
    tasks = yield from reads.find_tasks(state, request.project, request.ids)
    budget = request.budget if request.HasField("budget") else None
    plans = []
    for plan_retry in hooks(state).plan_retry:
        plans.append((yield from plan_retry(state, tasks, budget)))
    claimed = {task for plan in plans for task in plan.claimed}
    asked = [task for task in dict.fromkeys(tasks) if task not in claimed]
    asked += (task for plan in plans for task in plan.tasks)
    # Whoever cancelled an approved task took the approval back, and only an approver may give it again.
    lapsed = [task for task in state.changes.loaded if task.status == CANCELLED and not caller.may_approve]
    steps = [step for plan in plans for step in plan.steps]
    revived = yield from _retry_tasks(state, asked, steps, caller, budget)
    _hold_revived(state, lapsed)
    for plan in plans:
        plan.resume(lapsed)
    return api.RetryTasksResponse(task_ids=[task.id for task in tasks], revived=revived)


def _hold_revived(state: State, tasks: list[TaskRecord]) -> None:
    for task in tasks:
        if task.status == PENDING:
            for react in hooks(state).on_unapproved_retry:
                react(task)
            readiness.ask_again(state, task)


def _retry_tasks(
    state: State, asked: list[TaskRecord], steps: list[TaskRecord], caller: Caller, budget: Budget | None
) -> Reading[int]:
    """Gives the number of dependents revived. The steps are those of RetryPlans."""
    for task in asked:
        _check(task, budget)
    messages = dict.fromkeys(asked, "") | dict.fromkeys(steps, "Its pipeline was retried")
    edges = (yield StoreRead(failed_through=[task.seq for task in messages])).edges
    if len(edges) > reads.MOST_EDGES:
        raise failed_precondition(
            f"These tasks and those that failed through them have over {reads.MOST_EDGES:,} dependencies: "
            "retry fewer at a time, or submit them anew"
        )
    yield from reads.load_tasks(state, (seq for edge in edges for seq in edge))
    specs = [] if budget is None else (yield from spec_edits.load_specs(asked))

    dependencies: Graph = {task: [] for task in messages}
    # These stay failed, and so does whatever depends on them.
    orphans = {seq for seq, dependency in edges if dependency not in state.tasks}
    for task in messages:
        if task.seq in orphans:
            raise failed_precondition(
                f"A dependency of task {task.short_id} has been deleted: submit it anew"
            )
    for seq, dependency in edges:
        if seq not in orphans:
            dependencies.setdefault(state.tasks[seq], []).append(state.tasks[dependency])
    stuck = _still_doomed(dependencies)
    for task in asked:
        if task in stuck:
            cause = stuck[task]
            raise failed_precondition(
                f"Task {task.short_id} depends on {cause.short_id}, which is {status_name(cause.status)}: "
                f"run `taskyard retry {cause.short_id}`"
            )
    revived = [task for task in dependencies if task not in stuck]
    if revived:
        project = revived[0].project
        backlog.require_room(state, project, len(revived))
        backlog.require_deliverable(state, project, EVENT_TYPE_RETRIED, len(revived))
        unmet = sum(each.status != COMPLETED for task in revived for each in dependencies[task])
        backlog.require_dependencies(state, project, unmet)
    for task in revived:
        for check in hooks(state).check_revival:
            check(state, task)
    preparations = []
    for plan_revival in hooks(state).plan_revival:
        preparations.append((yield from plan_revival(state, revived)))

    for task, spec in zip(asked, specs, strict=False):
        if budget is not None and budget != spec.budget:
            _set_budget(state, task, spec, budget, caller)
    for task, cause in stuck.items():
        task.edit_notes().task.failure.CopyFrom(lifecycle.dependency_failure(cause))
        state.touch(task)
    for prepare in preparations:
        prepare()
    for task in revived:
        message = messages.get(task, "Its dependency was retried")
        lifecycle.revive(state, task, Event(actor=caller.actor, message=message))
    for task in revived:
        readiness.wait_for(state, task, dependencies[task])
        readiness.admit(state, task)
    return len(revived) - len(messages)


def _set_budget(state: State, task: TaskRecord, spec: TaskSpec, budget: Budget, caller: Caller) -> None:
    spec.budget.CopyFrom(budget)
    spec_edits.replace_spec(state, task, spec)
    limits = [f"{budget.tokens:,} tokens"] * bool(budget.tokens) + [f"${budget.cost_usd:g}"] * bool(
        budget.cost_usd
    )
    versions.record_change(task, caller, f"set its budget to {' and '.join(limits) or 'no limit'}")
    if not caller.may_approve and readiness.needs_approval(task):  # An approval covers what it may spend.
        task.edit_notes().task.ClearField("decision")


def _check(task: TaskRecord, new_budget: Budget | None) -> None:
    if task.status not in (FAILED, CANCELLED):
        status = status_name(task.status)
        raise failed_precondition(
            f"Task {task.short_id} is {status}: only a failed or cancelled task can be retried"
        )
    budget, usage = new_budget or task.scheduling.fields.budget, task.noted.task.usage
    if used_up(budget, usage):
        raise failed_precondition(
            f"Task {task.short_id} has used {spending(budget, usage)}: retry it with a larger budget"
        )


def _still_doomed(dependencies: Graph) -> dict[TaskRecord, TaskRecord]:
    """Those of the graph's tasks that would still have a dead dependency, each with one such."""
    stuck: dict[TaskRecord, TaskRecord] = {}
    dependents: Graph = {}
    for task, parents in dependencies.items():
        for parent in parents:
            if parent in dependencies:
                dependents.setdefault(parent, []).append(task)
            elif parent.status in (FAILED, CANCELLED):
                stuck[task] = parent
    causes = list(stuck)
    while causes:
        cause = causes.pop()
        for dependent in dependents.get(cause, ()):
            if dependent not in stuck:
                stuck[dependent] = cause
                causes.append(dependent)
    return stuck
