"""What all of a node's attempts share of environments."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from taskyard.v1.node_service_pb2 import WarmRepository
from taskyard.v1.task_pb2 import FAILURE_CODE_SETUP_FAILED
from taskyard_node.config.node import NodeConfig
from taskyard_node.environment.cache.reached_hosts import ReachedHosts
from taskyard_node.environment.cache.store import Store
from taskyard_node.environment.cache.tool_caches import Caches
from taskyard_node.environment.commands import AttemptContext
from taskyard_node.environment.plan import Plan, read_plan
from taskyard_node.environment.prepare import toolchain
from taskyard_node.environment.prepare.access import AccessPolicy
from taskyard_node.environment.prepare.copied_files import File, keys_in, read_copies
from taskyard_node.environment.prepare.preparer import Preparer
from taskyard_node.environment.prepare.project_secrets import ProjectSecrets
from taskyard_node.environment.services import Ports
from taskyard_node.environment.source.snapshot import GitSnapshot
from taskyard_node.sandbox import Isolation
from taskyard_node.storage.disk import Disk
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.clones.remote import local_path
from taskyard_node.workdir.failures import failing_as

# A plan holds its commit's list of files, and most tasks begin where the last did.
_PLANS_KEPT = 8
_MOST_WARM = 100


class Environments:
    def __init__(self, config: NodeConfig, disk: Disk, isolation: Isolation) -> None:
        self._config, self._disk, self._isolation = config, disk, isolation
        self.store = Store(self._disk, self._disk.root / "environments")
        self._ports = Ports()
        self._plans: OrderedDict[tuple[str, str, int], Plan] = OrderedDict()
        self._planning = asyncio.Lock()
        self._latest: OrderedDict[tuple[str, str], tuple[Path, str]] = OrderedDict()

    def warm(self) -> list[WarmRepository]:
        """The repositories whose latest task's clone and environment are still here, latest first."""
        return [
            WarmRepository(project=project, repo=repo)
            for (project, repo), (clone, key) in reversed(self._latest.items())
            if clone.exists() and (not key or self.store.find(key) or self.store.is_being_made(key))
        ]

    @asynccontextmanager
    async def open(
        self, attempt: AttemptContext, workdir: RepositoryWorkdir, repo: str, allow_hosts: Sequence[str]
    ) -> AsyncIterator[Preparer]:
        """`repo` is the task's own name for the repository."""
        repository, table = workdir.repository, workdir.repository.config
        operator_checkout = local_path(repository.location) if repository.clone.remote else None
        async with AsyncExitStack() as stack:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot read what the repository asks for"):
                plan = await self._plan(workdir)
                tools = toolchain.Toolchain()
                if plan.is_trusted or plan.recipe.setup:
                    tools = await asyncio.to_thread(
                        toolchain.select, plan.snapshot, plan.recipe.tools, operator_checkout
                    )
                copies, notes = dict[str, File](), list[str]()
                if plan.rules.copy_files or table.copy_files:
                    copies, notes = await asyncio.to_thread(
                        read_copies, plan, table.copy_files, operator_checkout
                    )
                pins = stack.enter_context(ExitStack())
                caches = Caches(self._disk, repository.project, repository.location, table.caches, pins)
            secrets = ProjectSecrets()
            if plan.rules.secrets:
                secrets = ProjectSecrets(await attempt.fetch_secrets(plan.rules.secrets))
            attempt.secrets.learn([*keys_in(copies), *secrets.for_setup.values()])
            reached = ReachedHosts(self._disk.root.parent, repository.project, repository.location)
            if attempt.network:
                attempt.network.allow([*plan.rules.hosts, *reached.read()])
            for note in (*plan.notes, *tools.notes, *notes, *secrets.notes):
                attempt.note(note)
            workdir.squash = plan.rules.squash
            if plan.rules.services and self._isolation.mode != "sandbox":
                await stack.enter_async_context(self._ports.held(attempt))
            access_policy = AccessPolicy(
                self._isolation, table, tuple(allow_hosts), operator_checkout, secrets
            )
            preparer = Preparer(
                attempt, workdir, plan, tools, access_policy, self.store, caches, copies, reached, stack
            )
            key = preparer.key if plan.recipe.setup else ""
            self._latest[repository.project, repo] = (repository.clone.path, key)
            self._latest.move_to_end((repository.project, repo))
            if len(self._latest) > _MOST_WARM:
                self._latest.popitem(last=False)
            yield preparer

    async def _plan(self, workdir: RepositoryWorkdir) -> Plan:
        table = workdir.repository.config
        key = (workdir.repository.location, workdir.began, id(table) if table.model_fields_set else 0)
        if key not in self._plans:
            async with self._planning:
                if key not in self._plans:
                    snapshot = GitSnapshot(workdir.git, workdir.began)
                    self._plans[key] = await asyncio.to_thread(read_plan, snapshot, self._config, table)
        self._plans.move_to_end(key)
        if len(self._plans) > _PLANS_KEPT:
            self._plans.popitem(last=False)
        plan = self._plans[key]
        assert isinstance(plan.snapshot, GitSnapshot)
        return replace(plan, snapshot=plan.snapshot.through(workdir.git))
