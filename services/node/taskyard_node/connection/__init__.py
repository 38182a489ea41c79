"""What the node sends to a gateway and fetches from it: results, logs and artifacts."""
