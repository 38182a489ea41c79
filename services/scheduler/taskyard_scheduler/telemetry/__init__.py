"""The scheduler's logs, metrics and traces. They watch what is committed, and decide nothing."""
