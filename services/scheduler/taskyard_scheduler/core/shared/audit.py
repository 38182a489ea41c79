"""The record of administrative acts: one log for the installation, and one for each project."""

from collections.abc import Iterable

from google.protobuf import text_format
from google.protobuf.message import Message

from taskyard._support.times import timestamp
from taskyard.v1.access_service_pb2 import AuditEntry
from taskyard_common.internal.v1.directory_pb2 import Count
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared.numbered import key_of

ENTRIES = Kind("audit", AuditEntry)
COUNTS = Kind("audit_count", Count)
INSTALLATION = "*"

_LONGEST_DETAIL = 1000


def record(
    state: State,
    caller: Caller,
    action: str,
    subject: str,
    detail: Message | str = "",
    projects: Iterable[str] = (),
) -> None:
    """Commits with the act itself. `projects` are those whose admins may read of it."""
    if not isinstance(detail, str):
        detail = text_format.MessageToString(detail, as_one_line=True, as_utf8=True)
    for log in (INSTALLATION, *projects):
        number = last_number(state, log) + 1
        entry = AuditEntry(
            number=number,
            time=timestamp(state.now),
            actor=caller.actor,
            token_id=caller.token_id,
            action=action,
            subject=subject,
            detail=detail[:_LONGEST_DETAIL],
        )
        state.save(COUNTS, log, Count(last=number))
        state.archive(ENTRIES, key_of(log, number), entry)


def last_number(state: State, log: str) -> int:
    return state.documents(COUNTS).get(log, Count()).last
