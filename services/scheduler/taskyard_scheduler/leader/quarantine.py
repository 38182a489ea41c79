"""What the scheduler remembers of its faults across reloads, so that none can repeat without end.

A half-applied batch cannot be undone, so every fault costs a reload. The first starts safe mode, where the
next has suspects. Each further fault then takes one more measure, against the most specific suspect.
"""

import math
from collections import Counter

import structlog

from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.leader.faults import CallFailed, Fault, Listener, ReloadNeeded, Suspect
from taskyard_scheduler.store.base import StoreFailed

log = structlog.get_logger()

_SECONDS = 900
# A reload extends every lease to 2.5 times its length, and safe mode must still be on when one runs out.
_LEASES = 3
# A batch of like tasks would otherwise cost a reload for each.
MOST_FAILED_TASKS = 5


class Quarantine:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.until = -math.inf
        # Set once a fault has had no suspects, as when the database rejects a row.
        self.commit_each_input = False
        # By id, the tasks to fail, each with the listeners that raised when told of that.
        self.tasks_to_fail: dict[str, set[Listener]] = {}
        # Tasks that could not be failed in the usual way. True until that is tried by force.
        self.tasks_to_force: dict[str, bool] = {}
        # Nodes that are refused, projects whose tasks do not start, and deadlines that do not fire.
        self.suspended: set[Suspect] = set()
        self._failed_tasks = Counter[str]()
        self._fault: Fault | None = None

    def is_active(self, now: float) -> bool:
        return now < self.until

    def record(self, error: Exception, state: State) -> None:
        """Note why a leader has ended. Its state is about to be discarded."""
        if isinstance(error, CallFailed | ReloadNeeded | StoreFailed):
            return
        if not self.is_active(state.now):
            self._reset()
        elif isinstance(error, Fault):
            # A copy, since the traceback would keep the whole state alive while the next one loads.
            self._fault = Fault(error.suspects, error.listener)
        else:
            self.commit_each_input = True
        self.until = state.now + max(_SECONDS, _LEASES * state.policy.lease_seconds)

    def choose_measure(self, state: State) -> None:
        """Needs the reloaded state, since a task that the failed batch created does not exist."""
        fault, self._fault = self._fault, None
        if fault is None:
            return
        for suspect in fault.suspects:
            if suspect.scope == "task":
                task = reads.match(state, suspect.key, None)
                if task is not None and task.id not in self.tasks_to_force:
                    self._escalate(task, fault.listener)
                    return
            elif suspect not in self.suspended:
                self._suspend(suspect)
                if suspect.scope == "deadline" and suspect.key[0] == "lease":
                    self._fail_attempts_of(state, suspect.key[1])
                return

    def _escalate(self, task: TaskRecord, listener: Listener | None) -> None:
        if task.id not in self.tasks_to_fail:
            self.tasks_to_fail[task.id] = set()
            self._failed_tasks[task.project.name] += 1
            if self._failed_tasks[task.project.name] == MOST_FAILED_TASKS:
                self._suspend(Suspect("project", task.project.name))
        elif listener is not None:
            self.tasks_to_fail[task.id].add(listener)
        else:
            del self.tasks_to_fail[task.id]
            self.tasks_to_force[task.id] = True

    def _suspend(self, suspect: Suspect) -> None:
        self.suspended.add(suspect)
        log.error("quarantined", **{str(suspect.scope): suspect.key})

    def _fail_attempts_of(self, state: State, node_id: str) -> None:
        """With its lease suspended, nothing else would end the attempts of a node that has vanished."""
        if node := state.nodes.get(node_id):
            self.tasks_to_fail |= {task.id: set() for task in node.running.values()}
