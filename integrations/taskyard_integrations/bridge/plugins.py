"""Finds the trackers that installed packages offer, Taskyard's own among them."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points

from taskyard.errors import invalid
from taskyard_integrations.contract import TrackerPlugin

GROUP = "taskyard.trackers"


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group=GROUP)


def tracker_names() -> list[str]:
    return sorted(_entry_points().names)


def load_plugin(name: str) -> TrackerPlugin:
    """`name` is one of `tracker_names()`. No other tracker's code is imported."""
    entry, *rivals = _entry_points().select(name=name)
    if rivals:
        packages = " and ".join(sorted(map(_package, [entry, *rivals])))
        raise invalid(f"The packages {packages} each offer the tracker {name}: uninstall all but one")
    failed = f"The tracker {name} of the package {_package(entry)} cannot be loaded"
    remedy = "upgrade or uninstall that package"
    try:
        plugin = getattr(entry.load(), "PLUGIN", None)
    except (Exception, SystemExit) as error:
        raise invalid(f"{failed} ({type(error).__name__}: {error}): {remedy}") from error
    if not isinstance(plugin, TrackerPlugin):
        raise invalid(f"{failed} ({entry.value} has no PLUGIN that is a TrackerPlugin): {remedy}")
    return plugin


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
