"""An executor's one login, which only the node has renewed."""
