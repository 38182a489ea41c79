"""The operator's package mirrors and CA settings, read from the places where each tool keeps them."""

import os

import structlog

from taskyard.errors import TaskyardError
from taskyard_node.machine.mirrors import cargo, go, java, javascript, python
from taskyard_node.machine.mirrors.settings import Login, Mirrors, Registry, stamp

__all__ = ["Login", "Mirrors", "Registry", "current"]

log = structlog.get_logger()

_READERS = (
    *(python.pip, python.uv, python.poetry),
    *(javascript.npm, javascript.yarn, javascript.bun, javascript.corepack),
    *(cargo.cargo, go.go, java.maven, java.gradle),
)
_latest: Mirrors | None = None


def current() -> Mirrors:
    """As they are now, since tokens are rotated under a running node. Most calls only stat some files."""
    global _latest
    variables, found = dict(os.environ), _latest
    if found and found.variables == variables and all(stamp(p) == was for p, was in found.stamps.items()):
        return found
    found = Mirrors(variables)
    for read in _READERS:
        try:
            read(found)
        except (ValueError, TypeError, AttributeError, LookupError, TaskyardError) as error:
            # The error's own words may quote a password.
            found.problems.append(f"{read.__name__}'s settings cannot be read: check {found.last_read}")
            log.warning("cannot read mirror settings", file=found.last_read, cause=type(error).__name__)
    _latest = found
    return found
