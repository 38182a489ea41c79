"""What one scheduler process has, whether it leads or stands by."""

from dataclasses import dataclass, field

from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.keyring import Keyring
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.store.artifacts.index import Artifacts
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.watchers import Watchers


class Observer:
    """Hears what the leader loads and commits. A subclass overrides the methods that it needs."""

    def loading(self, state: State) -> None:
        """This replica has taken the lead, and the state is about to be loaded."""

    def loaded(self, state: State) -> None:
        """The state has been loaded, and no batch has changed it yet."""

    def closed(self, changes: Changes) -> None:
        """A batch is about to be committed. Read its task records now, before the next changes them."""

    def committed(self, changes: Changes, seconds: float) -> None:
        """A batch is durable, and its commit took this long."""


@dataclass
class Replica:
    store: Store
    artifacts: Artifacts
    watchers: Watchers = field(default_factory=Watchers)
    observers: list[Observer] = field(default_factory=list)
    keyring: Keyring = field(default_factory=Keyring)
    # The live state while this replica leads. It may be ahead of the store, so it only advises.
    state: State | None = None
