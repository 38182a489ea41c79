"""Restores the parts of manifests and build files that decide how checks run."""
