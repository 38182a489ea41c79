"""Writes a log line for each committed event."""

import logging

import structlog

from taskyard._support.enums import enum_word
from taskyard.v1 import event_pb2
from taskyard.v1.event_pb2 import Event, EventType
from taskyard.v1.task_pb2 import FailureCode
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.replica import Observer

log = structlog.get_logger()

# A line for each of these would cost more than the scheduling itself, so they show only at debug.
_ROUTINE = frozenset(
    (
        event_pb2.EVENT_TYPE_CREATED,
        event_pb2.EVENT_TYPE_PICKED_UP,
        event_pb2.EVENT_TYPE_PROGRESS,
        event_pb2.EVENT_TYPE_COMPLETED,
    )
)


class EventLogger(Observer):
    def committed(self, changes: Changes, seconds: float) -> None:
        everything = log.is_enabled_for(logging.DEBUG)
        for row in changes.events:
            if everything or row[3] not in _ROUTINE:
                _, seq, project, type, _, _, run, node_id, detail = row
                code = Event.FromString(detail or b"").failure.code
                failure = {"failure": enum_word(FailureCode.DESCRIPTOR, code)} if code else {}
                log.log(
                    logging.DEBUG if type in _ROUTINE else logging.INFO,
                    "task " + enum_word(EventType.DESCRIPTOR, type),
                    task_id=changes.tasks[seq].id,
                    attempt=run,
                    project=project,
                    node=node_id,
                    **failure,
                )
