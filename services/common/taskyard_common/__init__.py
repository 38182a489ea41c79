"""What Taskyard's own programs share and a client does not need. It is not an API."""
