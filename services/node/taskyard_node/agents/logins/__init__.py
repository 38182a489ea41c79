"""An executor's one login. Tasks get copies of its access tokens, and only the node has it renewed."""
