"""Tasks' folders, and all of the node's git work."""

from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.config import RepositoryConfig
from taskyard_node.workdir.repository import RepositoryWorkdir
from taskyard_node.workdir.workdirs import Workdirs

__all__ = ["RepositoryConfig", "RepositoryWorkdir", "Workdir", "Workdirs"]
