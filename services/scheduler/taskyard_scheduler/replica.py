"""What a query can reach, and where queries say what they handle."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from google.protobuf.message import Message

from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.store.artifacts.index import Artifacts
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.telemetry import Observer
from taskyard_scheduler.watchers import Watchers

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Replica:
    store: Store
    artifacts: Artifacts
    watchers: Watchers = field(default_factory=Watchers)
    observers: list[Observer] = field(default_factory=list)
    # The live state while this replica leads. It may be ahead of the store, so it only advises.
    state: State | None = None


QUERIES: dict[str, tuple[type[Message], Callable[..., Any]]] = {}


def query(request_type: type[Message]) -> Callable[[F], F]:
    """Marks async handler(replica, request, caller). For a stream of answers it is a generator;
    for a stream of requests it also gets an iterator of those after the first."""

    def register(handler: F) -> F:
        QUERIES[request_type.DESCRIPTOR.full_name] = (request_type, handler)
        return handler

    return register
