"""What a secret may be called, in the API and in taskyard.toml."""

import re

MOST_IN_REPOSITORY = 50

_RESERVED = re.compile(r"TASKYARD_\w*|PATH|HOME|PWD|TMPDIR")


def check_secret_name(name: str) -> str:
    """The ValueError leaves the name out, which may be a value in the wrong place."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise ValueError(
            "cannot name a variable; use up to 100 letters, digits and underscores, no digit first"
        )
    if _RESERVED.fullmatch(name):
        raise ValueError("is a variable that Taskyard sets; choose another")
    return name
