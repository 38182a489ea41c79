"""Adding files to a task that may have some."""

from collections.abc import Sequence

from taskyard._support.limits import MAX_ATTACHMENTS
from taskyard.errors import invalid
from taskyard.v1.task_pb2 import Attachment, TaskSpec
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State

# Only in the index of labels, where retention finds the tasks that have attachments.
ATTACHED_LABEL = "taskyard/attached"


def index(state: State, task: TaskRecord) -> None:
    """Once, when a task gets its first attachment."""
    state.changes.labels.append((task.project.name, ATTACHED_LABEL, "", task.seq))


def attach(spec: TaskSpec, more: Sequence[Attachment], *, drop_oldest: bool = False) -> None:
    """A new file replaces one of the same name."""
    names = {each.name for each in more}
    files = [(each.name, each.artifact_id) for each in spec.attachments if each.name not in names]
    files += ((each.name, each.artifact_id) for each in more)
    if len(files) > MAX_ATTACHMENTS and not drop_oldest:
        raise invalid(f"A task may have {MAX_ATTACHMENTS} attachments: submit a new task")
    del spec.attachments[:]
    for name, artifact_id in files[-MAX_ATTACHMENTS:]:
        spec.attachments.add(name=name, artifact_id=artifact_id)
