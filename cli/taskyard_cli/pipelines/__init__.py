"""Showing a pipeline, and following it to its end."""
