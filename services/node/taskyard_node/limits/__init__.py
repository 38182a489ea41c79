"""Keeps a task from using up its node's memory, processes or disk, and a faulty node from taking work."""
