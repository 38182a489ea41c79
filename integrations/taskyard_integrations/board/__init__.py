"""The bridge to dsh-task-board's version 3 ledger."""
