"""The hosts that a repository's setups have reached on this node. They outlast its environments."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from taskyard._support.durable import write_private
from taskyard_node.sandbox.network.gates import MOST_HOSTS
from taskyard_node.workdir.manager import folder_name

# Counted back from the latest setup, so a repository that is left alone forgets nothing.
_KEPT_SECONDS = 90 * 86_400


class ReachedHosts:
    def __init__(self, root: Path, project: str, location: str) -> None:
        self._file = root / "hosts" / folder_name(project) / f"{folder_name(location)}.json"

    @property
    def is_known(self) -> bool:
        """Whether any setup has been recorded."""
        return self._file.exists()

    def read(self) -> dict[str, float]:
        """Each with the time when it was last reached."""
        with suppress(OSError, ValueError):
            return dict(json.loads(self._file.read_bytes()))
        return {}

    def add(self, hosts: Iterable[str]) -> None:
        """Blocking."""
        now = time.time()
        every = self.read() | dict.fromkeys(hosts, now)
        latest = sorted(every, key=every.__getitem__, reverse=True)[:MOST_HOSTS]
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(
            self._file,
            json.dumps({host: every[host] for host in latest if now - every[host] < _KEPT_SECONDS}),
        )
