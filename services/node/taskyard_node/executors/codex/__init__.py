"""OpenAI's Codex CLI."""

from taskyard_node.executors.codex.driver import Config, create

__all__ = ["Config", "create"]
