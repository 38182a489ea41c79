"""Adding files to a task that may have some."""

from collections.abc import Iterable, Mapping, Sequence

from taskyard._support.limits import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, MIB
from taskyard.errors import invalid, quoted
from taskyard.v1.task_pb2 import Attachment, TaskSpec
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.reads import Reading, StoreRead

# Only in the index of labels, where retention finds the tasks that have attachments.
ATTACHED_LABEL = "taskyard/attached"


def index(state: State, task: TaskRecord) -> None:
    """Once, when a task gets its first attachment."""
    state.changes.labels.append((task.project.name, ATTACHED_LABEL, "", task.seq))


def load_sizes(project: str, attachments: Iterable[Attachment]) -> Reading[dict[str, int]]:
    """By artifact id, for those that the project has."""
    wanted = {(project, each.artifact_id) for each in attachments}
    found = (yield StoreRead(artifact_sizes=wanted)).artifact_sizes if wanted else {}
    return {id: size for (_, id), size in found.items()}


def check_sizes(attachments: Iterable[Attachment], sizes: Mapping[str, int]) -> None:
    for each in attachments:
        if sizes.get(each.artifact_id, 0) > MAX_ATTACHMENT_BYTES:
            limit = f"{MAX_ATTACHMENT_BYTES // MIB} MiB"
            raise invalid(f"The attachment {quoted(each.name)} is over {limit}: attach a smaller file")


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
