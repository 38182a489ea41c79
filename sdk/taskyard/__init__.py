"""The Taskyard client, and what the services share."""

__version__ = "0.1.0"
