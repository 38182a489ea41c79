"""What the leader raises when a bug interrupts a batch, and how it names what may have set the bug off."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.queue import Lane
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.store.base import StoreFailed

Listener = Callable[..., None]


class Suspect(NamedTuple):
    scope: Literal["task", "node", "project", "deadline"]
    key: Any  # A task's or node's id, a project's name, or a deadline's kind and key.


class CallFailed(Exception):
    """A call raised. Its caller has been refused, so it will not come again."""


class FlushFailed(Exception):
    """An early commit raised. The cause can be anywhere in the batch, not only in the current call."""


class ReloadNeeded(Exception):
    """The store was changed without the bookkeeping that keeps memory in step with it."""


class Fault(Exception):
    """An error with its suspects, the most specific first, and the listener that raised it, if one did."""

    def __init__(self, suspects: list[Suspect], listener: Listener | None) -> None:
        super().__init__()
        self.suspects, self.listener = suspects, listener

    def __str__(self) -> str:
        return ", ".join(f"{scope} {key}" for scope, key in dict.fromkeys(self.suspects))


@contextmanager
def blaming(*suspects: Suspect, listener: Listener | None = None) -> Iterator[None]:
    """Turn an error into a Fault. These suspects follow the tasks that the failing code was handling."""
    try:
        yield
    except StoreFailed:
        raise
    except Fault as fault:
        fault.suspects += suspects
        raise
    except Exception as error:
        tasks = [Suspect("task", each.id) for each in _arguments(error) if isinstance(each, TaskRecord)]
        raise Fault([*tasks, *suspects], listener) from error


def nodes_and_projects(error: BaseException) -> Iterator[Suspect]:
    """Those that the failing code was handling."""
    for each in _arguments(error):
        if isinstance(each, Node):
            yield Suspect("node", each.id)
        elif isinstance(each, Project | Lane):
            yield Suspect("project", (each.project if isinstance(each, Lane) else each).name)


def _arguments(error: BaseException) -> Iterator[object]:
    """The arguments of the functions that the error passed through, from the innermost outwards.

    The traceback knows which task placement or a lease's expiry had reached, so the core need not track it.
    """
    if isinstance(error, FlushFailed) and error.__cause__:
        error = error.__cause__
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        names, _, _, values = inspect.getargvalues(frame)
        yield from (values.get(name) for name in names)
