"""All that an executor needs from the node, and all that the node asks of an executor.

A kind of executor is a module that an entry point in the group `taskyard.executors` names. It has:

- `Config`, a subclass of ExecutorConfig, for its `[executors.NAME]` table in the node's config;
- `create(name, config, folder)`, which returns an Executor or an InProcessExecutor. The folder is that
  executor's own, and lasts across tasks and restarts.

An executor's own code runs in the node's process and on its event loop, so it must not block.
"""

import asyncio
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Protocol, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, field_validator

from taskyard._support.times import duration
from taskyard.v1.artifact_service_pb2 import ArtifactKind
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import Assignment, AttemptResult, Dependency
from taskyard.v1.task_pb2 import Failure, FailureCode, Progress, Result, Usage
from taskyard_common.security.addresses import AllowList

__all__ = [
    "Access",
    "AllowedHosts",
    "Amendments",
    "AnyExecutor",
    "Artifacts",
    "AttachedFile",
    "AttemptFailed",
    "AttemptResult",
    "Call",
    "Confinement",
    "Conversation",
    "Executor",
    "ExecutorConfig",
    "Gate",
    "InProcessExecutor",
    "Layer",
    "LocalPort",
    "LogEntry",
    "Permissions",
    "Process",
    "ProcessConfig",
    "Progress",
    "Result",
    "Run",
    "ToolServer",
    "Traits",
    "Usage",
]


class AttemptFailed(Exception):
    """Ends an attempt with a named failure, and with what it had produced.

    With `repair`, an agent that has a round left is told that, and gets another turn.
    """

    def __init__(
        self,
        code: FailureCode.ValueType | str,
        message: str,
        *,
        retry_after: float | None = None,
        result: Result | None = None,
        repair: str = "",
    ) -> None:
        super().__init__(message)
        wait = None if retry_after is None else duration(retry_after)
        code = FailureCode.Value(code) if isinstance(code, str) else code
        self.failure = Failure(code=code, message=message, retry_after=wait)
        self.result = result
        self.repair = repair


@dataclass(frozen=True)
class Layer:
    """Shows `lower`'s files in the folder `upper`, which gets every write. `scratch` is on `upper`'s disk."""

    lower: Path
    upper: Path
    scratch: Path


@dataclass(frozen=True)
class LocalPort:
    """A port of 127.0.0.1 that leads from confined processes to the node. Others on the machine may reach it
    too, so whoever serves it demands the secret."""

    listener: socket.socket
    number: int
    secret: str


class Gate(Protocol):
    """Has a say in each public host that `allow_hosts` does not list."""

    def admits(self, host: str, port: int) -> bool: ...

    def refuse(self, host: str, port: int) -> str:
        """Note a host that it did not admit. Returns what to tell the program."""

    def reached(self, host: str, port: int) -> None: ...


@dataclass(frozen=True)
class Access:
    """All that a confined process may see besides the system's programs. Paths are the node's own."""

    cwd: Path
    home: Path
    tmp: Path
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    allow_hosts: Sequence[str] = ()
    #: Folders that come before PATH, whoever sets that.
    first_on_path: Sequence[str] = ()
    #: Whether its processes install dependencies, and so may log in to the operator's mirrors.
    is_setup: bool = False
    #: Told of each host that is blocked, in a sentence for the user that has the remedy.
    on_refused: Callable[[str], None] = lambda _: None
    #: With none, every public host is open.
    gate: Gate | None = None
    #: Only an agent has one.
    local_port: LocalPort | None = None
    # The rest are for the sandbox alone.
    #: Programs that the process runs, to be shown with their installations.
    programs: Sequence[Path] = ()
    #: The operator's own checkouts of the project, by real path, each with the test for a path in it that is
    #: the project's code. The files of `cwd` appear in that code's place.
    checkouts: Mapping[str, Callable[[str], bool]] = field(default_factory=dict)
    #: What stays as it is in those checkouts, since it belongs to the executor.
    spared: Sequence[Path] = ()
    #: Where writable folders appear, if not at their own paths.
    mount_points: Mapping[Path, Path] = field(default_factory=dict)
    layers: Sequence[Layer] = ()
    #: Whether the processes reach each other on loopback.
    shared_network: bool = False
    #: Whether it is the node's own trial, which need not wait until every private file is found.
    is_probe: bool = False

    def inside(self, path: Path) -> Path:
        """The path by which a confined process knows this one."""
        for own, shown in self.mount_points.items():
            if path.is_relative_to(own):
                return shown / path.relative_to(own)
        return path


