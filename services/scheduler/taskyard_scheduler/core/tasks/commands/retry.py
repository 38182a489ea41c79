"""Requeueing failed and cancelled tasks, and reviving what failed through them."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain

from taskyard.errors import BUDGET_SPENT, TOO_MANY, Code, TaskyardError, failed_precondition
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.event_pb2 import EVENT_TYPE_RETRIED, Event
from taskyard.v1.task_pb2 import FAILURE_CODE_DEPENDENCY_FAILED, Budget, TaskSpec
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.project import used_up
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    PENDING,
    TaskRecord,
    status_name,
    wrong_status,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import NotRetried, hooks
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import backlog, bulk, lifecycle, readiness, spec_edits, versions
from taskyard_scheduler.core.tasks.budgets import spending

Graph = dict[TaskRecord, list[TaskRecord]]

# A new budget rewrites a task's spec, and a pipeline or a task with best_of takes reads of its own.
_MOST_COSTLY = 1000
# Each refusal can doom more of the tasks, which takes another pass to find.
_MOST_PASSES = 8


def retry(state: State, request: api.RetryTasksRequest, caller: Caller) -> Reading[api.RetryTasksResponse]:
    yield StoreRead(after_commit=True)
    budget = request.budget if request.HasField("budget") else None
    independent, response = request.independent or request.HasField("filter"), api.RetryTasksResponse()
    if not independent:
        yield from reads.find_tasks(state, request.project, request.ids)

    def carry_out(named: bulk.Named) -> Reading[bulk.Refusals]:
        tasks, errors = list(dict.fromkeys(named.values())), dict[TaskRecord, TaskyardError]()
        _require_few_costly(tasks, budget)
        for _ in range(_MOST_PASSES):
            try:
                response.revived = yield from _retry_all(state, tasks, caller, budget)
                return {id: errors[task] for id, task in named.items() if task in errors}
            except NotRetried as refusal:
                if not independent:
                    raise next(iter(refusal.errors.values())) from None
                errors |= refusal.errors
                tasks = [task for task in tasks if task not in errors]
        raise _too_many("Many of these tasks depend on others that cannot be retried: retry fewer at a time")

    return (yield from bulk.answer(state, request, response, carry_out))


def _too_many(message: str) -> TaskyardError:
    return TaskyardError(Code.FAILED_PRECONDITION, message, reason=TOO_MANY)


def _require_few_costly(tasks: list[TaskRecord], budget: Budget | None) -> None:
    if budget is not None and len(tasks) > _MOST_COSTLY:
        raise _too_many(f"A call may give {_MOST_COSTLY:,} tasks a new budget: retry fewer at a time")
    if len({task.noted.pipeline or task.noted.best_of for task in tasks} - {0}) > _MOST_COSTLY:
        raise _too_many(
            f"A call may retry {_MOST_COSTLY:,} pipelines and tasks with best_of: retry fewer at a time"
        )


def _retry_all(state: State, tasks: list[TaskRecord], caller: Caller, budget: Budget | None) -> Reading[int]:
    """All or, with NotRetried, none. Gives the number of dependents revived."""
    plans = []
    for plan_retry in hooks(state).plan_retry:
        plans.append((yield from plan_retry(state, tasks, budget)))
    claimed = {task: whole for plan in plans for task, whole in plan.claimed.items()}
    steps = {step: whole for plan in plans for step, whole in plan.steps.items()}
    asked = [task for task in tasks if task not in claimed]
    asked = list(dict.fromkeys(chain(asked, *(plan.tasks for plan in plans))))
    # Whoever cancelled an approved task took the approval back, and only an approver may give it again.
    lapsed = dict.fromkeys(
        task for task in state.changes.loaded if task.status == CANCELLED and not caller.may_approve
    )
    try:
        revived = yield from _retry_tasks(state, asked, steps, caller, budget)
    except NotRetried as refusal:
        errors = {steps.get(task, task): error for task, error in refusal.errors.items()}
        raise NotRetried(
            {task: errors[whole] for task in tasks if (whole := claimed.get(task, task)) in errors}
        ) from None
    _hold_revived(state, lapsed)
    for plan in plans:
        plan.resume(lapsed)
    return revived


def _hold_revived(state: State, tasks: Iterable[TaskRecord]) -> None:
    for task in tasks:
        if task.status == PENDING:
            for react in hooks(state).on_unapproved_retry:
                react(task)
            readiness.ask_again(state, task)


def _refuse(errors: Mapping[TaskRecord, TaskyardError]) -> None:
    if errors:
        raise NotRetried(errors)


def _retry_tasks(
    state: State, asked: list[TaskRecord], steps: Iterable[TaskRecord], caller: Caller, budget: Budget | None
) -> Reading[int]:
    """Gives the number of dependents revived. The steps are those of RetryPlans."""
    _refuse({task: error for task in asked if (error := _unfit(task, budget))})
    messages = dict.fromkeys(asked, "") | dict.fromkeys(steps, "Its pipeline was retried")
    dependencies = yield from _load_graph(state, messages)
    stuck = _still_doomed(dependencies)
    _refuse({task: _doomed(task, stuck[task]) for task in asked if task in stuck})
    revived = [task for task in dependencies if task not in stuck]
    if revived:
        project = revived[0].project
        backlog.require_room(state, project, len(revived))
        backlog.require_deliverable(state, project, EVENT_TYPE_RETRIED, len(revived))
        unmet = sum(each.status != COMPLETED for task in revived for each in dependencies[task])
        backlog.require_dependencies(state, project, unmet)
    barred = _barred(state, revived, dependencies)
    _refuse({task: barred[task] for task in messages if task in barred})
    specs = [] if budget is None else (yield from spec_edits.load_specs(asked))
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


def _load_graph(state: State, roots: Collection[TaskRecord]) -> Reading[Graph]:
    """These tasks and all that failed through them, each with its dependencies."""
    edges = (yield StoreRead(failed_through=[task.seq for task in roots])).edges
    if len(edges) > reads.MOST_EDGES:
        raise _too_many(
            f"These tasks and those that failed through them have over {reads.MOST_EDGES:,} dependencies: "
            "retry fewer at a time, or submit them anew"
        )
    yield from reads.load_tasks(state, (seq for edge in edges for seq in edge))
    # These stay failed, and so does whatever depends on them.
    orphans = {seq for seq, dependency in edges if dependency not in state.tasks}
    _refuse(
        {
            task: failed_precondition(
                f"A dependency of task {task.short_id} has been deleted: submit it anew"
            )
            for task in roots
            if task.seq in orphans
        }
    )
    dependencies: Graph = {task: [] for task in roots}
    for seq, dependency in edges:
        if seq not in orphans:
            dependencies.setdefault(state.tasks[seq], []).append(state.tasks[dependency])
    return dependencies


def _doomed(task: TaskRecord, cause: TaskRecord) -> TaskyardError:
    return failed_precondition(
        f"Task {task.short_id} depends on {cause.short_id}, which is {status_name(cause.status)}: "
        f"run `taskyard retry {cause.short_id}`"
    )


def _barred(state: State, revived: list[TaskRecord], dependencies: Graph) -> dict[TaskRecord, TaskyardError]:
    """The tasks that a feature will not have revived, and those whose retry would revive one of them."""
    barred, checks = {}, hooks(state).check_revival
    for task in revived:
        try:
            for check in checks:
                check(state, task)
        except TaskyardError as error:
            barred[task] = error
    reached = list(barred)
    while reached:
        task = reached.pop()
        if task.noted.task.failure.code == FAILURE_CODE_DEPENDENCY_FAILED:
            for parent in dependencies[task]:
                if parent in dependencies and parent not in barred:
                    barred[parent] = barred[task]
                    reached.append(parent)
    return barred


def _set_budget(state: State, task: TaskRecord, spec: TaskSpec, budget: Budget, caller: Caller) -> None:
    spec.budget.CopyFrom(budget)
    spec_edits.replace_spec(state, task, spec)
    limits = [f"{budget.tokens:,} tokens"] * bool(budget.tokens) + [f"${budget.cost_usd:g}"] * bool(
        budget.cost_usd
    )
    versions.record_change(task, caller, f"set its budget to {' and '.join(limits) or 'no limit'}")
    if not caller.may_approve and readiness.needs_approval(task):  # An approval covers what it may spend.
        task.edit_notes().task.ClearField("decision")


def _unfit(task: TaskRecord, new_budget: Budget | None) -> TaskyardError | None:
    if task.status not in (FAILED, CANCELLED):
        return wrong_status(task, "only a failed or cancelled task can be retried")
    budget, usage = new_budget or task.scheduling.fields.budget, task.noted.task.usage
    if used_up(budget, usage):
        message = f"Task {task.short_id} has used {spending(budget, usage)}: retry it with a larger budget"
        return TaskyardError(Code.FAILED_PRECONDITION, message, reason=BUDGET_SPENT)
    return None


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
