"""Ending a service whose memory runs away, before it takes the machine with it."""

import resource
import threading
from contextlib import contextmanager, suppress
from signal import SIGABRT

import psutil

from taskyard._support.limits import MIB

# With this, Python logs every thread's stack at SIGABRT, even from inside a C library.
ENVIRONMENT = {"PYTHONFAULTHANDLER": "1"}
_LOOK_SECONDS = 0.1


@contextmanager
def bounding_memory(services, complain, most):
    """Abort any of `services` that holds more than `most`, and complain with its stacks."""
    done = threading.Event()

    def watch():
        while not done.wait(_LOOK_SECONDS):
            for name, service in list(services.items()):
                with suppress(psutil.Error, ProcessLookupError):
                    process = service.process
                    if process.poll() is None and psutil.Process(process.pid).memory_info().rss > most:
                        complain(f"{name} passed {most // MIB:,} MiB at:\n{_abort(process, service.log)}")

    watching = threading.Thread(target=watch, daemon=True)
    watching.start()
    try:
        yield
    finally:
        done.set()
        watching.join()


def _abort(process, log):
    logged = log.stat().st_size
    resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
    process.send_signal(SIGABRT)
    process.wait()
    return log.read_bytes()[logged:].decode(errors="replace").partition("\nExtension modules:")[0]
