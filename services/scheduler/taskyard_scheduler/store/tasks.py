"""Reading tasks as callers see them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import (
    Select,
    bindparam,
    case,
    false,
    func,
    or_,
    select,
)

from taskyard._support.limits import MAX_PAGE_SIZE, MIB
from taskyard._support.times import timestamp
from taskyard.redaction import start_of
from taskyard.v1.node_service_pb2 import ListDependenciesResponse
from taskyard.v1.task_pb2 import FAILURE_CODE_NEEDS_INPUT, Receipt, Result, Task, TaskSpec
from taskyard_common.candidates import PICK_EXECUTOR
from taskyard_common.internal.v1.stored_pb2 import TaskNotes
from taskyard_common.pipelines import PIPELINE_EXECUTOR
from taskyard_scheduler.core.model import ids, phases
from taskyard_scheduler.core.model.record import COMPLETED, PENDING
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.core.tasks.briefs import BRIEF_CHARACTERS, shorten
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.filtering import HAS_UNMET_DEPENDENCY
from taskyard_scheduler.store.schema import dependencies, specs, tasks

# A brief row holds the whole result until brief_from cuts it, so a full page could take a gigabyte.
_BRIEF_BYTES = 16 * MIB

_JOINED = tasks.join(specs, specs.c.seq == tasks.c.seq)
_BLOCKED = case((tasks.c.status == PENDING, HAS_UNMET_DEPENDENCY), else_=false()).label("blocked")
_WHOLE = select(tasks, _BLOCKED, specs.c.spec).select_from(_JOINED)
_BRIEF = select(tasks, _BLOCKED, func.coalesce(specs.c.brief, specs.c.spec).label("spec")).select_from(
    _JOINED
)
_SUMMARY = select(
    tasks.c.executor,
    tasks.c.seq,
    tasks.c.id,
    tasks.c.project,
    tasks.c.status,
    tasks.c.runs,
    tasks.c.token,
    tasks.c.failure_code,
)
_AMONG = tasks.c.seq.in_(bindparam("seqs", expanding=True))
_WHOLE_AMONG, _BRIEF_AMONG, _SUMMARY_AMONG = (query.where(_AMONG) for query in (_WHOLE, _BRIEF, _SUMMARY))
_OUTCOME_SIZE = sum(func.coalesce(func.length(each), 0) for each in (tasks.c.result, tasks.c.notes))
_WHOLE_SIZES, _BRIEF_SIZES = (
    select(tasks.c.seq, _OUTCOME_SIZE + spec_size).select_from(_JOINED).where(_AMONG)
    for spec_size in (func.length(specs.c.spec), func.length(_BRIEF.selected_columns.spec))
)
_SPAN = select(*(select(end(tasks.c.seq)).scalar_subquery() for end in (func.min, func.max)))


async def _candidates(store: Store, prefix: str) -> list[int]:
    if len(prefix) == ids.FULL_LENGTH:
        return list(ids.candidates(prefix))
    ((first, last),) = await store.rows(_SPAN)
    return list(ids.candidates(prefix, last or 0, first or 0))


async def find_summary(store: Store, project: str, prefix: str) -> Any:
    """The task's seq, id, project, status, runs, token and failure_code."""
    return _only(await store.rows(_SUMMARY_AMONG, seqs=await _candidates(store, prefix)), project, prefix)


async def locate(store: Store, project: str, prefix: str) -> tuple[int, str]:
    """The seq and full id to look for. A full id gives them with no read, and so may name no task."""
    if len(prefix) == ids.FULL_LENGTH and (seqs := ids.candidates(prefix)):
        return seqs[0], prefix
    summary = await find_summary(store, project, prefix)
    return summary.seq, summary.id


async def find_whole(store: Store, project: str, prefix: str) -> Any:
    """A row for task_from."""
    if len(prefix) < ids.SHORT_LENGTH:
        prefix = (await find_summary(store, project, prefix)).id
    return _only(await store.rows(_WHOLE_AMONG, seqs=await _candidates(store, prefix)), project, prefix)


def _only(rows: Iterable[Any], project: str, prefix: str) -> Any:
    found = [row for row in rows if row.project == project and row.id.startswith(prefix)]
    if len(found) != 1:
        raise ids.ambiguous(prefix) if found else ids.unknown(prefix, project)
    return found[0]


async def summaries(store: Store, task_ids: Iterable[str]) -> dict[str, Any]:
    """By full id, what find_head gives."""
    seqs = {seq for id in task_ids if len(id) == ids.FULL_LENGTH for seq in ids.candidates(id)}
    return {
        row.id: row
        for row in await store.rows_among(lambda some: _SUMMARY.where(tasks.c.seq.in_(some)), seqs)
    }


async def ids_of(store: Store, seqs: list[int]) -> list[str]:
    """In the order given."""
    named = select(tasks.c.seq, tasks.c.id)
    found = dict(await store.rows_among(lambda some: named.where(tasks.c.seq.in_(some)), seqs))
    return [found[seq] for seq in seqs if seq in found]


async def read_rows(store: Store, seqs: list[int], brief: bool = False) -> list[Any]:
    """Rows for task_from, in the order given."""
    rows = {row.seq: row for row in await store.rows(_BRIEF_AMONG if brief else _WHOLE_AMONG, seqs=seqs)}
    return [rows[seq] for seq in seqs if seq in rows]


