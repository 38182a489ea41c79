"""Tasks' folders, and all of the node's git work."""

from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.manager import Workdirs
from taskyard_node.workdir.repository import RepositoryWorkdir

__all__ = ["RepositoryWorkdir", "Workdir", "Workdirs"]
