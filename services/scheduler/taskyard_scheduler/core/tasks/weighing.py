"""Keeping Holdings up to date."""

from google.protobuf.message import Message

from taskyard_scheduler.core.model.holdings import Holdings
from taskyard_scheduler.core.model.ids import FULL_LENGTH
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import hooks


def weigh_all(state: State) -> None:
    state.extension(Holdings).review(state.tasks.values(), state.waiting_on)
    for kind in hooks(state).task_kinds:
        for key, body in state.documents(kind).items():
            _weigh_document(state, kind.name, key, body)


def weigh_changes(state: State) -> None:
    state.extension(Holdings).review(state.changes.tasks.values(), state.waiting_on)
    names = [kind.name for kind in hooks(state).task_kinds]
    for (kind, key), document in state.changes.documents.items():
        if kind in names:
            _weigh_document(state, kind, key, document.body if document and document.live else None)


def _weigh_document(state: State, kind: str, key: str, body: Message | None) -> None:
    holdings = state.extension(Holdings)
    holdings.drop_document(kind, key)
    if body is not None and (task := reads.match(state, key[:FULL_LENGTH], None)):
        holdings.add_document(kind, key, task.project, body.ByteSize())
