"""Runs a task's processes apart from the node: in a sandbox, in a second container, or on the host."""

from taskyard_node.sandbox.isolation import Isolation

__all__ = ["Isolation"]
