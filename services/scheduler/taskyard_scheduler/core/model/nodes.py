"""Nodes, and the pools that nodes with the same abilities form."""

import heapq
from typing import Final, NamedTuple

from taskyard._git.repos import repo_allowed
from taskyard.v1 import fleet_service_pb2
from taskyard.v1.node_service_pb2 import LocalRepository
from taskyard_common.features import FEATURES, GUIDANCE
from taskyard_common.internal.v1.stored_pb2 import StoredNode
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.changes import Connection
from taskyard_scheduler.core.model.model_offers import ModelOffer, model_offers
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import Requirement

# A free node's load ratio, cost, completed count and id. The node with the lowest is chosen.
# It is made for every start, and a NamedTuple takes several times as long to make.
Rank = tuple[float, float, int, str]
NODE_ID: Final = 3
LOAD_AND_COST = slice(2)


class Abilities(NamedTuple):
    """What a node can run. Nodes that agree on this form a pool."""

    accounts: frozenset[tuple[str, str]]  # Each executor with its account.
    capabilities: frozenset[str]
    repos: tuple[str, ...]
    checks: frozenset[str] | None  # None: any.
    projects: frozenset[str]
    features: frozenset[str] = FEATURES  # A pool that has no node yet is assumed to have all.
    models: frozenset[ModelOffer] | None = None  # None: any.
    unguided: frozenset[str] = frozenset()  # Its agents, if they would not get a project's guidance.

    def serves(self, project: str) -> bool:
        return not self.projects or project in self.projects

    def has_capabilities(self, requirement: Requirement) -> bool:
        return requirement.needs <= self.capabilities

    def has_features(self, requirement: Requirement) -> bool:
        return requirement.features <= self.features

    def has_repo(self, requirement: Requirement) -> bool:
        return not requirement.repos or any(repo_allowed(self.repos, repo) for repo in requirement.repos)

    def has_checks(self, requirement: Requirement) -> bool:
        return self.checks is None or requirement.checks <= self.checks

    def has_model(self, executor: str, requirement: Requirement) -> bool:
        if self.models is None or (choice := dict(requirement.choices).get(executor)) is None:
            return True
        return any(each.executor == executor and each.allows(choice) for each in self.models)

    def meet(self, project: str, requirement: Requirement) -> bool:
        """Whether all but the executor fits."""
        return self.serves(project) and all(passes(self, requirement) for passes in FILTERS)


# A node must pass all of these to run a task. `explain` names the first that leaves no node.
FILTERS = (Abilities.has_capabilities, Abilities.has_repo, Abilities.has_checks, Abilities.has_features)


class Node:
    def __init__(self, stored: StoredNode) -> None:
        self.id = stored.node.id
        self.stored = stored
        self.completed = stored.node.completed
        self.running: dict[str, TaskRecord] = {}  # By attempt token.
        self.parting: dict[str, str] = {}  # Why each cancelled attempt ends, while it saves its work.
        self.connection: Connection | None = None
        self.credit = 0  # How many more assignments it has asked for. Prefetched ones take it below zero.
        self.prefetch = 0
        self.quick_executors: frozenset[str] = frozenset()
        self.assignments_sent = 0
        self.leaving = False
        self.fault = ""
        self.repositories: list[LocalRepository] = []
        self.lease_until = 0.0
        self.last_seen = 0.0
        self.pool: Pool | None = None
        self.rank: Rank | None = None
        self.read_offer()

    def read_offer(self) -> None:
        offer = self.stored.node.offer
        self.name, self.slots, self.cost = offer.name, offer.slots, offer.cost
        # One tenant's node must not park another's account, so accounts are named within a workspace.
        scope = "" if self.stored.workspace in ("", "default") else f"{self.stored.workspace}/"
        self.accounts = {each.name: scope + (each.account or each.name) for each in offer.executors}
        parked = {each.executor for each in self.stored.node.parked_executors}
        self.abilities = Abilities(
            accounts=frozenset(pair for pair in self.accounts.items() if pair[0] not in parked),
            capabilities=frozenset(offer.capabilities),
            repos=tuple(offer.repos),
            checks=None if offer.free_form_checks else frozenset(offer.checks),
            projects=frozenset(self.stored.projects),
            features=FEATURES.intersection(offer.features),
            unguided=frozenset(
                each.name for each in offer.executors if each.amend and GUIDANCE not in offer.features
            ),
            models=model_offers(offer.executors),
        )

    @property
    def busy_slots(self) -> int:
        return min(len(self.running), self.slots)

    @property
    def has_free_slot(self) -> bool:
        return self.credit > 0 and len(self.running) < self.slots

    @property
    def takes_work(self) -> bool:
        active = self.stored.node.mode == fleet_service_pb2.NODE_MODE_ACTIVE
        return active and not self.leaving and not self.fault and not self.stored.gone


class Pool:
    def __init__(self, abilities: Abilities, accounts: dict[str, Account]) -> None:
        self.abilities = abilities
        self.accounts = accounts  # By executor.
        self.nodes: dict[str, Node] = {}
        # A heap of the nodes that take more. An entry is stale unless it is its node's current rank.
        self._free: list[Rank] = []

    def runs(self, executor: str, requirement: Requirement) -> bool:
        return executor in self.accounts and self.abilities.has_model(executor, requirement)

    def update_rank(self, node: Node) -> None:
        """Take in a change to the node's load or claims."""
        load, free = len(node.running), self._free
        if free and free[0] is node.rank:
            heapq.heappop(free)
        if node.credit <= 0 or load >= node.slots:
            if node.credit + node.prefetch <= 0 or load >= node.slots + node.prefetch:
                node.rank = None
                return
            load = max(load, node.slots)  # It comes after every node with a free slot.
        node.rank = (load / node.slots, node.cost, node.completed, node.id)
        heapq.heappush(free, node.rank)
        if len(free) > 2 * len(self.nodes) + 16:
            self._free = sorted(each.rank for each in self.nodes.values() if each.rank)

    def best(self) -> Rank | None:
        free = self._free
        while free:
            node = self.nodes.get(free[0][NODE_ID])
            if node is not None and node.rank is free[0]:
                return free[0]
            heapq.heappop(free)
        return None

    def best_except(self, node_id: str) -> Rank | None:
        first = self.best()
        if first is None or first[NODE_ID] != node_id:
            return first
        heapq.heappop(self._free)
        second = self.best()
        heapq.heappush(self._free, first)
        return second
