"""Any number of bulk writes as one PostgreSQL statement.

It costs one round trip and commits by itself, so a scheduler that freezes is left holding no locks.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import LargeBinary
from sqlalchemy.dialects import postgresql

from taskyard.limits import MIB
from taskyard_scheduler.store.writes import Mode, Statement, Write

# This locks the row, so a takeover comes wholly before or wholly after the commit.
FENCE = "UPDATE leader SET beat = beat + 1 WHERE id = 1 AND epoch = $1 RETURNING true"

# The least that a working database manages.
_ROWS_A_SECOND = 5000
_BYTES_A_SECOND = MIB


class Bulk(NamedTuple):
    sql: str
    arguments: list[Any]
    # How long it may take because of its size.
    seconds: float


def bulk(writes: Sequence[Write], epoch: int | None = None) -> Bulk:
    """With an epoch, it writes and answers true only while that is the leader's."""
    arguments: list[Any] = [] if epoch is None else [epoch]
    seconds = 0.0
    for statement, rows in writes:
        columns = list(zip(*rows, strict=True))
        arguments += columns
        size = sum(sum(map(len, filter(None, columns[place]))) for place in _binary_places(statement))
        seconds += len(rows) / _ROWS_A_SECOND + size / _BYTES_A_SECOND
    return Bulk(_sql(tuple(statement for statement, _ in writes), epoch is not None), arguments, seconds)


@lru_cache
def _binary_places(statement: Statement) -> list[int]:
    types = (statement.table.c[name].type for name in statement.columns)
    return [place for place, each in enumerate(types) if isinstance(each, LargeBinary)]


@lru_cache
def _sql(statements: tuple[Statement, ...], fenced: bool) -> str:
    parts, first = ([f"fence AS ({FENCE})"], 2) if fenced else ([], 1)
    allowed = "EXISTS (SELECT FROM fence)" if fenced else "true"
    for statement in statements:
        parts.append(f"write_{first} AS ({_part(statement, first, allowed)})")
        first += len(statement.columns)
    return f"WITH {', '.join(parts)} SELECT {allowed}"


def _part(statement: Statement, first: int, allowed: str) -> str:
    table, dialect = statement.table.name, postgresql.dialect()  # type: ignore[no-untyped-call]
    types = (statement.table.c[name].type.compile(dialect) for name in statement.columns)
    # In a select list, unnest streams its array. In FROM, it would first copy each one aside.
    arrays = ", ".join(
        f'unnest(${number}::{kind.partition(" COLLATE")[0]}[]) AS "{name}"'
        for number, (name, kind) in enumerate(zip(statement.columns, types, strict=True), first)
    )
    given = f"SELECT {arrays} WHERE {allowed}"
    # A plain `=` would let a plan made while the table was small scan all of it ever after.
    matching = " AND ".join(f'{table}."{key}" = ANY(ARRAY[excluded."{key}"])' for key in statement.keys)
    assignments = ", ".join(
        f'"{name}" = coalesce(excluded."{name}", {table}."{name}")'
        if name in statement.optional
        else f'"{name}" = excluded."{name}"'
        for name in statement.values
    )
    if statement.mode is Mode.DELETE:
        return f"DELETE FROM {table} USING ({given}) AS excluded WHERE {matching}"
    if statement.mode is Mode.UPDATE:
        return f"UPDATE {table} SET {assignments} FROM ({given}) AS excluded WHERE {matching}"
    insert = f"INSERT INTO {table} ({_names(statement.columns)}) {given}"
    if statement.mode is Mode.INSERT:
        return insert
    return f"{insert} ON CONFLICT ({_names(statement.keys)}) DO UPDATE SET {assignments}"


def _names(columns: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)
