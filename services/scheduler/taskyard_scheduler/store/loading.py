"""The reads that the core needs: its whole state at the start, and each StoreRead later."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from sqlalchemy import Column, Executable, Table, select, true

from taskyard._support.enums import UNFINISHED
from taskyard.v1.task_pb2 import FAILURE_CODE_DEPENDENCY_FAILED
from taskyard_scheduler.core import machine
from taskyard_scheduler.core.model.record import COMPLETED, LOADED_COLUMNS, PENDING, Row
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.reads import MOST_EDGES, ReadResult, StoreRead
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import artifacts, dependencies, documents, idempotency_keys, specs, tasks

V = TypeVar("V")

_LOAD_ROWS = 20_000
_TASK_ROWS = select(*(tasks.c[name] for name in LOADED_COLUMNS))


async def load_state(store: Store, state: State) -> None:
    live = select(documents.c.kind, documents.c.key, documents.c.body).where(documents.c.live == true())
    task, dependency = tasks.alias(), tasks.alias()
    unmet = (
        select(dependencies.c.task_seq, dependencies.c.dependency_seq)
        .join(task, task.c.seq == dependencies.c.task_seq)
        .join(dependency, dependency.c.seq == dependencies.c.dependency_seq)
        .where(task.c.status == PENDING, dependency.c.status != COMPLETED)
    )
    machine.restore_documents(state, await _all(store, live), await _all(store, unmet))
    async for rows in store.batches(_TASK_ROWS.where(tasks.c.status.in_(UNFINISHED)), _LOAD_ROWS):
        machine.restore_tasks(state, rows)
    machine.finish_restoring(state)


async def _all(store: Store, query: Executable) -> list[Row]:
    """In batches, so that no backlog is too large for the time that one read may take."""
    return [row async for rows in store.batches(query, _LOAD_ROWS) for row in rows]


async def answer(store: Store, read: StoreRead) -> ReadResult:
    found = ReadResult()
    found.tasks = await store.rows_among(lambda some: _TASK_ROWS.where(tasks.c.seq.in_(some)), read.tasks)
    found.specs = await load_specs(store, read.specs)
    results = select(tasks.c.seq, tasks.c.result)
    found.results = dict(
        await store.rows_among(lambda some: results.where(tasks.c.seq.in_(some)), read.results)
    )
    found.keys = await _by_pair(store, idempotency_keys, idempotency_keys.c.task_seq, read.keys)
    found.documents = await _by_pair(store, documents, documents.c.body, read.documents)
    if read.artifact_sizes:
        sizes = select(artifacts.c.project, artifacts.c.id, artifacts.c.size)
        ids = {id for _, id in read.artifact_sizes}
        rows = await store.rows_among(lambda some: sizes.where(artifacts.c.id.in_(some)), ids)
        found.artifact_sizes = {
            (row[0], row[1]): row[2] for row in rows if (row[0], row[1]) in read.artifact_sizes
        }
    if read.failed_through:
        found.edges = [(row[0], row[1]) for row in await _failed_through(store, read.failed_through)]
    return found


async def load_specs(store: Store, seqs: Collection[int]) -> dict[int, bytes]:
    rows = await store.rows_among(
        lambda some: select(specs.c.seq, specs.c.spec).where(specs.c.seq.in_(some)), seqs
    )
    return dict(rows)


async def _by_pair(
    store: Store, table: Table, value: Column[V], pairs: Collection[tuple[str, str]]
) -> dict[tuple[str, str], V]:
    """Look up rows by a primary key of two columns."""
    first, second = table.primary_key.columns
    found: dict[tuple[str, str], V] = {}
    for group in {pair[0] for pair in pairs}:
        query = select(second, value).where(first == group)
        wanted = [key for each, key in pairs if each == group]
        rows = await store.rows_among(lambda some, query=query: query.where(second.in_(some)), wanted)  # type: ignore[misc]
        found |= {(group, key): each for key, each in rows}
    return found


async def _failed_through(store: Store, seqs: Collection[int]) -> Sequence[Row]:
    family = select(tasks.c.seq).where(tasks.c.seq.in_(seqs)).cte(recursive=True)
    family = family.union(
        select(dependencies.c.task_seq)
        .join(family, family.c.seq == dependencies.c.dependency_seq)
        .join(tasks, tasks.c.seq == dependencies.c.task_seq)
        .where(tasks.c.failure_code == FAILURE_CODE_DEPENDENCY_FAILED)
    )
    # All but those asked for have an edge, so a family that is cut short here is still seen to be too large.
    some = select(family.c.seq).limit(MOST_EDGES + len(seqs) + 1).subquery()
    edges = select(dependencies.c.task_seq, dependencies.c.dependency_seq)
    return await store.rows(
        edges.join(some, some.c.seq == dependencies.c.task_seq)
        .order_by(*dependencies.primary_key)
        .limit(MOST_EDGES + 1)
    )
