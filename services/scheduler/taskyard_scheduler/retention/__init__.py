"""Deleting what has outlived its use, in small steps beside the leader's loop."""
