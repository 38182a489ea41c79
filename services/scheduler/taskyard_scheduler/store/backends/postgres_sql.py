"""Any number of bulk writes as one PostgreSQL statement.

It costs one round trip and commits by itself, so a scheduler that freezes is left holding no locks.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import LargeBinary
from sqlalchemy.dialects import postgresql

from taskyard._support.limits import MIB
from taskyard_scheduler.store.writes import Mode, Statement, Write

# This locks the row, so a takeover comes wholly before or wholly after the commit.
FENCE = "UPDATE leader SET beat = beat + 1 WHERE id = 1 AND epoch = $1 RETURNING true"

# Each mix of writes is its own prepared statement.
MOST_STATEMENTS = 256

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
    parts, seconds = [], 0.0
    for statement, rows in writes:
        columns = list(zip(*rows, strict=True))
        varied, binary = _places(statement)
        size = sum(sum(map(len, filter(None, columns[place]))) for place in binary)
        seconds += len(rows) / _ROWS_A_SECOND + size / _BYTES_A_SECOND
        # The driver spends a quarter of a microsecond on each element of an array.
        agree = bool(varied) and all(
            column.count(column[0]) == len(rows)
            for place, column in enumerate(columns)
            if place not in varied
        )
        if agree:
            columns = [column if place in varied else column[0] for place, column in enumerate(columns)]
        arguments += columns
        parts.append((statement, agree))
    return Bulk(_sql(tuple(parts), epoch is not None), arguments, seconds)


@lru_cache
def _places(statement: Statement) -> tuple[set[int], set[int]]:
    """Of the columns that vary, and of the binary ones."""
    columns = [statement.table.c[name] for name in statement.columns]
    return (
        {place for place, column in enumerate(columns) if column.name in statement.varied},
        {place for place, column in enumerate(columns) if isinstance(column.type, LargeBinary)},
    )


@lru_cache(MOST_STATEMENTS)
def _sql(statements: tuple[tuple[Statement, bool], ...], fenced: bool) -> str:
    parts, first = ([f"fence AS ({FENCE})"], 2) if fenced else ([], 1)
    allowed = "EXISTS (SELECT FROM fence)" if fenced else "true"
    for statement, agree in statements:
        given = f"SELECT {', '.join(_given(statement, agree, first))} WHERE {allowed}"
        parts.append(f"write_{first} AS ({_part(statement, given)})")
        first += len(statement.columns)
    return f"WITH {', '.join(parts)} SELECT {allowed}"


def _given(statement: Statement, agree: bool, first: int) -> Iterator[str]:
    """In a select list, unnest streams its array. In FROM, it would first copy each one aside."""
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    for number, name in enumerate(statement.columns, first):
        value = f"${number}::{statement.table.c[name].type.compile(dialect).partition(' COLLATE')[0]}"
        yield (
            f'{value} AS "{name}"'
            if agree and name not in statement.varied
            else f'unnest({value}[]) AS "{name}"'
        )


def _part(statement: Statement, given: str) -> str:
    table = statement.table.name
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
