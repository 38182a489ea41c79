"""How the core reads what is not in memory without doing I/O.

A handler yields a StoreRead, and the leader resumes it with a ReadResult. The handler must do all its reading
before it changes anything, so that a refusal leaves no trace.
"""

from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from taskyard.errors import TaskyardError, invalid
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
    found = _starting_with(state, prefix, state.candidates(prefix), project)
    if len(found) > 1:
        raise ids.ambiguous(prefix)
    return found[0] if found else None


def _starting_with(state: State, prefix: str, seqs: range, project: Project | None) -> list[TaskRecord]:
    loaded = filter(None, map(state.tasks.get, seqs))
    return [task for task in loaded if task.id.startswith(prefix) and project in (None, task.project)]


def find_each(
    state: State, project: str, prefixes: Collection[str]
) -> Reading[dict[str, TaskRecord | TaskyardError]]:
    """For each prefix, its task or why it names none."""
    found: dict[str, TaskRecord | TaskyardError] = {}
    ranges = {}
    for prefix in prefixes:
        try:
            ranges[prefix] = state.candidates(prefix)
        except TaskyardError as error:
            found[prefix] = error
    yield from load_candidates(state, list(ranges.values()))
    owner = state.project(project)
    for prefix, seqs in ranges.items():
        tasks = _starting_with(state, prefix, seqs, owner)
        if len(tasks) == 1:
            found[prefix] = tasks[0]
        else:
            found[prefix] = ids.ambiguous(prefix) if tasks else ids.unknown(prefix, project)
    return found


def find_tasks(state: State, project: str, prefixes: Collection[str]) -> Reading[list[TaskRecord]]:
    found, tasks = (yield from find_each(state, project, prefixes)), []
    for prefix in prefixes:
        if isinstance(task := found[prefix], TaskyardError):
            raise task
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
