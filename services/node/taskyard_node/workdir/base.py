"""What the rest of the node sees of a workdir."""

from abc import ABC, abstractmethod
from pathlib import Path

from taskyard.v1.task_pb2 import Checkpoint, Result


class Workdir(ABC):
    """One attempt's folder. Every method raises AttemptFailed, and only `snapshot` may overlap a process.

    The order of use: run `setup` confined, if there is one, and call `setup_finished`. After each turn
    `commit`, run the checks, and `restore` if another turn follows. At the end, `publish`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        #: What the sandbox needs besides `path`: borrowed git objects and mounts, caches, and variables.
        self.readable: list[Path] = []
        self.writable: list[Path] = []
        self.env: dict[str, str] = {}
        #: The operator's shell command that prepares a fresh workdir, or "".
        self.setup = ""
        #: For Evidence.notes.
        self.notes: list[str] = []
        #: Files with conflict markers from merging the dependencies. `commit` refuses while any remain.
        self.conflicts: list[str] = []

    @abstractmethod
    async def setup_finished(self) -> None:
        """Keep the files that the setup command made out of commits."""

    @abstractmethod
    async def commit(self, message: str) -> str:
        """Record the files as one commit on the base, replacing any earlier one. "" in a plain folder."""

    @abstractmethod
    async def restore(self, *, keep_new: bool = False) -> None:
        """Put the files back as the latest commit has them. Ignored files stay, and new ones if asked."""

    @abstractmethod
    async def publish(self) -> Result:
        """Upload the latest commit's patch and bundle. Gives the fields of a Result that describe them."""

    @abstractmethod
    async def snapshot(self) -> Checkpoint:
        """Upload the files as they are. Fills in commit_sha, base_sha and bundle_artifact_id.

        Unchanged files give the same answer again. After `publish` that is the result's commit and bundle.
        """
