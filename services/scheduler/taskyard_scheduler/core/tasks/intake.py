"""Taking in a batch of specs: keys, dependencies and follow-ups."""

from bisect import bisect_left
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from operator import attrgetter

from taskyard.errors import Code, TaskyardError, failed_precondition, invalid, quoted
from taskyard.v1.event_pb2 import EVENT_TYPE_CREATED
from taskyard.v1.task_pb2 import NETWORK_OPEN, TaskSpec
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import CANCELLED, FAILED, PENDING, TaskRecord, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import attachments, backlog, follow_ups, lifecycle, readiness

# A dependency is a stored task, or the index of a spec in the same batch.
Reference = TaskRecord | int


def submit(
    state: State, project: Project, specs: Sequence[TaskSpec], actor: str, independent: bool = False
) -> Reading[tuple[list[str], dict[int, TaskyardError]]]:
    """The new tasks' ids and, for independent specs, the refusals by index. Otherwise all or none."""
    specs = list(specs)
    count = len(specs) + sum(map(attrgetter("best_of"), specs))
    backlog.require_room(state, project, count)
    backlog.require_deliverable(state, project, EVENT_TYPE_CREATED, count)
    for check in hooks(state).check_batch:
        check(state, project, specs)
    linked = {
        index: spec
        for index, spec in enumerate(specs)
        if spec.idempotency_key
        or spec.follows
        or spec.after
        or spec.participant_id
        or spec.task_type
        or spec.attachments
    }
    batch = _Batch(state, project, specs, independent)
    if linked:
        backlog.require_dependencies(state, project, sum(len(spec.after) for spec in linked.values()))
        yield from batch.check(linked)
    backlog.require_executors(state, project, specs)
    return batch.create(actor), batch.refusals


def complete_spec(state: State, project: Project, spec: TaskSpec) -> None:
    """Fill in what a spec's participant or type implies, or refuse it."""
    if spec.participant_id or spec.task_type:
        for check in hooks(state).check_spec:
            check(state, project, spec)


