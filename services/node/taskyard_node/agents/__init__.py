"""What the executors of AI agents share."""
