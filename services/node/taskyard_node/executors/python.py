"""Calls a function of the operator's own, inside the node, with the TaskSpec."""

import asyncio
import contextvars
import inspect
import json
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import Field

from taskyard.errors import invalid
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LogEntry
from taskyard.v1.node_service_pb2 import AttemptResult
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, Result, TaskSpec
from taskyard_node.context import running
from taskyard_node.contract import AttemptFailed, Call, ExecutorConfig, InProcessExecutor
from taskyard_node.task_io.results import set_data, storable


class Config(ExecutorConfig):
    function: str = Field(description="MODULE:NAME")


class Function(InProcessExecutor):
    def __init__(self, function: Callable[[TaskSpec], Any]) -> None:
        self._function = function if inspect.iscoroutinefunction(function) else partial(_Threads(), function)
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, call: Call) -> str | AttemptResult:
        assignment = call.assignment
        if self._loop is None:  # Asking asyncio each time costs a system call.
            self._loop = asyncio.get_running_loop()
        paged = await call.dependencies() if assignment.dependencies_page_token else None
        running.set((call, self._loop, paged))
        try:
            value = await self._function(assignment.spec)
            return value if type(value) is str else _report(value)
        except AttemptFailed:
            raise
        except (Exception, SystemExit) as error:
            call.log_now(LogEntry(kind=LOG_KIND_STDERR, text=storable(traceback.format_exc())))
            message = storable(f"{type(error).__name__}: {error}")
            raise AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, message) from None


def _report(value: object) -> str | AttemptResult:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, Result):
        return AttemptResult(result=value)
    output = storable(json.dumps(value, ensure_ascii=False, allow_nan=False))
    if not isinstance(value, dict | list):
        return output
    report = AttemptResult(result=Result(output=output))
    set_data(report.result, json.loads(output))
    return report


class _Threads:
    """Unlike a ThreadPoolExecutor's, its threads never keep the node from exiting, and a function
    that outlives its attempt never makes another wait."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    async def __call__(self, function: Callable[[TaskSpec], Any], spec: TaskSpec) -> Any:
        future: Future[Any] = Future()
        self._jobs.put((future, partial(contextvars.copy_context().run, function, spec)))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        value = await asyncio.wrap_future(future)
        return await value if inspect.isawaitable(value) else value

    def _work(self) -> None:
        while True:
            future, job = self._jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except StopIteration as error:  # asyncio refuses to carry this one.
                    future.set_exception(RuntimeError(repr(error)))
                except BaseException as error:
                    future.set_exception(error)
            del future, job
            self._idle.release()


def create(name: str, config: Config, folder: Path) -> Function:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function = resolve_name(config.function)
        if not callable(function):
            raise TypeError("it is not a function")
    except Exception as error:
        raise invalid(
            f"Executor {name} cannot load {config.function!r} ({type(error).__name__}: {error}): write it as "
            "MODULE:NAME, with the module installed or in the node's working directory"
        ) from None
    return Function(function)
