"""`taskyard env`: a repository's environment on this machine, with no task and no agent."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NoReturn

from taskyard.errors import failed_precondition
from taskyard.home import Home
from taskyard.v1.log_pb2 import LOG_KIND_NOTICE, LogEntry
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.secret_service_pb2 import FetchSecretsResponse
from taskyard.v1.task_pb2 import CheckRun, TaskSpec
from taskyard_common.settings import load_settings
from taskyard_node.config.node import NodeConfig
from taskyard_node.config_file import load_config, state_folder
from taskyard_node.contract import Access, AttemptFailed, Confinement
from taskyard_node.environment.commands import for_people
from taskyard_node.environment.manager import Environments
from taskyard_node.environment.prepare.preparer import Inputs, Preparer
from taskyard_node.environment.services import Services
from taskyard_node.hidden_paths import hidden_paths
from taskyard_node.sandbox import Isolation
from taskyard_node.sandbox.network.gates import Narrow, narrow_for
from taskyard_node.storage.disk import Disk
from taskyard_node.storage.folders import opened, remove_tree, try_lock
from taskyard_node.task_io.secrets import Secrets
from taskyard_node.verification.checks import resolve
from taskyard_node.verification.runner import CheckRunner
from taskyard_node.workdir import RepositoryWorkdir, Workdirs


class Terminal:
    """The AttemptContext of a local environment."""

    is_automatic = False

    def __init__(self, isolation: Isolation, known: Sequence[str], show: Callable[[LogEntry], None]) -> None:
        self.network: Narrow | None = None
        self.secrets, self.notes = Secrets(known), list[str]()
        self._isolation, self._show = isolation, show

    def confine(self, access: Access) -> AbstractAsyncContextManager[Confinement]:
        return self._isolation.confine(
            replace(access, on_refused=self.note, gate=access.gate or self.network)
        )

    async def fetch_secrets(self, names: Sequence[str]) -> FetchSecretsResponse:
        why = "only a task gets one, as with `taskyard env --node NODE`"
        return FetchSecretsResponse(withheld=dict.fromkeys(names, why))

    async def ask_for_hosts(self, refusals: int, output: str) -> bool:
        return False

    async def log(self, entry: LogEntry) -> None:
        self._show(entry)

    def notice(self, text: str) -> None:
        self._show(LogEntry(kind=LOG_KIND_NOTICE, text=self.secrets.redactor.text(text)))

    def note(self, text: str) -> None:
        self.notes.append(self.secrets.redactor.text(text))
        self.notice(text)

    def elapsed(self) -> float:
        return time.monotonic()

    def waiting(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()


@dataclass
class LocalEnvironment:
    config: NodeConfig
    terminal: Terminal
    workdir: RepositoryWorkdir
    preparer: Preparer
    environments: Environments
    scratch: Path

    def forget(self) -> None:
        self.environments.store.forget(self.preparer.key)

    async def check(self, names: Sequence[str]) -> tuple[list[CheckRun], CheckRun | None]:
        """The checks' runs, and that of a detected setup which failed."""
        allowed = self.preparer.plan.rules.verify
        checks = [resolve(name, self.config, is_allowed=name in allowed) for name in names]
        services = Services(self.terminal, self.preparer.plan.rules.services)
        runner = CheckRunner(self.terminal, self.workdir, self.preparer, services, Inputs())
        ran = await runner.run(self.workdir.began, checks, Path(mkdtemp(dir=self.scratch)))
        return ran, runner.setup_failure

    @asynccontextmanager
    async def as_agent(self) -> AsyncIterator[Confinement]:
        """What an agent gets, with the services up. A setup or service that fails is only noted."""
        workdir, services = self.workdir, Services(self.terminal, self.preparer.plan.rules.services)
        async with (
            self.preparer.ready(workdir.checkout, workdir.began, Inputs(), for_checks=False) as prepared,
            self.terminal.confine(replace(prepared.access, shared_network=bool(services))) as confinement,
            services.running(confinement, prepared.access, {}) as stopped,
        ):
            for failure in filter(None, (prepared.failure, stopped)):
                self.terminal.note(for_people(failure, 700))
            yield confinement


@asynccontextmanager
async def open_local_environment(
    home: Home,
    config_file: Path | None,
    state_dir: Path | None,
    project: str,
    spec: TaskSpec,
    show: Callable[[LogEntry], None],
) -> AsyncIterator[LocalEnvironment]:
    """It has clones and checkouts of its own, but the node's environments: a node may be running."""
    settings = load_settings(home, "node", {"node_config": config_file, "node_state_dir": state_dir})
    config, state = load_config(settings), state_folder(home, settings)
    state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    state.mkdir(mode=0o700, exist_ok=True)
    try:
        async with AsyncExitStack() as stack:
            disk = Disk(stack.enter_context(_scratch(state)))
            workdirs = Workdirs(disk, [*config.repos, spec.repo], config.repositories)
            hidden = [state, *hidden_paths(home, settings, workdirs, [])]
            # A runner can reach only the real state folder.
            folder = state if config.isolation == "container" else disk.root
            isolation = Isolation(config.isolation, folder, hidden, runner_socket=settings.node_runner_socket)
            if problem := await isolation.problem():
                raise failed_precondition(problem)
            workdirs.pool.share = isolation.share
            environments = Environments(config, Disk(state / "workdirs"), isolation)
            stack.push_async_callback(environments.store.close)
            stack.push_async_callback(workdirs.pool.close)
            terminal = Terminal(isolation, workdirs.secrets, show)
            terminal.network = narrow_for(spec, config, terminal.note)
            assignment = Assignment(project=project, spec=spec)
            workdir = await stack.enter_async_context(workdirs.open(assignment, _NoArtifacts()))
            assert isinstance(workdir, RepositoryWorkdir)
            for note in workdir.notes:
                terminal.note(note)
            preparer = await stack.enter_async_context(
                environments.open(terminal, workdir, spec.repo, config.allow_hosts)
            )
            yield LocalEnvironment(config, terminal, workdir, preparer, environments, disk.root)
    except AttemptFailed as failed:
        raise failed_precondition(failed.failure.message) from None


class _NoArtifacts:
    async def upload(self, *_: Any) -> NoReturn:
        raise AssertionError("A local environment publishes nothing")

    download = upload


@contextmanager
def _scratch(state: Path) -> Iterator[Path]:
    """Its name is as long as "workdirs", so that an environment made here fits the node's checkouts."""
    for left in state.glob("env-????"):
        with opened(left) as descriptor:
            if try_lock(descriptor):
                remove_tree(left)
    (folder := state / f"env-{secrets.token_hex(2)}").mkdir(mode=0o700)
    with opened(folder) as descriptor:
        try_lock(descriptor)
        try:
            yield folder
        finally:
            remove_tree(folder)
