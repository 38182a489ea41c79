"""Sending a project's events to webhooks."""
