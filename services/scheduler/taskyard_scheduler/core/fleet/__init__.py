"""Which nodes are known, and which accounts and logins are parked."""
