"""Checkouts of a commit, and the pool that reuses them."""
