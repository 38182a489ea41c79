"""How the client reaches a gateway: channels, calls, submissions and files."""
