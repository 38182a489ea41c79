"""A task's life, from its submission to its result."""
