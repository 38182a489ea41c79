"""A running pipeline's documents."""

from collections.abc import Iterator

from taskyard.v1.event_pb2 import EVENT_TYPE_PROGRESS, Event
from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_WAITING
from taskyard.v1.task_pb2 import Progress
from taskyard_common.internal.v1.pipelines_pb2 import Charter, StoredPipeline, StoredSubtask, Strand
from taskyard_common.pipelines import stage_name
from taskyard_scheduler.core.record import PENDING, TaskRecord
from taskyard_scheduler.core.registry import on_restore
from taskyard_scheduler.core.state import Kind, State
from taskyard_scheduler.core.transitions import move

PIPELINES = Kind("pipeline", StoredPipeline)
CHARTERS = Kind("pipeline_charter", Charter)
SUBTASKS = Kind("pipeline_subtask", StoredSubtask)


def is_head(task: TaskRecord) -> bool:
    return task.noted.pipeline == task.seq


class Live:
    def __init__(self, state: State, head: TaskRecord) -> None:
        self.state, self.head = state, head
        self.stored = state.shelf(PIPELINES)[head.id]
        self.charter = state.shelf(CHARTERS)[head.id]
        self.spec = self.charter.spec

    @classmethod
    def open(cls, state: State, head: TaskRecord, whole: StoredPipeline) -> "Live":
        """Start a new pipeline, or one from the archive."""
        state.save(CHARTERS, head.id, Charter(spec=whole.charter.spec, names=whole.charter.names))
        for each in whole.subtasks:
            key = f"{head.id}/{each.subtask.name}"
            state.save(SUBTASKS, key, StoredSubtask.FromString(each.SerializeToString()))
        whole.ClearField("charter")
        whole.ClearField("subtasks")
        # A copy, because a cleared field's memory is freed only with its message.
        state.save(PIPELINES, head.id, StoredPipeline.FromString(whole.SerializeToString()))
        _keep_out_of_queue(state, head)
        return cls(state, head)

    def archive(self) -> None:
        self.stored.charter.CopyFrom(self.charter)
        self.stored.subtasks.extend(self.subtasks())
        for name in self.charter.names:
            self.forget(name)
        self.state.delete(CHARTERS, self.head.id)
        self.state.archive(PIPELINES, self.head.id, self.stored)

    def subtask(self, name: str) -> StoredSubtask:
        return self.state.shelf(SUBTASKS)[f"{self.head.id}/{name}"]

    def find(self, name: str) -> StoredSubtask | None:
        return self.state.shelf(SUBTASKS).get(f"{self.head.id}/{name}")

    def subtasks(self) -> Iterator[StoredSubtask]:
        return map(self.subtask, self.charter.names)

    def begun(self) -> dict[str, StoredSubtask]:
        """The subtasks that every later version of the manifest keeps."""
        return {each.subtask.name: each for each in self.subtasks() if each.state != SUBTASK_STATE_WAITING}

    def strands(self) -> Iterator[Strand]:
        yield self.stored.strand
        yield from (each.strand for each in self.subtasks())

    def save(self) -> None:
        self.state.save(PIPELINES, self.head.id, self.stored)
        if self.head.noted.step.stage != self.stored.stage:
            self.head.edit_notes().step.stage = self.stored.stage
            self.state.touch(self.head)
            self.announce(stage_name(self.stored.stage))

    def announce(self, step: str) -> None:
        """Tell watchers and webhooks where an unfinished pipeline stands."""
        if self.head.status == PENDING:
            move(self.state, self.head, EVENT_TYPE_PROGRESS, Event(progress=Progress(step=step)))

    def save_charter(self) -> None:
        self.state.save(CHARTERS, self.head.id, self.charter)

    def save_subtask(self, subtask: StoredSubtask) -> None:
        self.state.save(SUBTASKS, f"{self.head.id}/{subtask.subtask.name}", subtask)

    def forget(self, name: str) -> None:
        self.state.delete(SUBTASKS, f"{self.head.id}/{name}")


def _keep_out_of_queue(state: State, head: TaskRecord) -> None:
    state.waiting_on[head.seq] = set()
    state.queue.remove(head)


@on_restore
def restore_heads(state: State) -> None:
    for stored in state.shelf(PIPELINES).values():
        _keep_out_of_queue(state, state.tasks[stored.head])
