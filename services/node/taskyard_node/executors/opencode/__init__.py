"""OpenCode."""

from taskyard_node.executors.opencode.driver import Config, create

__all__ = ["Config", "create"]
