"""Checks of what clients and nodes send, so that the scheduler can trust its form."""