class _Batch:
    def __init__(self, state: State, project: Project, specs: list[TaskSpec], independent: bool) -> None:
        self.state, self.project, self.specs, self.independent = state, project, specs, independent
        self.refusals: dict[int, TaskyardError] = {}
        self.refused: list[int] = []  # Their indexes, in order.
        self.references: dict[int, list[Reference]] = {}
        self.followed: dict[int, TaskRecord] = {}
        self.names: dict[str, int] = {}
        self.stored: dict[str, TaskRecord] = {}  # By prefix.
        self.key_owners: dict[str, Reference] = {}
        self.sizes: dict[str, int] = {}  # Of the attachments.
        self.suffix = lifecycle.new_suffix(state)

    def check(self, linked: dict[int, TaskSpec]) -> Reading[None]:
        if not self.independent:
            self.names = {spec.name: index for index, spec in enumerate(self.specs) if spec.name}
        yield from self._load(list(linked.values()))
        for index, spec in linked.items():
            try:
                self._check_spec(index, spec)
            except TaskyardError as error:
                error.metadata["index"] = str(index)
                if not self.independent:
                    raise
                self.refusals[index] = error
                self.refused.append(index)
        self._refuse_cycles()

    def _load(self, specs: list[TaskSpec]) -> Reading[None]:
        state, project = self.state, self.project.name
        files = (each for spec in specs for each in spec.attachments)
        self.sizes = yield from attachments.load_sizes(project, files)
        keys = {(project, spec.idempotency_key) for spec in specs if spec.idempotency_key}
        taken = {key: state.changes.keys[key] for key in keys if key in state.changes.keys}
        if len(taken) < len(keys):
            taken |= (yield StoreRead(keys=keys - taken.keys())).keys
        named = {each for spec in specs for each in (*spec.after, spec.follows)} - self.names.keys()
        ranges = []
        for prefix in named:
            try:
                ranges.append(state.candidates(prefix))
            except TaskyardError:
                continue  # _check_spec meets this again, and knows whose fault it is.
        yield from reads.load_candidates(state, ranges)
        yield from reads.load_tasks(state, taken.values())
        self.key_owners = {key: state.tasks[seq] for (_, key), seq in taken.items() if seq in state.tasks}

    def _check_spec(self, index: int, spec: TaskSpec) -> None:
        key = spec.idempotency_key
        if key in self.key_owners:
            raise self._duplicate(key, self.key_owners[key])
        attachments.check_sizes(spec.attachments, self.sizes)
        complete_spec(self.state, self.project, spec)
        references = list(dict.fromkeys(self._dependency(each) for each in spec.after))
        if spec.follows:
            followed = self._stored(spec.follows)
            if not follow_ups.can_follow(followed):
                status = status_name(followed.status)
                raise failed_precondition(
                    f"Task {followed.short_id} is {status}: "
                    "only a completed task can be followed, or one that failed its checks"
                )
            for check in hooks(self.state).check_follow:
                check(followed)
            if followed.noted.task.checkpoint.commit_sha and not spec.repo:
                raise invalid(
                    f"Task {followed.short_id} worked in a repository: give the same one with --repo"
                )
            if spec.network == NETWORK_OPEN and followed.scheduling.automatic:
                raise invalid(
                    f"The text of task {followed.short_id} is someone else's, and its follow-up gets "
                    "its conversation: leave out --network open"
                )
            spec.automatic |= followed.scheduling.automatic  # It gets that task's conversation.
            self.followed[index] = followed
        if references:
            self.references[index] = references
        if key:
            self.key_owners[key] = index

    def _duplicate(self, key: str, owner: Reference) -> TaskyardError:
        if isinstance(owner, int) and not self.independent:
            return invalid(f"The key {quoted(key)} stands twice in the batch: give each task its own")
        id = self._id_of(owner)
        text = f"The key {quoted(key)} already belongs to task {id}: use that task, or another key"
        return TaskyardError(Code.ALREADY_EXISTS, text, reason="DUPLICATE_KEY", metadata={"task_id": id})

    def _dependency(self, name: str) -> Reference:
        return self.names[name] if name in self.names else self._stored(name)

    def _stored(self, prefix: str) -> TaskRecord:
        task = self.stored.get(prefix) or reads.match(self.state, prefix, self.project)
        if task is None:
            raise invalid(
                f"Unknown dependency {quoted(prefix)}: "
                f"name a task of this batch, or give the id of one in project {self.project.name}"
            )
        self.stored[prefix] = task
        return task

    def _refuse_cycles(self) -> None:
        graph = {i: [each for each in refs if isinstance(each, int)] for i, refs in self.references.items()}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            names = [self.specs[index].name for index in cycle]
            shown = names if len(names) <= 12 else [*names[:6], "…", *names[-5:]]
            refusal = invalid(f"The dependencies form a cycle, {' → '.join(shown)}: remove one of them")
            refusal.metadata["index"] = str(cycle[0])
            raise refusal from None

    def _id_of(self, reference: Reference) -> str:
        """Before any is created, the id that a spec of this batch will get."""
        if not isinstance(reference, int):
            return reference.id
        skipped = bisect_left(self.refused, reference)
        return ids.task_id(self.state.last_task + 1 + reference - skipped, self.suffix)

    def create(self, actor: str) -> list[str]:
        state, refusals = self.state, self.refusals
        for index, references in self.references.items():
            self.specs[index].after[:] = [self._id_of(each) for each in references]
        for index, followed in self.followed.items():
            self.specs[index].follows = followed.id
        tasks = {
            index: lifecycle.create(state, self.project, spec, actor, self.suffix)
            for index, spec in enumerate(self.specs)
            if index not in refusals
        }
        for index, followed in self.followed.items():
            follow_ups.inherit(state, tasks[index], followed)
        doomed = []
        for index, references in self.references.items():
            dependencies = [tasks[each] if isinstance(each, int) else each for each in references]
            lifecycle.depend(state, tasks[index], dependencies)
            doomed += [(tasks[index], each) for each in dependencies if each.status in (FAILED, CANCELLED)]
        for task, cause in doomed:
            state.dependents.pop(cause.seq, None)
            if task.status == PENDING:
                lifecycle.give_up(state, task, lifecycle.dependency_failure(cause))
        for task in tasks.values():
            readiness.admit(state, task)
        if refusals:
            return [tasks[index].id if index in tasks else "" for index in range(len(self.specs))]
        return [task.id for task in tasks.values()]
