"""What the function of a `python` executor can learn about its task, and say about it."""

import asyncio
import threading
from collections.abc import Sequence
from contextvars import ContextVar

from taskyard.v1.log_pb2 import LOG_KIND_STDOUT, LogEntry
from taskyard.v1.node_service_pb2 import Dependency
from taskyard.v1.task_pb2 import Progress
from taskyard_node.contract import Call
from taskyard_node.task_io.results import storable

running: ContextVar[tuple[Call, asyncio.AbstractEventLoop, Sequence[Dependency] | None]] = ContextVar("task")


class CurrentTask:
    """Its methods are the same for async and plain functions, and none is awaited."""

    def __init__(
        self, call: Call, loop: asyncio.AbstractEventLoop, dependencies: Sequence[Dependency] | None
    ) -> None:
        self._call, self._loop = call, loop
        assignment = call.assignment
        self.id = assignment.task_id
        self.project = assignment.project
        self.attempt = assignment.attempts
        self.run = assignment.run
        self.amendments = list(assignment.amendments)
        self.dependencies = list(dependencies or assignment.dependencies)

    @property
    def stopped(self) -> bool:
        """A thread cannot be interrupted, so a long plain function should look at this and return."""
        return self._call.stopped

    def log(self, text: str) -> None:
        """Add a line to the task's log."""
        entry = LogEntry(kind=LOG_KIND_STDOUT, text=storable(f"{text}\n"))
        if threading.current_thread() is threading.main_thread():
            self._call.log_now(entry)
        else:
            asyncio.run_coroutine_threadsafe(self._call.log(entry), self._loop).result()

    def progress(self, step: str, percent: float | None = None) -> None:
        whole = None if percent is None else int(percent)
        self._loop.call_soon_threadsafe(self._call.progress, Progress(step=step, percent=whole))


def current_task() -> CurrentTask:
    """The task that the calling function is running for. LookupError outside one."""
    return CurrentTask(*running.get())
