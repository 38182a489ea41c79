"""Matching tasks to nodes: placement, leases, the node stream, and the reasons why a task waits."""
