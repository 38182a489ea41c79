"""Starts the services' processes."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence


class Children(dict[str, "subprocess.Popen[bytes]"]):
    """The latest process of each role, in the order that they first started."""

    def __init__(self, roles: Mapping[str, Sequence[str]]) -> None:
        """By role, the arguments of `service_process`."""
        self._roles = roles
        self._parent_pipe, self._held_open = os.pipe()
        for role in roles:
            self.start(role)

    def start(self, role: str) -> None:
        # -P keeps the working directory, which is usually someone's repository, off the import path.
        program = [sys.executable, "-P", "-m", "taskyard_cli.local.service_process"]
        self[role] = subprocess.Popen(
            [*program, *self._roles[role], str(self._parent_pipe)],
            stdin=subprocess.DEVNULL,
            pass_fds=[self._parent_pipe],
            start_new_session=True,  # Ctrl-C reaches only `up`, which chooses the order.
        )
