"""Signed HTTP requests to webhooks."""
