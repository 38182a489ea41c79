"""What a tracker implements, and how a package offers one to `taskyard bridge`.

An entry point in the group `taskyard.trackers` names a module whose `PLUGIN` is a TrackerPlugin.
The tracker and Taskyard hold all the state, and a bridge none.
"""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, TypeVar

from taskyard import AsyncClient
from taskyard.v1.task_pb2 import Task, TaskSpec

# The labels of a bridge's tasks: which tracker, which card or issue, and which request for work on it.
SOURCE_LABEL, ITEM_LABEL, JOB_LABEL = "bridge", "bridge-item", "bridge-job"
WITHDRAWN = "The request was withdrawn in the tracker"


@dataclass(frozen=True)
class Job:
    """One request for work. Asking again for the same card or issue makes a job with another key."""

    key: str
    item: str


@dataclass(frozen=True)
class Work:
    """All that a job may decide. The executor, repository and checks come from the operator's flags."""

    prompt: str
    pipeline: bool = False


class Declined(Exception):
    """The job will not run. The message says why, and is written back."""


AnyJob = TypeVar("AnyJob", bound=Job)


class Tracker(ABC, Generic[AnyJob]):
    """Any method may be called again, after an error or a restart, and must then repeat no effect."""

    # Names this tracker among all of a project's. It must be the same after a restart.
    source: str
    # Has jobs taken only while this bridge holds a lease, for a tracker whose claims are not atomic.
    lease: Callable[[Callable[[], Awaitable[None]]], Awaitable[None]] | None = None

    async def open(self) -> None:
        """Check the address and the credentials. An error that is not UNAVAILABLE stops the bridge."""

    async def listen(self) -> None:
        """Run in the background for as long as the bridge does, as to receive notifications."""
        await asyncio.Event().wait()

    @abstractmethod
    async def wait_for_change(self) -> None:
        """Return when it is worth scanning again."""

    @abstractmethod
    async def scan(self) -> list[AnyJob]:
        """Every job that is not finished, the most urgent first. One that drops out is withdrawn."""

    @abstractmethod
    async def claim(self, job: AnyJob) -> Work | None:
        """Take the job and give its text, or None if it is another bridge's. May raise Declined."""

    def adjust(self, job: AnyJob, spec: TaskSpec) -> None:
        """Fit the operator's settings to the kind of job."""

    async def report(self, job: AnyJob, task: Task) -> None:
        """Tell the tracker that an unfinished task's state has changed."""

    @abstractmethod
    async def finish(self, job: AnyJob, task: Task) -> None:
        """Write the outcome back, so that the job is no longer open. A declined job's task has no id."""

    async def withdrawn(self, item: str, task: Task) -> None:
        """Hear that a task was cancelled because its job dropped out, and no newer job has its item."""


@dataclass(frozen=True)
class Flag:
    """A flag of `taskyard bridge NAME`, such as `--url`. A name with no dashes is a required argument.

    `type` is str, int, Path, bool (a switch), timedelta (a positive duration such as `90s`) or list
    (strings, repeated or with commas).
    """

    name: str
    metavar: str
    help: str
    type: type = str
    default: Any = None
    required: bool = False
    choices: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch("--[a-z][a-z0-9-]*" if self.type is bool else "(--)?[a-z][a-z0-9-]*", self.name):
            raise ValueError(f"{self.name!r} cannot name a flag: write it like --token-file")
        if self.type not in (str, int, Path, bool, timedelta, list):
            raise ValueError(f"The type of {self.name} is not str, int, Path, bool, timedelta or list")

    @property
    def keyword(self) -> str:
        """The name under which `create` gets the value."""
        return self.name.removeprefix("--").replace("-", "_")


@dataclass(frozen=True)
class BridgeContext:
    """What every tracker is given."""

    client: AsyncClient
    # The operator's task flags. `create` may fill in what they leave out, such as the repository.
    template: TaskSpec
    poll_seconds: float
    request_timeout_seconds: float
    # Where people open the console, for links.
    console_url: str = ""


@dataclass(frozen=True)
class TrackerPlugin:
    """`create` is called once, with a BridgeContext and a keyword for each flag."""

    summary: str
    create: Callable[..., Tracker[Any]]
    flags: Sequence[Flag] = ()
    # If false, the bridge also starts without --executor. It then takes no jobs, and only listens.
    needs_executor: bool = True
