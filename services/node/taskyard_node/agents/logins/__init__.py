"""An executor's one login. Tasks borrow its access tokens, and only the node has it renewed."""
