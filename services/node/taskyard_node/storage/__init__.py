"""The node's own disk: its state folder, its disk budget, and helpers for paths and folders."""
