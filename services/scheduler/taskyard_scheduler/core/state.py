"""All that the leader holds in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from taskyard.errors import not_found, quoted
from taskyard.v1 import fleet_service_pb2, project_service_pb2
from taskyard_common.internal.v1.stored_pb2 import Sequences, StoredNode, Tally
from taskyard_scheduler.core import ids
from taskyard_scheduler.core.changes import Changes, Connection, Document, Mail
from taskyard_scheduler.core.deadlines import Deadlines
from taskyard_scheduler.core.fleet import Abilities, Account, Node, Pool
from taskyard_scheduler.core.project import Project
from taskyard_scheduler.core.queue import Queue
from taskyard_scheduler.core.record import Row, TaskRecord
from taskyard_scheduler.core.terms import shared_terms
from taskyard_scheduler.core.warmth import Warmth

M = TypeVar("M", bound=Message)


@dataclass(frozen=True)
class Kind(Generic[M]):
    """A kind of stored message. The name is written to the database, so it never changes."""

    name: str
    type: type[M]


SEQUENCES = Kind("sequences", Sequences)
PROJECTS = Kind("project", project_service_pb2.Project)
TALLIES = Kind("tally", Tally)
NODES = Kind("node", StoredNode)
ACCOUNTS = Kind("account", fleet_service_pb2.Account)


@dataclass(frozen=True)
class Policy:
    lease_seconds: float = 12.0
    max_backlog: int = 2_000_000


class State:
    def __init__(self, policy: Policy, now: float, entropy: Callable[[int], bytes]) -> None:
        self.policy = policy
        self.now = now
        self.entropy = entropy
        self.changes = Changes()
        self.deadlines = Deadlines()
        self.first_task = self.last_task = 0
        self.last_event = 0

        # Unfinished tasks, and those that this batch has finished or recalled.
        self.tasks: dict[int, TaskRecord] = {}
        self.queue = Queue(self.tasks)
        self.waiting_on: dict[int, set[int]] = {}
        self.dependents: dict[int, list[int]] = {}
        self.projects: dict[str, Project] = {}
        self.virtual_time = 0.0

        self.nodes: dict[str, Node] = {}
        self.nodes_by_name: dict[str, dict[str, Node]] = {}
        self.warmth = Warmth()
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
        self._shelves: dict[str, dict[str, Any]] = {}

    def load_documents(self, rows: Iterable[Row]) -> None:
        for kind, key, body in rows:
            self._unparsed.setdefault(kind, {})[key] = body

    def shelf(self, kind: Kind[M]) -> dict[str, M]:
        """The live documents of a kind, by key. Change them through save and delete."""
        if kind.name not in self._shelves:
            bodies = self._unparsed.pop(kind.name, {})
            self._shelves[kind.name] = {key: kind.type.FromString(body) for key, body in bodies.items()}
        return self._shelves[kind.name]

    def save(self, kind: Kind[M], key: str, body: M, expires_at: float | None = None) -> None:
        self.shelf(kind)[key] = body
        self.changes.documents[kind.name, key] = Document(body, True, expires_at)

    def archive(self, kind: Kind[M], key: str, body: M, expires_at: float | None = None) -> None:
        """Keep a document in the store but not in memory."""
        self.shelf(kind).pop(key, None)
        self.changes.documents[kind.name, key] = Document(body, False, expires_at)

    def delete(self, kind: Kind[M], key: str) -> None:
        self.shelf(kind).pop(key, None)
        self.changes.documents[kind.name, key] = None

    def adopt(self, row: Row) -> TaskRecord:
        """Make a record from a row of LOADED_COLUMNS."""
        task = TaskRecord(row[0], row[1], self.projects[row[2]], shared_terms(row[3]), *row[4:])
        self.tasks[task.seq] = task
        return task

    def candidates(self, prefix: str) -> range:
        return ids.candidates(prefix, self.last_task, self.first_task)

    def touch(self, task: TaskRecord) -> None:
        self.changes.tasks[task.seq] = task

    def project(self, name: str) -> Project:
        if name not in self.projects:
            raise not_found(f"No project {quoted(name)}: see `taskyard project list`")
        return self.projects[name]

    def account(self, name: str) -> Account:
        if name not in self.accounts:
            stored = self.shelf(ACCOUNTS).get(name) or fleet_service_pb2.Account(name=name)
            self.accounts[name] = Account(stored)
        return self.accounts[name]

    def nodes_called(self, id_or_name: str, project: str = "") -> list[Node]:
        """An id wins over a name, unless it is that of a node which does not serve the project."""
        if (node := self.nodes.get(id_or_name)) and (not project or node.abilities.serves(project)):
            return [node]
        return list(self.nodes_by_name.get(id_or_name, {}).values())

    def mail(self, connection: Connection) -> Mail:
        mail = self.changes.mail.get(connection)
        if mail is None:
            mail = self.changes.mail[connection] = Mail()
        return mail

    def random(self) -> float:
        return int.from_bytes(self.entropy(4)) / 2**32
