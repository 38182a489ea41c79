"""The bridge that runs an OpenPR bot's AI tasks."""

from taskyard_integrations.openpr.plugin import PLUGIN

__all__ = ["PLUGIN"]
