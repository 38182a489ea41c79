"""The bridge that runs an OpenPR bot's AI tasks."""
