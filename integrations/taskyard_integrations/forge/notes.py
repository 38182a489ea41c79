"""What a bridge remembers of a pull request. The scheduler keeps it, as JSON."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from taskyard.v1.pull_request_service_pb2 import PullRequestRecord, PullRequestTask

Kind: TypeAlias = Literal["ci", "review", "mention", "conflict"]


class Round(BaseModel):
    """A follow-up that has not been reported yet."""

    kind: Kind
    # In the order of their numbers in the prompt.
    threads: list[str] = []


class Notes(BaseModel):
    # The forge's poll, and the newest event of any task, as of the last turn.
    mark: str = ""
    last_event: int = 0
    renewals: int = 0
    # For each ended task that has been dealt with, the event that ended it.
    settled: dict[str, int] = {}
    # The task whose work the pull request was opened with, and the one whose work was pushed last.
    first: str = ""
    pushed: str = ""
    # The task that its title and text tell of, where `first` is a follow-up of that.
    began: str = ""
    # The task that was rebased onto a person's commits. Its verdict covers what the rebase's does not.
    caught_up: str = ""
    # The branch's head as last seen, and whether anyone else has ever moved it.
    head: str = ""
    shared: bool = False
    has_ci: bool = False
    # The reviews and comments that have been acted on, and the same for the present head's faults.
    answered: list[str] = []
    tried: list[str] = []
    round: Round | None = None
    # Why the latest work is not on the branch.
    problem: str = ""
    # Where the caps count from.
    rounds_before: int = 0
    cost_before: float = 0

    @classmethod
    def of(cls, record: PullRequestRecord) -> "Notes":
        return cls.model_validate_json(record.notes or "{}")

    def is_settled(self, task: PullRequestTask) -> bool:
        return self.settled.get(task.id) == task.last_event


def last_event(record: PullRequestRecord) -> int:
    return max(each.last_event for each in record.tasks)
