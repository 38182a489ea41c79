"""AI participants: agents in the fleet or outside it that take assignments and cast votes."""
