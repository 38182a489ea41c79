"""The bridge to dsh-task-board's version 3 ledger."""

from taskyard_integrations.board.plugin import PLUGIN

__all__ = ["PLUGIN"]
