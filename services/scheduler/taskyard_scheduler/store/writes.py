"""Bulk writes, described once for both stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter

from sqlalchemy import Table

from taskyard_scheduler.core.model.changes import SPEC_COLUMNS, Changes
from taskyard_scheduler.core.model.record import CHANGED_COLUMNS, COMPLETED, PENDING, PROCESSING, Row
from taskyard_scheduler.store import schema
from taskyard_scheduler.store.event_rows import ROW_COLUMNS, packed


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
    # If given, a batch's rows often agree in all other columns, which a store may then send once.
    varied: tuple[str, ...] = ()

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
_NEW_TASKS = Statement(
    Mode.INSERT, schema.tasks, (*CHANGED_COLUMNS, *_FIXED_COLUMNS), varied=("seq", "id", "token")
)
_CHANGED_TASKS = Statement(Mode.UPDATE, schema.tasks, CHANGED_COLUMNS, optional=("result",))
_EDITED_TASKS = Statement(Mode.UPDATE, schema.tasks, (*CHANGED_COLUMNS, "terms"), optional=("result",))
# Most tasks have no notes, and then these three steps leave the other columns as they are.
_WAITING_TASKS = Statement(
    Mode.INSERT, schema.tasks, ("seq", "status", "executor", "due_at", *_FIXED_COLUMNS), varied=("seq", "id")
)
_STARTED_TASKS = Statement(
    Mode.UPDATE,
    schema.tasks,
    ("seq", "status", "executor", "wake_at", "attempts", "runs", "node_id", "token", "started_at"),
    varied=("seq", "token"),
)
_COMPLETED_TASKS = Statement(
    Mode.UPDATE,
    schema.tasks,
    ("seq", "status", "finished_at", "result"),
    ("result",),
    varied=("seq", "result"),
)
_started_row, _completed_row = attrgetter(*_STARTED_TASKS.columns), attrgetter(*_COMPLETED_TASKS.columns)
_NEW_SPECS = Statement(Mode.INSERT, schema.specs, SPEC_COLUMNS, varied=("seq", "title", "spec"))
_EDITED_SPECS = Statement(Mode.UPDATE, schema.specs, SPEC_COLUMNS)
_EVENTS = Statement(Mode.INSERT, schema.events, ROW_COLUMNS)
_LABELS = every_column(Mode.INSERT, schema.labels)
_DEPENDENCIES = every_column(Mode.INSERT, schema.dependencies)
_KEYS = every_column(Mode.UPSERT, schema.idempotency_keys)
_UNMERGED = every_column(Mode.UPSERT, schema.unmerged)
SETTLED = Statement(Mode.DELETE, schema.unmerged, ("seq",))
_SAVED_DOCUMENTS = every_column(Mode.UPSERT, schema.documents)
DELETED_DOCUMENTS = Statement(Mode.DELETE, schema.documents, ("kind", "key"))


def writes_for(changes: Changes) -> list[Write]:
    return [write for write in _writes(changes) if write[1]]


def _writes(changes: Changes) -> Iterator[Write]:
    new, changed, edited, waiting, started, completed = [], [], [], [], [], []
    created, edited_specs = changes.created, {row[0]: row for row in changes.edited_specs}
    for seq, task in changes.tasks.items():
        if seq in created:
            fixed = (task.id, task.project.name, task.scheduling.encoded, *created[seq])
            if task.notes is None and task.status == PENDING and not (task.held or task.wake_at or task.runs):
                waiting.append((seq, PENDING, task.executor, task.due_at, *fixed))
            else:
                new.append(task.changed_row() + fixed)
        elif seq in edited_specs:
            edited.append((*task.changed_row(), task.scheduling.encoded))
        elif task.notes is None and task.status == COMPLETED:
            completed.append(_completed_row(task))
        elif task.notes is None and task.status == PROCESSING and task.runs == 1:
            started.append(_started_row(task))
        else:
            changed.append(task.changed_row())
        task.result = None
    yield _NEW_TASKS, new
    yield _CHANGED_TASKS, changed
    yield _WAITING_TASKS, waiting
    yield _STARTED_TASKS, started
    yield _COMPLETED_TASKS, completed
    yield _EDITED_TASKS, edited
    yield _NEW_SPECS, changes.specs
    yield _EDITED_SPECS, list(edited_specs.values())
    yield _EVENTS, packed(changes.events)
    yield _LABELS, changes.labels
    yield _DEPENDENCIES, changes.dependencies
    yield _KEYS, [(*key, seq) for key, seq in changes.keys.items()]
    yield _UNMERGED, [row for row in changes.unmerged.values() if row]
    yield SETTLED, [(seq,) for seq, row in changes.unmerged.items() if row is None]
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
