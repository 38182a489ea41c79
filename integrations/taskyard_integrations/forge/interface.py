"""What the loop needs of a forge, for one repository."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from taskyard_integrations.contract import Job


@dataclass(frozen=True)
class Repository:
    default_branch: str
    # The account that the bridge acts as.
    login: str
    # The addresses that people clone it from.
    urls: Sequence[str]


@dataclass(frozen=True)
class IssueJob(Job):
    """One labelling of an issue."""

    # The forge's own name for the issue.
    node_id: str
    number: int
    title: str
    body: str
    # The labels to remove. This job's own is last: removed sooner, an older label would become a new job.
    labels: tuple[str, ...]
    pipeline: bool
    labeller: str  # Empty unless a person is known to have done it.
    edited: bool


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    title: str
    body: str
    base: str  # A branch.


@dataclass(frozen=True)
class Comment:
    id: int
    # Empty for a deleted account. An app's ends in "[bot]".
    author: str
    body: str


@dataclass(frozen=True)
class LineComment(Comment):
    # The same for all comments of a thread. Only the forge reads it.
    thread: str
    path: str
    line: int
    hunk: str


@dataclass(frozen=True)
class Review(Comment):
    state: Literal["approved", "changes_requested", "commented", "dismissed"]
    comments: Sequence[LineComment]


@dataclass(frozen=True)
class CiJob:
    name: str
    state: Literal["pending", "passed", "failed"]
    # What the job says of itself.
    summary: str
    # How the forge finds its log.
    handle: str = ""


class Issues(ABC):
    """The issues that bear the bridge's labels."""

    @abstractmethod
    async def scan(self) -> list[IssueJob]: ...

    @abstractmethod
    async def current(self, job: IssueJob) -> IssueJob | None:
        """The job as it is now, unless it has been withdrawn or replaced."""

    @abstractmethod
    async def unlabel(self, job: IssueJob, label: str) -> None: ...


class Forge(ABC):
    """Lists are oldest first. An error is UNAVAILABLE if the same call may work later."""

    name: str
    issues: Issues
    # The folders whose files CI runs with the repository's secrets.
    workflow_folders: Sequence[str]

    def poll_interval(self) -> float:
        """The least time between polls, where the forge asks for one."""
        return 0

    @abstractmethod
    async def open(self) -> Repository:
        """Check the address and the credentials."""

    @abstractmethod
    async def has_branch(self, name: str) -> bool: ...

    @abstractmethod
    async def git_token(self) -> str: ...

    @abstractmethod
    async def may_write(self, login: str) -> bool: ...

    @abstractmethod
    async def comments(self, number: int) -> list[Comment]:
        """Of an issue, or of a pull request's conversation."""

    @abstractmethod
    async def comment(self, number: int, body: str) -> int:
        """Gives its id."""

    @abstractmethod
    async def edit_comment(self, id: int, body: str) -> None: ...

    @abstractmethod
    async def delete_comment(self, id: int) -> None: ...

    @abstractmethod
    async def poll(self, numbers: Collection[int]) -> dict[int, str]:
        """For each pull request, a text that changes when it is worth reading. This has to be cheap."""

    @abstractmethod
    async def recent_pulls(self) -> list[Pull]:
        """The open ones that have changed last."""

    @abstractmethod
    async def pull(self, number: int) -> Pull: ...

    @abstractmethod
    async def open_pull_of(self, branch: str) -> Pull | None: ...

    @abstractmethod
    async def create_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull: ...

    @abstractmethod
    async def edit_pull(self, number: int, body: str) -> None: ...

    @abstractmethod
    async def reviews(self, number: int) -> list[Review]:
        """Those that have been submitted."""

    @abstractmethod
    async def reply(self, number: int, thread: str, body: str) -> None: ...

    @abstractmethod
    async def delete_reply(self, number: int, review: int, id: int) -> None: ...

    @abstractmethod
    async def jobs(self, commit: str) -> list[CiJob]:
        """The latest run of each."""

    @abstractmethod
    async def log(self, job: CiJob) -> str:
        """The end of its log, or nothing if the forge does not give it."""
