"""What is built on tasks. Each feature owns its commands, its documents and its memory."""