class Process(Protocol):
    """A confined process. Its output streams end when it exits, even if it left children behind."""

    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    @property
    def stderr(self) -> asyncio.StreamReader: ...

    async def wait(self) -> int: ...


class Confinement(Protocol):
    """One attempt's place to run processes."""

    @property
    def isolation(self) -> str: ...

    def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        programs: Sequence[Path] = (),
    ) -> AbstractAsyncContextManager[Process]:
        """Start a process, with these additions to the access. Leaving the block ends its whole tree."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...


@dataclass
class Conversation:
    """An agent's thread. The executor keeps it current, so that it can be saved at any moment."""

    id: str = ""
    usage: Usage = field(default_factory=Usage)
    #: The artifact ids of the attached images that it holds.
    images_seen: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class AttachedFile:
    """A file that came with the task. Its processes can read it at this path."""

    path: Path
    artifact_id: str
    #: Such as "image/png"; empty unless it is an image that models take.
    image_type: str


@dataclass(frozen=True)
class ToolServer:
    """The node's MCP server, with the tools by which an agent asks its user or gives up."""

    name: str
    #: For the agent to start in its confinement, and to speak to on the standard streams.
    command: Sequence[str]
    #: A call lasts until the answer comes or the node stops the agent, so the agent must wait this long.
    timeout_seconds: int = 86_400


class Network(Protocol):
    """A task's list of hosts. Entries are HOST:PORT."""

    def allow(self, entries: Iterable[str]) -> None: ...

    def expect(self, entries: Iterable[str]) -> None:
        """The agent's own program tries these and does without, so their refusal is no news."""


class Run(Protocol):
    """One attempt, as its executor sees it."""

    @property
    def assignment(self) -> Assignment: ...

    @property
    def access(self) -> Access:
        """The attempt's folders: cwd is the workdir, and home and tmp are its own."""

    @property
    def confinement(self) -> Confinement: ...

    @property
    def conversation(self) -> Conversation: ...

    @property
    def network(self) -> Network | None:
        """None if the task has the internet."""

    @property
    def attachments(self) -> Sequence[AttachedFile]: ...

    @property
    def amendments(self) -> asyncio.Queue[str]:
        """A live executor takes these as they come. What it leaves becomes the next turn."""

    @property
    def tool_server(self) -> ToolServer | None:
        """Set during the turn of an agent that starts processes."""

    async def log(self, entry: LogEntry) -> None:
        """Add to the transcript. The node stamps, redacts, splits and caps it."""

    async def write_output(self, text: str) -> None:
        """Log standard output and add it to the result, in place of the output that the turn gives."""

    def progress(self, progress: Progress) -> None: ...

    @property
    def cost_usd(self) -> float:
        """What this attempt has been charged."""

    def add_usage(self, more: Usage) -> None:
        """Charge what was used since the last call. Budgets are enforced as it arrives."""

    def elapsed(self) -> float:
        """Seconds since the attempt began, pauses excluded."""


class Artifacts(Protocol):
    """One attempt's way to stored files. Calls wait out an outage."""

    async def upload(self, path: Path, name: str, kind: ArtifactKind.ValueType) -> str: ...

    async def download(self, artifact_id: str, path: Path) -> None: ...


class Call(Protocol):
    """One attempt, as an in-process executor sees it."""

    @property
    def assignment(self) -> Assignment: ...

    @property
    def artifacts(self) -> Artifacts: ...

    @property
    def stopped(self) -> bool:
        """Whether the attempt was cancelled, timed out or handed back."""

    async def dependencies(self) -> Sequence[Dependency]: ...

    async def log(self, entry: LogEntry) -> None: ...

    def log_now(self, entry: LogEntry) -> None:
        """Like log, but without waiting for a backlog of entries to shrink."""

    def progress(self, progress: Progress) -> None: ...


def _parsed(entries: list[str]) -> list[str]:
    AllowList(entries)
    return entries


AllowedHosts = Annotated[list[str], AfterValidator(_parsed)]


