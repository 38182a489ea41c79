"""Asking a task's user: the open question, the agent's two tools, and questions in prose."""
