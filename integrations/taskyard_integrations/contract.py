"""What the loop asks of a tracker. The tracker and Taskyard hold all the state, and a bridge none."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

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
    """All that a tracker's text may decide."""

    prompt: str
    pipeline: bool = False


class Declined(Exception):
    """The job will not run. The message says why, and is written back."""


AnyJob = TypeVar("AnyJob", bound=Job)


class Tracker(ABC, Generic[AnyJob]):
    """Any method may be called again, after an error or a restart, and must then repeat no effect."""

    source: str

    @abstractmethod
    async def open(self) -> None:
        """Check the address and the credentials. An error that is not UNAVAILABLE stops the bridge."""

    @abstractmethod
    async def listen(self) -> None:
        """Receive news of changes, without end."""

    @abstractmethod
    async def changed(self) -> None:
        """Return when it is worth scanning again."""

    @abstractmethod
    async def scan(self) -> list[AnyJob]:
        """Every job that is not settled, the most urgent first. One that drops out is withdrawn."""

    @abstractmethod
    async def claim(self, job: AnyJob) -> Work | None:
        """Take the job and give its text, or None if it is another bridge's. May raise Declined."""

    def adjust(self, job: AnyJob, spec: TaskSpec) -> None:
        """Fit the operator's settings to the kind of job."""

    @abstractmethod
    async def report(self, job: AnyJob, task: Task) -> None:
        """Say where an unfinished task stands."""

    @abstractmethod
    async def settle(self, job: AnyJob, task: Task) -> None:
        """Write the outcome back, so that the job is no longer open. A declined job's task has no id."""

    async def withdrawn(self, item: str, task: Task) -> None:
        """Hear that a task was cancelled because its job dropped out, and no newer job has its item."""
