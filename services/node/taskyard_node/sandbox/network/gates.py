"""Which public hosts a confinement may reach: a task's few, or any for a setup, whose hosts are recorded."""

import re
from collections.abc import Callable, Iterable
from ipaddress import ip_address

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import NETWORK_NARROW, NETWORK_OPEN, TaskSpec
from taskyard_common.security.addresses import entry_for
from taskyard_node.config.node import NodeConfig

MOST_HOSTS = 200

_ENTRY = re.compile(
    r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>(?:\*\.)?[a-z0-9_.-]{1,253}))(?::(?P<port>\d{1,5}))?"
)
_NAME = re.compile(r"(\*\.[a-z0-9_-]+\.)?([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
# A task chooses the hosts, and so could choose very many.
_MOST_REFUSED, _MOST_TOLD = 100, 5


def check_host(entry: str) -> str:
    """For `hosts`: a name, `*.` and a domain, or an address, with an optional port."""
    found = _ENTRY.fullmatch(entry.strip().lower())
    host = found["address"] or found["name"] if found else ""
    if found and 0 < int(found["port"] or 1) < 65536 and (_NAME.fullmatch(host) or _is_address(host)):
        return found[0]
    raise ValueError(
        f"has {quoted(entry)}; give a host with no scheme or path, such as "
        '"docs.example.com", "*.example.com" or "example.com:8443"'
    )


def _is_address(host: str) -> bool:
    try:
        return bool(ip_address(host))
    except ValueError:
        return False


def _plain(host: str) -> str:
    return host.lower().removesuffix(".")


class Narrow:
    """One attempt's gate. What is added holds at once, also for processes that are running."""

    def __init__(self, tell: Callable[[str], None], remedy: str) -> None:
        self._tell, self._remedy = tell, remedy
        self._allowed: set[tuple[str, int]] = set()
        self._told: set[str] = set()
        self._expected: set[str] = set()
        # Each with the number of its latest refusal.
        self._refused: dict[str, int] = {}
        self.refusals = 0

    def allow(self, entries: Iterable[str]) -> None:
        for found in filter(None, (_ENTRY.fullmatch(entry.lower()) for entry in entries)):
            self._allowed.add((_plain(found["address"] or found["name"]), int(found["port"] or 0)))

    def expect(self, entries: Iterable[str]) -> None:
        self._expected.update(entries)

    def admits(self, host: str, port: int) -> bool:
        labels = _plain(host).split(".")
        names = [_plain(host), *(".".join(["*", *labels[n:]]) for n in range(1, len(labels)))]
        return any((name, each) in self._allowed for name in names for each in (0, port))

    def refuse(self, host: str, port: int) -> str:
        entry = entry_for(_plain(host), port)
        self.refusals += 1
        if entry in self._refused or len(self._refused) < _MOST_REFUSED:
            self._refused[entry] = self.refusals
        sentence = f"The sandbox blocked {entry}, which is not among this task's hosts. {self._remedy}"
        if entry not in self._told | self._expected and len(self._told) < _MOST_TOLD:
            self._told.add(entry)
            self._tell(sentence)
        return sentence

    def reached(self, host: str, port: int) -> None:
        pass

    def refused_since(self, refusals: int) -> list[str]:
        """As HOST:PORT, latest first: a program tends to stop at the one that it needs."""
        later = [entry for entry, number in self._refused.items() if number > refusals]
        return sorted(later, key=self._refused.__getitem__, reverse=True)


def narrow_for(spec: TaskSpec, config: NodeConfig, tell: Callable[[str], None]) -> Narrow | None:
    """None if the task has the internet."""
    may_open = config.open_network != "never" and not spec.automatic
    is_open = may_open and (spec.network == NETWORK_OPEN or config.open_network == "always")
    if config.isolation == "host" or (spec.network != NETWORK_NARROW and (is_open or not spec.repo)):
        return None
    remedy = "To allow it, add it to `hosts` in taskyard.toml" if spec.repo else "It has --network narrow"
    return Narrow(tell, f"{remedy}, or use --network open" if may_open and spec.repo else remedy)


class Recording:
    """The gate of a setup on unchanged inputs."""

    def __init__(self) -> None:
        self.hosts: list[str] = []

    def admits(self, host: str, port: int) -> bool:
        return True

    def refuse(self, host: str, port: int) -> str:
        raise AssertionError("It admits every host")

    def reached(self, host: str, port: int) -> None:
        if (entry := entry_for(_plain(host), port)) not in self.hosts and len(self.hosts) < MOST_HOSTS:
            self.hosts.append(entry)
