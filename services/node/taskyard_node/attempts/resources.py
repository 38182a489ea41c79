"""What all of a node's attempts share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from taskyard_node.attempts.clock import Clock
from taskyard_node.config.node import NodeConfig
from taskyard_node.connection.gateways import Gateways
from taskyard_node.connection.logs import LogShipper
from taskyard_node.connection.reports import Reports
from taskyard_node.environment.manager import Environments
from taskyard_node.sandbox import Isolation
from taskyard_node.storage.disk import Disk
from taskyard_node.storage.state import StateFolder
from taskyard_node.task_io.secrets import Secrets
from taskyard_node.workdir import Workdirs

if TYPE_CHECKING:
    from taskyard_node.attempts.base import Attempt


@dataclass
class Services:
    config: NodeConfig
    state: StateFolder
    gateways: Gateways
    reports: Reports
    logs: LogShipper
    secrets: Secrets
    isolation: Isolation
    workdirs: Workdirs
    environments: Environments
    disk: Disk
    clock: Clock = field(default_factory=Clock)
    # By token, each attempt that takes up a slot.
    attempts: dict[str, "Attempt[Any]"] = field(default_factory=dict)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something that the node waits for before it exits."""
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
