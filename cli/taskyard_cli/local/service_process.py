"""`python -m taskyard_cli.local.service_process ROLE FD` runs a service for as long as `taskyard up` lives.

FD reads a pipe that only `up` writes to, so it ends when `up` does, however that dies.
"""

import os
import runpy
import signal
import sys
import threading
import time

_GRACE_SECONDS = 5


def _stop_when_orphaned(parent_pipe: int) -> None:
    os.read(parent_pipe, 1)
    # At the second signal a node stops waiting for its tasks.
    for wait in (0.2, _GRACE_SECONDS):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(wait)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    role, parent_pipe = sys.argv[1], int(sys.argv[2])
    del sys.argv[1:]
    os.set_inheritable(parent_pipe, False)
    threading.Thread(target=_stop_when_orphaned, args=[parent_pipe], daemon=True).start()
    runpy.run_module(f"taskyard_{role}", run_name="__main__")


if __name__ == "__main__":
    main()
