"""Taking a task over in the user's own agent, outside any sandbox."""
