"""Batch files: YAML, JSON, JSON Lines and CSV become task specs, and every error names its line."""
