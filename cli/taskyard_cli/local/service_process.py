"""`python -m taskyard_cli.local.service_process ROLE [WORD...] FD` runs a service for as long as `up` lives.

FD reads a pipe that only `up` writes to, so it ends when `up` does, however that dies.
"""

import os
import runpy
import signal
import sys
import threading
import time

_GRACE_SECONDS = 5
_BRIDGE_PAUSE_SECONDS = 60
_WRONG_USAGE = 2


def _stop_when_orphaned(parent_pipe: int) -> None:
    os.read(parent_pipe, 1)
    # At the second signal a node stops waiting for its tasks.
    for wait in (0.2, _GRACE_SECONDS):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(wait)
    os.killpg(0, signal.SIGKILL)


def _run_bridge(words: list[str]) -> int:
    """A wrong flag stops `up`. A forge that refuses a token must not, and is asked again after a while."""
    from taskyard_common.service.running import EXIT_MISCONFIGURED

    sys.argv[1:] = ["bridge", *words]
    try:
        runpy.run_module("taskyard_cli", run_name="__main__")
    except SystemExit as ending:
        status = int(ending.code or 0)
    if status == 1:
        print(
            f"taskyard up: that bridge starts again in {_BRIDGE_PAUSE_SECONDS} s", file=sys.stderr, flush=True
        )
        time.sleep(_BRIDGE_PAUSE_SECONDS)
    return EXIT_MISCONFIGURED if status == _WRONG_USAGE else status


def main() -> None:
    (role, *words), parent_pipe = sys.argv[1:-1], int(sys.argv[-1])
    del sys.argv[1:]
    os.set_inheritable(parent_pipe, False)
    threading.Thread(target=_stop_when_orphaned, args=[parent_pipe], daemon=True).start()
    if role == "bridge":
        sys.exit(_run_bridge(words))
    runpy.run_module(f"taskyard_{role}", run_name="__main__")


if __name__ == "__main__":
    main()
