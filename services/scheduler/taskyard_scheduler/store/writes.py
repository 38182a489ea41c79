"""Bulk writes, described once for both stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlalchemy import Table

from taskyard_scheduler.core.changes import EVENT_COLUMNS, SPEC_COLUMNS, Changes
from taskyard_scheduler.core.record import CHANGED_COLUMNS, Row
from taskyard_scheduler.store import schema


class Mode(Enum):
    INSERT = auto()
    UPSERT = auto()
    UPDATE = auto()  # By primary key.
    DELETE = auto()  # The rows that match in all the given columns.


@dataclass(frozen=True, eq=False)
class Statement:
    mode: Mode
    table: Table
    columns: tuple[str, ...]
    # Columns where an update with null keeps what is stored.
    optional: tuple[str, ...] = ()

    @property
    def keys(self) -> list[str]:
        return list(self.columns) if self.mode is Mode.DELETE else self.table.primary_key.columns.keys()

    @property
    def values(self) -> list[str]:
        return [column for column in self.columns if column not in self.keys]


# No two writes of one transaction touch the same row, so a store may run them in any order.
Write = tuple[Statement, Sequence[Row]]


def every_column(mode: Mode, table: Table) -> Statement:
    return Statement(mode, table, tuple(table.columns.keys()))


_FIXED_COLUMNS = ("id", "project", "terms", "created_at", "created_by")
_NEW_TASKS = Statement(Mode.INSERT, schema.tasks, (*CHANGED_COLUMNS, *_FIXED_COLUMNS))
_CHANGED_TASKS = Statement(Mode.UPDATE, schema.tasks, CHANGED_COLUMNS, optional=("result",))
_EDITED_TASKS = Statement(Mode.UPDATE, schema.tasks, (*CHANGED_COLUMNS, "terms"), optional=("result",))
_NEW_SPECS = Statement(Mode.INSERT, schema.specs, SPEC_COLUMNS)
_EDITED_SPECS = Statement(Mode.UPDATE, schema.specs, SPEC_COLUMNS)
_EVENTS = Statement(Mode.INSERT, schema.events, EVENT_COLUMNS)
_LABELS = every_column(Mode.INSERT, schema.labels)
_DEPENDENCIES = every_column(Mode.INSERT, schema.dependencies)
_KEYS = every_column(Mode.UPSERT, schema.idempotency_keys)
_SAVED_DOCUMENTS = every_column(Mode.UPSERT, schema.documents)
DELETED_DOCUMENTS = Statement(Mode.DELETE, schema.documents, ("kind", "key"))


def writes_for(changes: Changes) -> list[Write]:
    return [write for write in _writes(changes) if write[1]]


def _writes(changes: Changes) -> Iterator[Write]:
    new, changed, edited = [], [], []
    created, edited_specs = changes.created, {row[0]: row for row in changes.edited_specs}
    for seq, task in changes.tasks.items():
        row = task.changed_row()
        task.result = None
        if seq in created:
            new.append((*row, task.id, task.project.name, task.terms.encoded, *created[seq]))
        elif seq in edited_specs:
            edited.append((*row, task.terms.encoded))
        else:
            changed.append(row)
    yield _NEW_TASKS, new
    yield _CHANGED_TASKS, changed
    yield _EDITED_TASKS, edited
    yield _NEW_SPECS, changes.specs
    yield _EDITED_SPECS, list(edited_specs.values())
    yield _EVENTS, changes.events
    yield _LABELS, changes.labels
    yield _DEPENDENCIES, changes.dependencies
    yield _KEYS, [(*key, seq) for key, seq in changes.keys.items()]
    documents = changes.documents.items()
    yield (
        _SAVED_DOCUMENTS,
        [
            (*key, each.live, each.expires_at, each.body.SerializeToString())
            for key, each in documents
            if each
        ],
    )
    yield DELETED_DOCUMENTS, [key for key, each in documents if each is None]