@dataclass(frozen=True)
class Permissions:
    """What the operator gives an executor's processes, beyond what every task has."""

    #: Names of the node's variables. Their values are redacted if they are secret.
    variables: Sequence[str] = ()
    hosts: Sequence[str] = ()
    #: `taskyard doctor` checks that these exist. The executor passes them to Confinement.spawn.
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()


class ExecutorConfig(BaseModel):
    """An `[executors.NAME]` table. A subclass adds its own keys as Pydantic fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: str
    account: str = ""

    @field_validator("account")
    @classmethod
    def _has_no_slash(cls, account: str) -> str:
        if "/" in account:
            raise ValueError("the gateway refuses an account with a slash")
        return account

    def permissions(self) -> Permissions:
        return Permissions()

    def allowed_models(self) -> Sequence[str]:
        """Patterns for what a task may ask for. A kind that gives any must act on the task's choice."""
        return ()

    def allowed_efforts(self) -> Sequence[str]:
        return ()


class ProcessConfig(ExecutorConfig):
    """For executors that start a process. Checks and the setup command get neither pass_env nor env."""

    pass_env: list[str] = []
    env: dict[str, str] = {}
    allow_hosts: AllowedHosts = []

    def permissions(self) -> Permissions:
        return Permissions(self.pass_env, self.allow_hosts)

    def environment(self) -> dict[str, str]:
        """The variables to pass to Confinement.spawn."""
        return {name: os.environ[name] for name in self.pass_env if name in os.environ} | self.env


Amendments = Literal["next_turn", "live"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an executor can do. The node decides how to treat it from these alone."""

    #: Whether it gets prompts written for an agent, and failed checks as further turns. If not, it gets
    #: the task's plain input and one turn.
    is_agent: bool = False
    #: How an agent takes an amendment while it runs: as its next turn, or at once from Run.amendments.
    amendments: Amendments = "next_turn"
    #: If so, the repository's environment is prepared for it, and it is off while isolation is broken.
    starts_processes: bool = True
    #: Whether unfinished work is checkpointed, for the next attempt to go on from.
    resumes: bool = True
    #: Whether an agent takes the project's instructions and skills from Assignment.guidance, which the node
    #: fills in. If not, they are added to its first prompt.
    loads_guidance: bool = False
    #: Whether a task could get it to print any of the node's secrets, so that all must be redacted.
    sees_node_secrets: bool = False

    def __post_init__(self) -> None:
        if self.amendments not in get_args(Amendments):
            raise ValueError(f"amendments is {self.amendments!r}: use 'next_turn' or 'live'")
        if self.amendments == "live" and not self.is_agent:
            raise ValueError("only an agent takes amendments while it runs: set is_agent=True")


class _BaseExecutor:
    traits: Traits

    def secrets(self) -> Sequence[str]:
        """Values that must not leave the node, as they are now."""
        return ()

    def private_files(self) -> Sequence[Path]:
        """Files that no task may see, such as a login."""
        return ()

    async def diagnose(self) -> str | None:
        """For `taskyard doctor`: what keeps it from working, with the remedy."""
        return None

    async def blocked_model(self, allow_hosts: Sequence[str]) -> str | None:
        """The entry that allow_hosts lacks for its processes to reach its model from a sandbox."""
        return None


class Executor(_BaseExecutor, ABC):
    """Takes turns in a workdir. The node runs the checks, the time limit and the git work around it.

    A task controls its workdir, links included, so work on its files through run.confinement.
    """

    traits = Traits()

    @abstractmethod
    async def turn(self, run: Run, prompt: str) -> Result:
        """Continue run.conversation with the prompt. Returns output, data and the exit code, or raises
        AttemptFailed. Cancelling it stops the work."""

    def model_hosts(self) -> Sequence[str]:
        """Where its model is, as HOST:PORT. A narrow network lets these through. It may block."""
        return ()

    async def save_conversation(self, run: Run, into: Path) -> bool:
        """Write the conversation to one file, also during a turn. False if there is none."""
        return False

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        """Load a file that save_conversation wrote, maybe on another node."""


class InProcessExecutor(_BaseExecutor, ABC):
    """Runs inside the node, with no workdir, sandbox or checks."""

    traits = Traits(starts_processes=False, resumes=False, sees_node_secrets=True)

    @abstractmethod
    async def run(self, call: Call) -> str | AttemptResult:
        """Returns the output, or a report with a result or a callback lease, or raises AttemptFailed."""


AnyExecutor = Executor | InProcessExecutor
