"""Any agent that speaks the Agent Client Protocol."""

from taskyard_node.executors.acp.driver import Config, create

__all__ = ["Config", "create"]
