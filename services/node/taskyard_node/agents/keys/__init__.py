"""Model credentials stay in the node. An agent gets a placeholder, and an endpoint that swaps it."""
