"""Charging usage to tasks and projects."""

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_BUDGET_EXCEEDED,
    FAILURE_CODE_INVALID_TASK,
    Budget,
    Failure,
    Usage,
)
from taskyard_common.pull_requests import capped_cost
from taskyard_scheduler.core.model.project import used_up
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State

_AMOUNTS = [field.name for field in Usage.DESCRIPTOR.fields]


def add_usage(total: Usage, more: Usage, sign: int = 1) -> None:
    for amount in _AMOUNTS:
        setattr(total, amount, getattr(total, amount) + sign * getattr(more, amount))


def charge(state: State, task: TaskRecord, run_total: Usage) -> None:
    """Take in a run's total so far. Totals, not increments, make a repeated report harmless."""
    notes = task.edit_notes()
    accounts = [notes.run_usage, notes.task.usage, task.project.usage_today(state.now)]
    if parent := state.tasks.get(notes.pipeline or notes.best_of):
        accounts.append(parent.edit_notes().task.usage)
        state.touch(parent)
    for amount in _AMOUNTS:
        more = getattr(run_total, amount) - getattr(notes.run_usage, amount)
        if more > 0:
            for usage in accounts:
                setattr(usage, amount, getattr(usage, amount) + more)
    state.touch(task)
    state.changes.projects.add(task.project)


def overspent(task: TaskRecord) -> Failure | None:
    budget, usage = task.scheduling.fields.budget, task.noted.task.usage
    if used_up(budget, usage):
        message = f"The {'pipeline' if task.noted.pipeline else 'task'} has used {spending(budget, usage)}"
    elif _is_capped(task) and 0 < budget.cost_usd <= capped_cost(usage):
        message = (
            f"The task has used its budget of ${budget.cost_usd:g}: its {usage.unpriced_tokens:,} tokens "
            f"without a price bring it to ${capped_cost(usage):.4g}"
        )
    else:
        return None
    return Failure(code=FAILURE_CODE_BUDGET_EXCEEDED, message=message)


def _is_capped(task: TaskRecord) -> bool:
    """Whether its dollars are what was left of a pull request's cap, and not its own."""
    notes, dollars = task.noted, task.scheduling.fields.budget.cost_usd
    return notes.HasField("uncapped_budget") and notes.uncapped_budget.cost_usd != dollars


def dollars_left(state: State, task: TaskRecord) -> float:
    """0 if no budget has dollars."""
    notes, project = task.noted, task.project
    payers = (task, state.tasks.get(notes.pipeline or notes.best_of, task))
    accounts = [(each.scheduling.fields.budget, each.noted.task.usage) for each in payers]
    accounts.append((project.stored.settings.daily_budget, project.usage_today(state.now)))
    left = (max(budget.cost_usd - used.cost_usd, 1e-9) for budget, used in accounts if budget.cost_usd)
    return min(left, default=0)


def uncounted(state: State, task: TaskRecord) -> Failure | None:
    """For a run whose cost is unknown, under a budget that only its cost could use up."""
    notes = task.noted
    if not notes.run_usage.unpriced_tokens:
        return None
    payer = state.tasks.get(notes.pipeline or notes.best_of, task)
    # Nobody need have asked for a pull request's cap, so that counts such tokens at a nominal price.
    own = notes.uncapped_budget if notes.HasField("uncapped_budget") else payer.scheduling.fields.budget
    for name, budget in (("budget", own), ("project's budget", task.project.stored.settings.daily_budget)):
        if budget.cost_usd and not budget.tokens:
            message = (
                f"{task.executor} does not know what its model costs, so nothing would stop it at the {name} "
                f"of ${budget.cost_usd:g}: give the executor `prices`, or the budget a limit in tokens too"
            )
            return Failure(code=FAILURE_CODE_INVALID_TASK, message=message)
    return None


def spending(budget: Budget, usage: Usage) -> str:
    if 0 < budget.cost_usd <= usage.cost_usd:
        return f"${usage.cost_usd:.4g} of its budget of ${budget.cost_usd:g}"
    return f"{usage.input_tokens + usage.output_tokens:,} tokens of its budget of {budget.tokens:,}"
