"""What each project's unfinished tasks hold of the leader's memory. Each batch updates it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sized

from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import FINISHED, TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import SchedulingSpec

# Estimates of memory. Tasks that are alike share one spec and one lane.
_SPEC_BYTES = 4000
_SPEC_COPIES = 4
_DOCUMENT_BYTES = 1000
_NAME_BYTES = 150
_DEPENDENCY_BYTES = 150
# Smaller notes are part of what max_backlog allows for each task.
_FREE_NOTE_BYTES = 512


class Held:
    """One project's."""

    def __init__(self) -> None:
        self.bytes = 0
        self.dependencies = 0
        self.specs: dict[SchedulingSpec, int] = {}
        self.executor_lists = Counter[tuple[str, ...]]()


class Holdings:
    def __init__(self) -> None:
        self.bytes = 0
        self.of = defaultdict[Project, Held](Held)
        # The lists of executors that the open batch has been allowed.
        self.allowed_lists = defaultdict[Project, set[tuple[str, ...]]](set)
        # Bytes and dependencies, for the tasks that have either.
        self._extras: dict[int, tuple[int, int]] = {}
        self._documents: dict[tuple[str, str], tuple[Held, int]] = {}

    def review(self, tasks: Iterable[TaskRecord], waiting_on: Mapping[int, Sized]) -> None:
        """Take in changes to these tasks."""
        self.allowed_lists.clear()
        steps = defaultdict[Project, defaultdict[SchedulingSpec, int]](lambda: defaultdict(int))
        for task in tasks:
            spec = None if task.status in FINISHED else task.scheduling
            if spec is not task.counted:
                if task.counted is not None:
                    steps[task.project][task.counted] -= 1
                if spec is not None:
                    steps[task.project][spec] += 1
                task.counted = spec
            if task.notes is not None:
                size = 0 if spec is None else max(task.notes.ByteSize() - _FREE_NOTE_BYTES, 0)
                self._set_extras(task, size, len(waiting_on.get(task.seq, ())))
        for project, by_spec in steps.items():
            for each, change in by_spec.items():
                if change:
                    self._count(project, each, change)

    def add_document(self, kind: str, key: str, project: Project, size: int) -> None:
        self._documents[kind, key] = entry = self.of[project], size + _DOCUMENT_BYTES
        self._add(*entry)

    def drop_document(self, kind: str, key: str) -> None:
        if entry := self._documents.pop((kind, key), None):
            self._add(entry[0], -entry[1])

    def _count(self, project: Project, spec: SchedulingSpec, change: int) -> None:
        held = self.of[project]
        before = held.specs.get(spec, 0)
        held.specs[spec] = after = before + change
        if before and after:
            return
        wanted, step = spec.requirement, 1 if after else -1
        held.executor_lists[wanted.executors] += step
        if not after:
            del held.specs[spec]
            if not held.executor_lists[wanted.executors]:
                del held.executor_lists[wanted.executors]
        names = len(wanted.needs) + len(wanted.checks)
        self._add(held, step * (_SPEC_BYTES + _SPEC_COPIES * len(spec.encoded) + _NAME_BYTES * names))

    def _set_extras(self, task: TaskRecord, size: int, dependencies: int) -> None:
        size += _DEPENDENCY_BYTES * dependencies
        old_size, old_dependencies = self._extras.pop(task.seq, (0, 0))
        if size:
            self._extras[task.seq] = size, dependencies
        held = self.of[task.project]
        held.dependencies += dependencies - old_dependencies
        self._add(held, size - old_size)

    def _add(self, held: Held, size: int) -> None:
        held.bytes += size
        self.bytes += size
