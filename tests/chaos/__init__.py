"""Real processes under steady load and seeded faults. `make chaos` runs it in full."""
