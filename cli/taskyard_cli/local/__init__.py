"""An installation on this machine: making its home, and running its three processes."""
