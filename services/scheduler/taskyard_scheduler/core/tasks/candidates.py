"""What the rest of the core must know of a task with best_of. features/best_of has its logic."""

from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common.candidates import BEST_OF_EXECUTOR
from taskyard_common.internal.v1.best_of_pb2 import StoredBestOf, StoredCandidate
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import Kind, State

BEST_OF = Kind("best_of", StoredBestOf)
# The kind of deadline at which the task, with nothing left to wait for, makes its candidates.
START = "candidates"


def expect(state: State, task: TaskRecord, spec: TaskSpec) -> StoredBestOf:
    """Have the task stand for candidates, and run on no node itself."""
    task.executor, task.edit_notes().best_of = BEST_OF_EXECUTOR, task.seq
    stored = StoredBestOf(spec=spec, candidates=[StoredCandidate()] * spec.best_of)
    state.save(BEST_OF, task.id, stored)
    return stored