async def fitting(store: Store, seqs: list[int], brief: bool = False) -> list[int]:
    """As many of the first tasks as read_rows should take at once; at least one."""
    sizes = dict(await store.rows(_BRIEF_SIZES if brief else _WHOLE_SIZES, seqs=seqs))
    return seqs[: count_within((sizes.get(seq, 0) for seq in seqs), _BRIEF_BYTES if brief else MIB)]


async def read_briefs(store: Store, seqs: list[int]) -> list[Any]:
    """Rows for brief_from, of as many of the first tasks as fit."""
    return await read_rows(store, await fitting(store, seqs, brief=True), brief=True)


def needs_input(row: Any) -> bool:
    return bool(row.failure_code == FAILURE_CODE_NEEDS_INPUT)


def needs_someone(row: Any) -> bool:
    return needs_input(row) or row.executor == PICK_EXECUTOR


def _phase(row: Any, now: float | None) -> phases.Phase:
    if row.status == PENDING:
        is_early = row.wake_at > (time.time() if now is None else now)
        facts = phases.Facts(
            row.held,
            row.executor == PIPELINE_EXECUTOR,
            row.blocked,
            is_early,
            row.runs,
            row.executor,
            needs_input(row),
        )
        if wait := phases.first_wait(facts):
            return wait.phase
    return phases.QUESTION.phase if needs_input(row) else phases.PHASE_OF_STATUS[row.status]


def task_from(row: Any, now: float | None = None) -> Task:
    """Its phase is as of `now`, which is by default the time of the call."""
    task = Task(
        id=row.id,
        project=row.project,
        status=row.status,
        phase=_phase(row, now),
        attempts=row.attempts,
        runs=row.runs,
        node_id=row.node_id,
        executor=row.executor,
        created_by=row.created_by,
        version=1,
        created_at=timestamp(row.created_at),
        started_at=timestamp(row.started_at) if row.started_at else None,
        finished_at=timestamp(row.finished_at) if row.finished_at else None,
        next_retry_at=timestamp(row.wake_at) if row.wake_at and row.runs and row.status == PENDING else None,
    )
    task.spec.MergeFromString(row.spec)
    if row.notes:
        task.MergeFrom(TaskNotes.FromString(row.notes).task)
    if row.result or row.status == COMPLETED:
        _read_result(task.result, row)
    return task


def _read_result(result: Result, row: Any) -> None:
    result.MergeFromString(row.result or b"")
    result.evidence.node_id, result.evidence.executor = row.node_id, row.executor


def brief_from(row: Any) -> Task:
    task = task_from(row)
    shorten(task.spec)
    task.ClearField("amendments")
    task.ClearField("answered")
    task.ClearField("checkpoint")
    if task.HasField("result"):
        task.result.output = start_of(task.result.output, BRIEF_CHARACTERS)
        task.result.ClearField("data")
        del task.result.files_changed[20:]
        if task.result.HasField("receipt"):
            task.result.receipt.CopyFrom(Receipt(verdict=task.result.receipt.verdict))
        if task.result.HasField("line"):
            del task.result.line.commits[:], task.result.line.files_changed[:]
    return task


def _pages_of_dependencies() -> Select[Any]:
    """The database adds up the sizes, so that one read gives the pages and no result beyond them."""
    owner, place = dependencies.c.task_seq, dependencies.c.place
    size = func.coalesce(func.length(tasks.c.result), 0) + 512
    total = func.sum(size).over(partition_by=owner, order_by=place)
    sized = (
        select(owner, place, tasks.c.seq, size.label("size"), total.label("total"))
        .join_from(dependencies, tasks, tasks.c.seq == dependencies.c.dependency_seq)
        .where(owner.in_(bindparam("seqs", expanding=True)))
        .where(place >= bindparam("first"), place < bindparam("end"))
        .subquery()
    )
    last_place = select(func.max(place)).where(owner == sized.c.task_seq).scalar_subquery()
    return (
        _BRIEF.add_columns(sized.c.task_seq, sized.c.place, last_place.label("last_place"))
        .join(sized, sized.c.seq == tasks.c.seq)
        .where(or_(sized.c.total <= MIB // 2, sized.c.total == sized.c.size))
        .order_by(sized.c.task_seq, sized.c.place)
    )


_DEPENDENCIES = _pages_of_dependencies()
_PAGES_IN_A_READ = 50


async def read_dependencies(
    store: Store, seqs: Sequence[int], first: int = 0
) -> defaultdict[int, ListDependenciesResponse]:
    """For each task, a page of its dependencies that fits in an assignment."""
    pages = defaultdict[int, ListDependenciesResponse](ListDependenciesResponse)
    for start in range(0, len(seqs), _PAGES_IN_A_READ):
        some = seqs[start : start + _PAGES_IN_A_READ]
        for row in await store.rows(_DEPENDENCIES, seqs=some, first=first, end=first + MAX_PAGE_SIZE):
            page, spec = pages[row.task_seq], TaskSpec.FromString(row.spec)
            _read_result(page.dependencies.add(task_id=row.id, name=spec.name, repo=spec.repo).result, row)
            page.next_page_token = str(row.place + 1) if row.place < row.last_place else ""
    return pages
