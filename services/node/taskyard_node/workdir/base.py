"""What the rest of the node sees of a workdir."""

from abc import ABC, abstractmethod
from pathlib import Path

from taskyard.v1.task_pb2 import Checkpoint, Result


class Workdir(ABC):
    """One attempt's folder. Every method raises AttemptFailed, and only `snapshot` may overlap an agent.

    The order of use: `commit` after each turn, and `publish` at the end.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        #: For Evidence.notes.
        self.notes: list[str] = []
        #: For an agent that goes on from a checkpoint: what became of the git work that was under way.
        self.resumed = ""
        #: Files with conflict markers from merging the dependencies. `commit` refuses while any remain.
        self.conflicts: list[str] = []
        #: What the latest commit lacks of the task's work, such as a stash.
        self.left_aside: list[str] = []
        #: What the latest snapshot had to leave out.
        self.unsaved = ""
        #: For Checkpoint.branch.
        self.head_branch = ""

    @abstractmethod
    async def commit(self, prompt: str, answer: str = "") -> str:
        """Record the task's commits and one more for what it left. Returns the last; "" in a plain folder."""

    @abstractmethod
    async def has_changed(self) -> bool:
        """Whether the files differ both from how the run found them and from the latest commit."""

    @abstractmethod
    async def publish(self) -> Result:
        """Upload the latest commit's patch and bundle. Returns the fields of a Result that describe them."""

    @abstractmethod
    async def snapshot(self) -> Checkpoint:
        """Upload the files as they are. Fills in commit_sha, base_sha, start_sha and bundle_artifact_id.

        Unchanged files give the same answer again. After `publish` that is the result's commit and bundle.
        """
