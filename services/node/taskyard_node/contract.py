"""What the node's parts ask of each other: attempts, executors and isolation."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from taskyard._support.times import duration
from taskyard.v1.artifact_service_pb2 import ArtifactKind
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import Assignment, AttemptResult, Dependency
from taskyard.v1.task_pb2 import Failure, FailureCode, Progress, Result, Usage
from taskyard.v1.task_service_pb2 import AmendDelivery


class AttemptFailed(Exception):
    """Ends an attempt with a named failure, and with what it had produced.

    With `repair`, an agent that has a round left is told that, and gets another turn.
    """

    def __init__(
        self,
        code: FailureCode.ValueType,
        message: str,
        *,
        retry_after: float | None = None,
        result: Result | None = None,
        repair: str = "",
    ) -> None:
        super().__init__(message)
        wait = None if retry_after is None else duration(retry_after)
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
    # The rest are for the sandbox alone.
    #: Programs that the process runs, to be shown with their installations.
    programs: Sequence[Path] = ()
    #: The operator's own checkouts of the project, by real path, each with the test for a path in it that is
    #: the project's code. The files of `cwd` appear in that code's place.
    checkouts: Mapping[str, Callable[[str], bool]] = field(default_factory=dict)
    #: What stays as it is in those checkouts, since it belongs to the executor.
    spared: Sequence[Path] = ()
    #: Where writable folders appear, if not at their own paths.
    shown_at: Mapping[Path, Path] = field(default_factory=dict)
    layers: Sequence[Layer] = ()
    #: Whether the processes reach each other on loopback.
    shared_network: bool = False

    def inside(self, path: Path) -> Path:
        """The path by which a confined process knows this one."""
        for own, shown in self.shown_at.items():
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
    def amendments(self) -> asyncio.Queue[str]:
        """A live executor takes these as they come. What it leaves becomes the next turn."""

    async def log(self, entry: LogEntry) -> None:
        """Add to the transcript. The node stamps, redacts, splits and caps it."""

    async def write_output(self, text: str) -> None:
        """Log standard output and add it to the result, in place of the output that the turn gives."""

    def progress(self, progress: Progress) -> None: ...

    def add_usage(self, more: Usage) -> None:
        """Charge what was used since the last call. Budgets are enforced as it arrives."""

    def elapsed(self) -> float:
        """Seconds since the attempt began, pauses excluded."""


class Executor(Protocol):
    """Takes turns in a workdir. The node runs the checks, the time limit and the git work around it."""

    @property
    def amend(self) -> AmendDelivery.ValueType:
        """LIVE or NEXT_TURN for an agent, which also gets failed checks as further turns."""

    @property
    def secrets(self) -> Sequence[str]:
        """Values that must not leave the node, as they are now."""

    async def turn(self, run: Run, prompt: str) -> Result:
        """Continue run.conversation with the prompt. Gives output, data and the exit code, or raises
        AttemptFailed. Cancelling it stops the work."""

    async def save_conversation(self, run: Run, into: Path) -> bool:
        """Write the conversation to one file, also during a turn. False if there is none."""

    async def restore_conversation(self, run: Run, saved: Path) -> None: ...

    async def diagnose(self) -> str | None:
        """What keeps it from working, with the remedy, or None."""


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


class InProcessExecutor(ABC):
    """Runs inside the node, with no workdir, sandbox or checks. It must not block the event loop."""

    amend: AmendDelivery.ValueType = AmendDelivery.AMEND_DELIVERY_UNSPECIFIED
    secrets: Sequence[str] = ()

    @abstractmethod
    async def run(self, call: Call) -> str | AttemptResult:
        """Gives the output, or a report with a result or a callback lease, or raises AttemptFailed."""

    async def diagnose(self) -> str | None:
        return None


Redact = Callable[[str], str]
