"""Taskyard's tests."""
