"""An operator's `caches`. Each is two folders, so that no check sees what an agent wrote in one."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from taskyard_node.storage.disk import Disk
from taskyard_node.storage.folders import copy_missing
from taskyard_node.workdir.manager import folder_name


class Caches:
    def __init__(
        self, disk: Disk, project: str, location: str, names: Sequence[str], stack: ExitStack
    ) -> None:
        # Tasks can write to a cache, so projects do not share one.
        own = Path(folder_name(project), folder_name(location))
        self._agents, self.trusted = disk.root / "caches" / own, disk.root / "setup-caches" / own
        #: By variable: what agents write, and what only a setup on unchanged inputs does.
        self.of_agents = {name: self._agents / name for name in names}
        self.of_setup = {name: self.trusted / name for name in names}
        #: New whenever the folders are, since an environment may rest on what its setup put there.
        self.generation = ""
        if not names:
            return
        for folder in (*self.of_agents.values(), *self.of_setup.values()):
            folder.mkdir(parents=True, exist_ok=True)
        for folder in (self._agents, self.trusted):
            stack.enter_context(disk.using(folder))
        if not (file := self.trusted / ".generation").exists():
            file.write_text(uuid.uuid4().hex)
        self.generation = file.read_text()

    def share_with_agents(self, environment: Path) -> None:
        """Give agents what this environment's setup has cached. Blocking."""
        if self.of_agents and not (mark := self._agents / f".has-{environment.name}").exists():
            for name, folder in self.of_setup.items():
                copy_missing(folder, self.of_agents[name])
            mark.touch()
