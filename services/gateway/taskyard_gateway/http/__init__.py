"""The HTTP face: REST, server-sent events, the polling node protocol and the console. Start at routes.py."""
