"""What pays off, by executor, model and repository.

These are documents of their own, so a task with no repository or model never has them written. A merge is
kept in the period when it happens, with the time of its work. Every reading ends now, and so finds it.
"""

from collections.abc import Iterable, Iterator, Sequence

from google.protobuf.internal.containers import MessageMap

from taskyard.v1.stats_service_pb2 import Payoff, Payoffs
from taskyard.v1.task_pb2 import Evidence, Usage
from taskyard_common.internal.v1.stats_pb2 import Merge, StoredPayoffs
from taskyard_common.internal.v1.stored_pb2 import Work
from taskyard_common.models import choice_for
from taskyard_common.pipelines import OWN_PREFIX, PIPELINE_EXECUTOR
from taskyard_scheduler.core.features.stats.series import KEPT_FOR, QUARTER, Series
from taskyard_scheduler.core.model.project import DAY, Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.tasks.budgets import add_usage

# For each period. The leader holds four periods of a project.
MOST_NAMES = 100
MOST_MERGES = 1000
_LONGEST_NAME = 200
_OTHERS = ""


def _tables(period: StoredPayoffs) -> "list[MessageMap[str, Payoff]]":
    return [period.executors, period.models, period.repos]


def _names(executor: str, model: str, repo: str) -> list[str]:
    """One for each table, but none for a repository that is absent."""
    model = executor if executor == PIPELINE_EXECUTOR else model or f"{executor} (default)"
    return [executor, model[:_LONGEST_NAME], *[repo[-_LONGEST_NAME:]] * bool(repo)]


def _row(table: "MessageMap[str, Payoff]", name: str) -> Payoff:
    return table[name if name in table or len(table) < MOST_NAMES else _OTHERS]


def _add_row(total: Payoff, more: Payoff) -> None:
    """`more` has only sums, and no name or ratio."""
    for field, value in more.ListFields():
        if field.name == "usage":
            add_usage(total.usage, value)
        else:
            setattr(total, field.name, getattr(total, field.name) + value)


def _keep_merges(period: StoredPayoffs, merges: Iterable[Merge]) -> None:
    for merge in merges:
        if len(period.merges) < MOST_MERGES:
            period.merges.append(merge)
        else:
            step = QUARTER if period.start.seconds - merge.finished_at < KEPT_FOR[QUARTER] else DAY
            period.more_merges[merge.finished_at // step * step] += 1


def _add(total: StoredPayoffs, more: StoredPayoffs) -> None:
    for table, rows in zip(_tables(total), _tables(more), strict=True):
        for name in _ranked(rows):
            _add_row(_row(table, name), rows[name])
    _keep_merges(total, more.merges)
    for time, count in more.more_merges.items():
        total.more_merges[time] += count


def _ranked(table: "MessageMap[str, Payoff]") -> list[str]:
    return sorted(table, key=lambda name: (name == _OTHERS, -table[name].tasks, name))


PAYOFFS = Series(Kind("payoffs", StoredPayoffs), _add)


def count(state: State, task: TaskRecord, more: Payoff) -> None:
    """A step counts for its pipeline. Deliveries and Taskyard's other own tasks do not count."""
    fields = task.scheduling.fields
    if task.executor.startswith(OWN_PREFIX) and not task.is_pipeline:
        return
    executor = PIPELINE_EXECUTOR if task.noted.pipeline else task.executor
    names = _names(executor, choice_for(fields, executor).model, fields.repo)
    tables = _tables(PAYOFFS.to_change(state, task.project.name, state.now))
    for table, name in zip(tables, names, strict=False):
        _add_row(_row(table, name), more)


def of_run(used: Usage, evidence: Evidence) -> Payoff:
    return Payoff(
        usage=used,
        timed_runs=int(evidence.HasField("timing")),
        setup_seconds=evidence.timing.setup_ms / 1000,
        agent_seconds=evidence.timing.agent_ms / 1000,
        checks_seconds=evidence.timing.checks_ms / 1000,
    )


def count_merge(state: State, project: Project, work: Work) -> None:
    merge = Merge(finished_at=int(work.finished_at), names=_names(work.executor, work.model, work.repo))
    _keep_merges(PAYOFFS.to_change(state, project.name, state.now), [merge])


def summarise(parts: Sequence[StoredPayoffs], since: int) -> Payoffs:
    whole = StoredPayoffs()
    tables = _tables(whole)
    for part in parts:
        for table, rows in zip(tables, _tables(part), strict=True):
            for name in rows:
                _add_row(table[name], rows[name])
    for names, number in _merges(parts, since):
        for table, name in zip(tables, names, strict=False):
            table[name if name in table else _OTHERS].merged += number
    total = Payoff()
    for row in whole.executors.values():
        _add_row(total, row)
    executors, models, repos = map(_listed, tables)
    return Payoffs(total=_with_ratios(total), executors=executors, models=models, repos=repos)


def _merges(parts: Sequence[StoredPayoffs], since: int) -> Iterator[tuple[Sequence[str], int]]:
    for part in parts:
        yield from ((each.names, 1) for each in part.merges if each.finished_at >= since)
        yield from (([_OTHERS] * 3, number) for time, number in part.more_merges.items() if time >= since)


def _listed(table: "MessageMap[str, Payoff]") -> list[Payoff]:
    rows: dict[str, Payoff] = {}
    for place, name in enumerate(_ranked(table)):
        shown = name if place < MOST_NAMES else _OTHERS
        _add_row(rows.setdefault(shown, Payoff(name=shown)), table[name])
    return [_with_ratios(row) for row in rows.values()]


def _with_ratios(row: Payoff) -> Payoff:
    if row.tasks:
        row.verified_share = row.verified / row.tasks
        # A follow-up may end a change that began before this time.
        row.merged_share = row.merged / max(row.tasks - row.follow_ups, row.merged, 1)
    if row.merged:
        row.cost_per_merge_usd = row.usage.cost_usd / row.merged
    return row
