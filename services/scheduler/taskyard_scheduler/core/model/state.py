"""All that the leader holds in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from taskyard.errors import not_found, quoted
from taskyard.v1 import fleet_service_pb2, project_service_pb2
from taskyard_common.internal.v1.stored_pb2 import ProjectTotals, Sequences, StoredNode
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.changes import Changes, Connection, Document, Outbound
from taskyard_scheduler.core.model.deadlines import Deadlines
from taskyard_scheduler.core.model.nodes import Abilities, Node, Pool
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.queue import Queue
from taskyard_scheduler.core.model.record import Row, TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import shared_scheduling_spec
from taskyard_scheduler.core.model.warm_nodes import WarmNodes

M = TypeVar("M", bound=Message)
T = TypeVar("T")


@dataclass(frozen=True)
class Kind(Generic[M]):
    """A kind of stored message. The name is written to the database, so it never changes."""

    name: str
    type: type[M]


SEQUENCES = Kind("sequences", Sequences)
PROJECTS = Kind("project", project_service_pb2.Project)
PROJECT_TOTALS = Kind("tally", ProjectTotals)
NODES = Kind("node", StoredNode)
ACCOUNTS = Kind("account", fleet_service_pb2.Account)


@dataclass(frozen=True)
class Policy:
    lease_seconds: float = 12.0
    max_backlog: int = 2_000_000
    console_url: str = ""


class State:
    def __init__(self, policy: Policy, now: float, entropy: Callable[[int], bytes]) -> None:
        self.policy = policy
        self.now = now
        self.entropy = entropy
        self.changes = Changes()
        self.deadlines = Deadlines()
        self.first_task = self.last_task = 0
        self.last_event = 0

        # Unfinished tasks, and those that this batch has finished or read from the store.
        self.tasks: dict[int, TaskRecord] = {}
        self.queue = Queue(self.tasks)
        # By task, its unmet dependencies; and by dependency, the tasks that wait for it.
        self.waiting_on: dict[int, set[int]] = {}
        self.dependents: dict[int, dict[int, None]] = {}
        self.projects: dict[str, Project] = {}
        # The virtual time of the project that started a task last. See Project.virtual_time.
        self.virtual_time = 0.0

        self.nodes: dict[str, Node] = {}
        self.nodes_by_name: dict[str, dict[str, Node]] = {}
        self.warm_nodes = WarmNodes()
        self.pools: dict[Abilities, Pool] = {}
        self.accounts: dict[str, Account] = {}
        self.connections: dict[Connection, Node] = {}
        self.links: set[int] = set()
        # When outside agents were last able to call again, after a time in which they could not.
        self.reachable_since = now
        # Nodes whose load or claims have changed since the last placement, and pools that may have room.
        self.unranked: dict[Node, None] = {}
        self.open_pools: dict[Pool, None] = {}

        self._unparsed: dict[str, dict[str, bytes]] = {}
        self._documents: dict[str, dict[str, Any]] = {}
        self._extensions: dict[type, Any] = {}

    def extension(self, kind: type[T]) -> T:
        """A feature's own memory: this state's one instance of a class, made at first use."""
        if kind not in self._extensions:
            self._extensions[kind] = kind()
        found: T = self._extensions[kind]
        return found

    def load_documents(self, rows: Iterable[Row]) -> None:
        for kind, key, body in rows:
            self._unparsed.setdefault(kind, {})[key] = body

    def documents(self, kind: Kind[M]) -> dict[str, M]:
        """The live documents of a kind, by key. Change them through save and delete."""
        if kind.name not in self._documents:
            bodies = self._unparsed.pop(kind.name, {})
            self._documents[kind.name] = {key: kind.type.FromString(body) for key, body in bodies.items()}
        return self._documents[kind.name]

    def save(self, kind: Kind[M], key: str, body: M, expires_at: float | None = None) -> None:
        self.documents(kind)[key] = body
        self.changes.documents[kind.name, key] = Document(body, True, expires_at)

    def archive(self, kind: Kind[M], key: str, body: M, expires_at: float | None = None) -> None:
        """Keep a document in the store but not in memory."""
        self.documents(kind).pop(key, None)
        self.changes.documents[kind.name, key] = Document(body, False, expires_at)

    def delete(self, kind: Kind[M], key: str) -> None:
        self.documents(kind).pop(key, None)
        self.changes.documents[kind.name, key] = None

    def adopt(self, row: Row) -> TaskRecord:
        """Make a record from a row of LOADED_COLUMNS."""
        task = TaskRecord(row[0], row[1], self.projects[row[2]], shared_scheduling_spec(row[3]), *row[4:])
        self.tasks[task.seq] = task
        return task

    def candidates(self, prefix: str) -> range:
        """The sequence numbers of the tasks whose id may start with the prefix."""
        return ids.candidates(prefix, self.last_task, self.first_task)

    def touch(self, task: TaskRecord) -> None:
        """Have the task written in this batch's commit."""
        self.changes.tasks[task.seq] = task

    def project(self, name: str) -> Project:
        if name not in self.projects:
            raise not_found(f"No project {quoted(name)}: see `taskyard project list`")
        return self.projects[name]

    def account(self, name: str) -> Account:
        if name not in self.accounts:
            stored = self.documents(ACCOUNTS).get(name) or fleet_service_pb2.Account(name=name)
            self.accounts[name] = Account(stored)
        return self.accounts[name]

    def nodes_called(self, id_or_name: str, project: str = "") -> list[Node]:
        """An id wins over a name, unless it is that of a node which does not serve the project."""
        if (node := self.nodes.get(id_or_name)) and (not project or node.abilities.serves(project)):
            return [node]
        return list(self.nodes_by_name.get(id_or_name, {}).values())

    def outbound(self, connection: Connection) -> Outbound:
        outbound = self.changes.outbound.get(connection)
        if outbound is None:
            outbound = self.changes.outbound[connection] = Outbound()
        return outbound

    def random(self) -> float:
        return int.from_bytes(self.entropy(4)) / 2**32
