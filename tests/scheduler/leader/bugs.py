"""Bugs to plant in the core. As a program, a scheduler with the one that its argument names."""

import sys

from taskyard_scheduler.core import machine
from taskyard_scheduler.core.dispatch import leases
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.tasks import lifecycle
from taskyard_scheduler.main import main

POISON = 13  # The priority of the tasks that set a bug off.


def poisoned(task):
    return task.scheduling.fields.priority == POISON


def break_function(patch, module, name):
    """It raises after doing its work, so that memory is left half changed."""
    real = getattr(module, name)

    def broken(state, task, *more):
        real(state, task, *more)
        if poisoned(task):
            raise RuntimeError("planted")

    patch(module, name, broken)


def add_listener(patch, listener):
    combined = type(machine._ALL)(**vars(machine._ALL) | {"on_events": (*machine._ALL.on_events, listener)})
    patch(machine, "_ALL", combined)


def broken_listener(state, rows):
    if any(row[4] in FINISHED and poisoned(state.tasks[row[1]]) for row in rows):
        raise RuntimeError("planted")


BUGS = {
    "report": lambda patch: break_function(patch, lifecycle, "complete"),
    "listener": lambda patch: add_listener(patch, broken_listener),
    "placement": lambda patch: break_function(patch, lifecycle, "start"),
    "deadline": lambda patch: break_function(patch, leases, "lose"),
}

if __name__ == "__main__":
    BUGS[sys.argv[1]](setattr)
    sys.exit(main())
