"""Reading tasks as callers see them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, exists, func, or_, select, true, union_all

from taskyard._support.limits import MAX_PAGE_SIZE, MIB
from taskyard._support.times import seconds, timestamp
from taskyard.redaction import start_of
from taskyard.v1.node_service_pb2 import ListDependenciesResponse
from taskyard.v1.task_pb2 import FAILURE_CODE_DEPENDENCY_FAILED, Receipt, Result, Task, TaskSpec
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_common.internal.v1.stored_pb2 import TaskNotes
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.record import COMPLETED, FAILED, FINISHED, PENDING, PROCESSING
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.core.tasks.briefs import BRIEF_CHARACTERS, searchable, shorten
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import dependencies, labels, specs, tasks

# A brief row holds the whole result until brief_from cuts it, so a full page could take a gigabyte.
_BRIEF_BYTES = 16 * MIB

_JOINED = tasks.join(specs, specs.c.seq == tasks.c.seq)
_WHOLE = select(tasks, specs.c.spec).select_from(_JOINED)
_BRIEF = select(tasks, func.coalesce(specs.c.brief, specs.c.spec).label("spec")).select_from(_JOINED)
_SUMMARY = select(tasks.c.seq, tasks.c.id, tasks.c.project, tasks.c.status, tasks.c.runs, tasks.c.token)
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
    """The task's seq, id, project, status, runs and token."""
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


def task_from(row: Any) -> Task:
    task = Task(
        id=row.id,
        project=row.project,
        status=row.status,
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


async def matching(
    store: Store,
    project: str,
    wanted: TaskFilter,
    nodes: Sequence[str],
    beyond: int | None,
    size: int,
    newest: bool,
) -> list[int]:
    """The next tasks that pass a filter, by sequence number. `nodes` are the ids that its node may mean."""
    pairs = sorted(wanted.labels.items())
    # With a label, walk that label's index, which is nearly always the shorter way.
    seq = labels.c.task_seq if pairs else tasks.c.seq
    query: Select[Any] = select(seq.label("seq")).select_from(tasks)
    query = query.where(tasks.c.project == project, *_conditions(wanted, nodes))
    if pairs:
        query = query.join(labels, labels.c.task_seq == tasks.c.seq).where(
            *_labelled(labels, project, *pairs[0])
        )
    for pair in pairs[1:]:
        other = labels.alias()
        query = query.where(
            exists().where(other.c.task_seq == tasks.c.seq, *_labelled(other, project, *pair))
        )
    if beyond is not None:
        query = query.where(seq < beyond if newest else seq > beyond)
    query = query.order_by(seq.desc() if newest else seq).limit(size)

    statuses = set(wanted.statuses) or {PENDING, PROCESSING, *FINISHED}
    if wanted.dead_letter:
        statuses &= {FAILED}
    if pairs or wanted.awaiting_approval:
        # Adding zero keeps the planner off the status index.
        return [row[0] for row in await store.rows(query.where((tasks.c.status + 0).in_(statuses)))]
    if not statuses:
        return []
    # One walk of the status index for each status spares every write a second index.
    walks = [select(query.where(tasks.c.status == status).subquery()) for status in sorted(statuses)]
    return sorted((row[0] for row in await store.rows(union_all(*walks))), reverse=newest)[:size]


def _labelled(table: Any, project: str, key: str, value: str) -> list[ColumnElement[bool]]:
    return [table.c.project == project, table.c.key == key, table.c.value == value]


def _conditions(wanted: TaskFilter, nodes: Sequence[str]) -> list[ColumnElement[bool]]:
    conditions = []
    if wanted.executor:
        conditions.append(tasks.c.executor == wanted.executor)
    if wanted.node:
        conditions.append(tasks.c.node_id.in_(nodes))
    if wanted.HasField("created_after"):
        conditions.append(tasks.c.created_at >= seconds(wanted.created_after))
    if wanted.HasField("created_before"):
        conditions.append(tasks.c.created_at < seconds(wanted.created_before))
    if wanted.awaiting_approval:
        conditions.append(tasks.c.held == true())
    if wanted.dead_letter:
        conditions.append(tasks.c.failure_code != FAILURE_CODE_DEPENDENCY_FAILED)
    if text := searchable(wanted.search):
        titled = exists().where(specs.c.seq == tasks.c.seq, specs.c.title.contains(text, autoescape=True))
        conditions.append(or_(tasks.c.id.startswith(text, autoescape=True), titled))
    return conditions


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
