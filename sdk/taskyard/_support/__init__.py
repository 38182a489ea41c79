"""Limits, and small helpers for times, enums, JSON, files and coroutines."""
