"""Work on this machine: making the home, running its services, and opening a shell in its sandbox."""
