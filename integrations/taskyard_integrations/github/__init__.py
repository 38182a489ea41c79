"""The bridge from labelled GitHub issues to pull requests."""
