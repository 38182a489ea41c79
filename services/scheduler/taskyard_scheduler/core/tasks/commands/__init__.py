"""The public calls that make or change tasks."""
