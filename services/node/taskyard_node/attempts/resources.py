"""What all of a node's attempts share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol

from taskyard.v1.node_service_pb2 import Amend, Assignment
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import Failure
from taskyard_node.attempts.clock import Clock
from taskyard_node.attempts.merge_line import MergeLines
from taskyard_node.config.node import NodeConfig
from taskyard_node.connection.gateways import GatewayPool
from taskyard_node.connection.logs import LogShipper
from taskyard_node.connection.prefetch import PrefetchWindow
from taskyard_node.connection.reports import Reports
from taskyard_node.environment.manager import Environments
from taskyard_node.limits.watchdog import Watchdog
from taskyard_node.sandbox import Isolation
from taskyard_node.storage.disk import Disk
from taskyard_node.storage.state import StateFolder
from taskyard_node.task_io.secrets import Secrets
from taskyard_node.workdir import Workdirs


class RunningAttempt(Protocol):
    """An attempt that takes up a slot, as the node controls it. Attempt documents the methods."""

    assignment: Assignment
    stopped: bool
    dropped: bool

    def stop(self, failure: Failure) -> None: ...

    def drop(self) -> None: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def amend(self, amend: Amend) -> None: ...

    def answer(self, question: Question) -> None: ...

    def log_too_large(self) -> None: ...

    def resend_updates(self) -> None: ...

    def tick(self) -> None: ...


class SlotControl(Protocol):
    """What an attempt that ends asks of the node's Slots."""

    def fill(self) -> None: ...

    def give_back_all(self) -> None: ...


@dataclass
class NodeResources:
    config: NodeConfig
    state: StateFolder
    gateways: GatewayPool
    reports: Reports
    window: PrefetchWindow
    logs: LogShipper
    secrets: Secrets
    isolation: Isolation
    workdirs: Workdirs
    environments: Environments
    disk: Disk
    watchdog: Watchdog
    clock: Clock = field(default_factory=Clock)
    merge_lines: MergeLines = field(default_factory=MergeLines)
    # By token.
    attempts: dict[str, RunningAttempt] = field(default_factory=dict)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    slots: SlotControl = field(init=False)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something that the node waits for before it exits."""
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
