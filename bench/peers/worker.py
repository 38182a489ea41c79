"""A peer's worker, in a process of its own."""

import inspect
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

from bench.peers.board import VARIABLE
from tests.support.programs import ROOT


@contextmanager
def worker(folder: Path, board: Path, work: Callable[[], object]) -> Iterator[int]:
    """The id of a process that runs `work`, on uvloop if it is async."""
    # Nothing is inherited, so that variables set for a real installation cannot draw the worker there.
    environment = {VARIABLE: str(board), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", __name__]
    streams = {"stdin": subprocess.PIPE, "stdout": sys.stderr}
    with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
        try:
            with process.stdin:
                pickle.dump(work, process.stdin)
            yield process.pid
        finally:
            process.kill()


if __name__ == "__main__":
    work = pickle.load(sys.stdin.buffer)
    if inspect.iscoroutine(outcome := work()):
        uvloop.run(outcome)
