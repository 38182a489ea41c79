"""A running pipeline's documents."""

from collections.abc import Iterator

from taskyard.v1.event_pb2 import EVENT_TYPE_PROGRESS, Event
from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_WAITING
from taskyard.v1.task_pb2 import Progress
from taskyard_common.internal.v1.pipelines_pb2 import (
    PipelineDefinition,
    StepChain,
    StoredPipeline,
    StoredSubtask,
)
from taskyard_common.pipelines import stage_name
from taskyard_scheduler.core.model.record import PENDING, TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.model.transitions import move

PIPELINES = Kind("pipeline", StoredPipeline)
DEFINITIONS = Kind("pipeline_charter", PipelineDefinition)
SUBTASKS = Kind("pipeline_subtask", StoredSubtask)


class RunningPipeline:
    """A view of the documents in memory. A change to one must be followed by its `save` method."""

    def __init__(self, state: State, parent: TaskRecord) -> None:
        self.state, self.parent = state, parent
        self.stored = state.documents(PIPELINES)[parent.id]
        self.definition = state.documents(DEFINITIONS)[parent.id]
        self.spec = self.definition.spec

    @classmethod
    def open(cls, state: State, parent: TaskRecord, whole: StoredPipeline) -> "RunningPipeline":
        """Start a new pipeline, or one from the archive."""
        state.save(
            DEFINITIONS, parent.id, PipelineDefinition.FromString(whole.definition.SerializeToString())
        )
        for each in whole.subtasks:
            key = f"{parent.id}/{each.subtask.name}"
            state.save(SUBTASKS, key, StoredSubtask.FromString(each.SerializeToString()))
        whole.ClearField("definition")
        whole.ClearField("subtasks")
        # A copy, because a cleared field's memory is freed only with its message.
        state.save(PIPELINES, parent.id, StoredPipeline.FromString(whole.SerializeToString()))
        return cls(state, parent)

    def archive(self) -> None:
        self.stored.definition.CopyFrom(self.definition)
        self.stored.subtasks.extend(self.subtasks())
        for name in self.definition.names:
            self.forget(name)
        self.state.delete(DEFINITIONS, self.parent.id)
        self.state.archive(PIPELINES, self.parent.id, self.stored)

    def subtask(self, name: str) -> StoredSubtask:
        return self.state.documents(SUBTASKS)[f"{self.parent.id}/{name}"]

    def find(self, name: str) -> StoredSubtask | None:
        return self.state.documents(SUBTASKS).get(f"{self.parent.id}/{name}")

    def subtasks(self) -> Iterator[StoredSubtask]:
        return map(self.subtask, self.definition.names)

    def begun(self) -> dict[str, StoredSubtask]:
        """The subtasks that every later version of the manifest keeps."""
        return {each.subtask.name: each for each in self.subtasks() if each.state != SUBTASK_STATE_WAITING}

    def chains(self) -> Iterator[StepChain]:
        yield self.stored.chain
        yield from (each.chain for each in self.subtasks())

    def save(self) -> None:
        self.state.save(PIPELINES, self.parent.id, self.stored)
        if self.parent.noted.step.stage != self.stored.stage:
            self.parent.edit_notes().step.stage = self.stored.stage
            self.state.touch(self.parent)
            self.announce(stage_name(self.stored.stage))

    def announce(self, step: str) -> None:
        """Tell watchers and webhooks where an unfinished pipeline stands."""
        if self.parent.status == PENDING:
            move(self.state, self.parent, EVENT_TYPE_PROGRESS, Event(progress=Progress(step=step)))

    def save_definition(self) -> None:
        self.state.save(DEFINITIONS, self.parent.id, self.definition)

    def save_subtask(self, subtask: StoredSubtask) -> None:
        self.state.save(SUBTASKS, f"{self.parent.id}/{subtask.subtask.name}", subtask)

    def forget(self, name: str) -> None:
        self.state.delete(SUBTASKS, f"{self.parent.id}/{name}")
