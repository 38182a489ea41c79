"""The bridge to Gitea and Forgejo."""

from taskyard_integrations.gitea.plugin import PLUGIN

__all__ = ["PLUGIN"]
