"""The routes. `table` lists them all, and the other modules serve those that are more than one RPC."""
