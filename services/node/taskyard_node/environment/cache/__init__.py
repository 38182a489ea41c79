"""What is kept for later tasks: prepared environments and tools' caches."""
