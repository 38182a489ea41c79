"""The bridge from labelled GitHub issues to pull requests."""

from taskyard_integrations.github.plugin import PLUGIN

__all__ = ["PLUGIN"]
