"""Which nodes have a repository's environment prepared. Heartbeats say it again, so it is not stored."""

from collections.abc import Iterable

# A project and a repository.
Key = tuple[str, str]

MOST_PER_NODE = 100


class WarmNodes:
    def __init__(self) -> None:
        self._nodes: dict[Key, dict[str, None]] = {}
        self._keys: dict[str, set[Key]] = {}

    def nodes(self, key: Key) -> Iterable[str]:
        return self._nodes.get(key, ())

    def add(self, node_id: str, key: Key) -> None:
        self._keys.setdefault(node_id, set()).add(key)
        self._nodes.setdefault(key, {})[node_id] = None

    def replace(self, node_id: str, keys: Iterable[Key] = ()) -> None:
        for key in self._keys.pop(node_id, ()):
            del self._nodes[key][node_id]
            if not self._nodes[key]:
                del self._nodes[key]
        for key in keys:
            self.add(node_id, key)
