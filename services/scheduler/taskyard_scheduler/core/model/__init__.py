"""The data that the leader holds in memory, and the tables of statuses and phases."""
