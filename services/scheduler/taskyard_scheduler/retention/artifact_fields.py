"""Which artifacts a message names, and which stored documents can name one."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from sqlalchemy import select, true

from taskyard_scheduler.core.features.landing.resolving import RESOLVERS
from taskyard_scheduler.core.features.pipelines.running import DEFINITIONS, PIPELINES, SUBTASKS
from taskyard_scheduler.core.features.schedules.timetable import SCHEDULES
from taskyard_scheduler.core.model.state import Kind
from taskyard_scheduler.core.tasks.candidates import BEST_OF
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import documents

# A test compares these two lists with the protos and with the core's kinds of document.
ARTIFACT_ID_FIELDS = frozenset(
    {
        "taskyard.v1.Attachment.artifact_id",
        "taskyard.v1.Checkpoint.bundle_artifact_id",
        "taskyard.v1.Checkpoint.conversation_artifact_id",
        "taskyard.v1.Checkpoint.files_artifact_id",
        "taskyard.v1.Checkpoint.index_artifact_id",
        "taskyard.v1.LineOfWork.patch_artifact_id",
        "taskyard.v1.PullRequestFollowUp.bundle_artifact_id",
        "taskyard.v1.Result.bundle_artifact_id",
        "taskyard.v1.Result.output_artifact_id",
        "taskyard.v1.Result.patch_artifact_id",
        "taskyard.v1.Source.bundle_artifact_id",
    }
)
# While such a document is live, tasks may yet be made from it.
TEMPLATE_KINDS: tuple[Kind[Any], ...] = (SCHEDULES, PIPELINES, DEFINITIONS, SUBTASKS, BEST_OF, RESOLVERS)


def artifact_ids(message: Message) -> Iterator[str]:
    """At any depth."""
    for field, value in message.ListFields():
        if field.full_name in ARTIFACT_ID_FIELDS:
            yield from _values(field, value)
        elif field.message_type and can_name_artifacts(field.message_type):
            for inner in _values(field, value):
                yield from artifact_ids(inner)


def _values(field: FieldDescriptor, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return value.values()
    return (value,) if isinstance(value, str | Message) else value


@cache
def can_name_artifacts(type: Descriptor) -> bool:
    seen, unvisited = {type}, [type]
    while unvisited:
        for field in unvisited.pop().fields:
            if field.full_name in ARTIFACT_ID_FIELDS:
                return True
            if field.message_type and field.message_type not in seen:
                seen.add(field.message_type)
                unvisited.append(field.message_type)
    return False


async def named_by_templates(store: Store) -> set[str]:
    """The artifacts that tasks which do not exist yet will need."""
    types = {kind.name: kind.type for kind in TEMPLATE_KINDS}
    live = select(documents.c.kind, documents.c.body).where(
        documents.c.kind.in_(types), documents.c.live == true()
    )
    return {id for kind, body in await store.rows(live) for id in artifact_ids(types[kind].FromString(body))}
