"""Each project's figures over time."""
