"""Anthropic's Claude Code."""

from taskyard_node.executors.claude.driver import Config, create

__all__ = ["Config", "create"]
