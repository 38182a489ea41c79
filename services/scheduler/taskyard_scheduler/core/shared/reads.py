"""How the core reads what is not in memory without doing I/O.

A handler yields a StoreRead, and the leader resumes it with a ReadResult. The handler must do all its reading
before it changes anything, so that a refusal leaves no trace.
"""

from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from taskyard.errors import invalid
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import Row, TaskRecord
from taskyard_scheduler.core.model.state import Kind, M, State

T = TypeVar("T")

# With more than this, `failed_through` gives only some, and at least one too many.
MOST_EDGES = 100_000
# How many more tasks than it names a call may have to read, because it gives only the starts of their ids.
_MOST_GUESSES = 10_000


@dataclass
class StoreRead:
    tasks: Collection[int] = ()
    specs: Collection[int] = ()
    results: Collection[int] = ()
    keys: Collection[tuple[str, str]] = ()
    documents: Collection[tuple[str, str]] = ()
    # Pairs of a project and an artifact's id.
    artifact_sizes: Collection[tuple[str, str]] = ()
    # Asks for every dependency of these tasks and of all that failed through them.
    failed_through: Collection[int] = ()
    # Commit the batch so far first. This forgets finished tasks, so it is a handler's first step.
    after_commit: bool = False


@dataclass
class ReadResult:
    tasks: list[Row] = field(default_factory=list)
    specs: dict[int, bytes] = field(default_factory=dict)
    results: dict[int, bytes | None] = field(default_factory=dict)
    keys: dict[tuple[str, str], int] = field(default_factory=dict)
    documents: dict[tuple[str, str], bytes] = field(default_factory=dict)
    artifact_sizes: dict[tuple[str, str], int] = field(default_factory=dict)
    # Pairs of a task and one of its dependencies.
    edges: list[tuple[int, int]] = field(default_factory=list)


# A generator that reads from the store and then returns a T.
Reading = Generator[StoreRead, ReadResult, T]


def load_tasks(state: State, seqs: Iterable[int]) -> Reading[None]:
    """Have these tasks in state.tasks until the batch is committed, if they exist."""
    if absent := {seq for seq in seqs if seq not in state.tasks}:
        found = yield StoreRead(tasks=absent)
        state.changes.loaded += map(state.adopt, found.tasks)


def load_prefixes(state: State, prefixes: Iterable[str]) -> Reading[None]:
    yield from load_candidates(state, [state.candidates(each) for each in prefixes])


def load_candidates(state: State, ranges: list[range]) -> Reading[None]:
    if sum(map(len, ranges)) > len(ranges) + _MOST_GUESSES:
        raise invalid("So many short ids could mean too many tasks: give at least 8 characters of each")
    yield from load_tasks(state, (seq for each in ranges for seq in each))


def match(state: State, prefix: str, project: Project | None) -> TaskRecord | None:
    """Among loaded tasks, the one that a prefix means."""
    loaded = filter(None, map(state.tasks.get, state.candidates(prefix)))
    found = [task for task in loaded if task.id.startswith(prefix) and project in (None, task.project)]
    if len(found) > 1:
        raise ids.ambiguous(prefix)
    return found[0] if found else None


def find_tasks(state: State, project: str, prefixes: Collection[str]) -> Reading[list[TaskRecord]]:
    yield from load_prefixes(state, prefixes)
    tasks = []
    for prefix in prefixes:
        task = match(state, prefix, state.project(project))
        if task is None:
            raise ids.unknown(prefix, project)
        tasks.append(task)
    return tasks


def find_task(state: State, project: str, prefix: str) -> Reading[TaskRecord]:
    return (yield from find_tasks(state, project, [prefix]))[0]


def find_document(state: State, kind: Kind[M], key: str) -> Reading[M | None]:
    """A live or archived document."""
    if key in state.documents(kind):
        return state.documents(kind)[key]
    if (kind.name, key) in state.changes.documents:
        changed = state.changes.documents[kind.name, key]
        return None if changed is None else kind.type.FromString(changed.body.SerializeToString())
    body = (yield StoreRead(documents=[(kind.name, key)])).documents.get((kind.name, key))
    return None if body is None else kind.type.FromString(body)
