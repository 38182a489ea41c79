"""What the scheduler remembers, on SQLite or PostgreSQL."""
