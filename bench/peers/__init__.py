"""The workloads that Taskyard and its peers run, and an adapter for each system."""
