"""Logs kept as numbered documents. Their keys can be computed, so a page needs no query of its own."""

from collections.abc import Iterable

from taskyard_scheduler.core.model.state import Kind, M, State
from taskyard_scheduler.core.shared.paging import Paged, cursor, page_size
from taskyard_scheduler.core.shared.reads import Reading, StoreRead

_DEFAULT_PAGE = 100


def key_of(log: str, number: int) -> str:
    return f"{log}/{number}"


def read(state: State, kind: Kind[M], log: str, numbers: Iterable[int]) -> Reading[list[M]]:
    """Those of the entries that still exist, live or archived, in the order given."""
    keys = [(kind.name, key_of(log, number)) for number in numbers]
    live, changed = state.documents(kind), state.changes.documents
    bodies = {key: each.body.SerializeToString() for key in keys if (each := changed.get(key))}
    if absent := [key for key in keys if key not in changed and key[1] not in live]:
        bodies |= (yield StoreRead(documents=absent)).documents
    return [
        live[key[1]] if key[1] in live else kind.type.FromString(bodies[key])
        for key in keys
        if key[1] in live or key in bodies
    ]


def newest(state: State, kind: Kind[M], log: str, last: int, request: Paged) -> Reading[tuple[list[M], str]]:
    """A page, newest first, and the next page's token. The log ends at a page that has expired whole."""
    if (start := cursor(request.page_token)) is not None:
        last = min(last, start)
    end = max(last - page_size(request, _DEFAULT_PAGE), 0)
    found = yield from read(state, kind, log, range(last, end, -1))
    return found, str(end) if end and found else ""
