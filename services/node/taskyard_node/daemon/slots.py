"""Starts assignments in the node's slots, and keeps the prefetched ones until a slot is free."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic

from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import FAILURE_CODE_HANDED_BACK
from taskyard_node.attempts.in_process import InProcessAttempt, MissingExecutor, Workers
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.contract import AnyExecutor, InProcessExecutor
from taskyard_node.handlers.factory import open_handler

# After this, another node or a more urgent task is the better use of a prefetched assignment's place.
_LONGEST_WAIT_SECONDS = 0.5


class Slots:
    def __init__(self, resources: NodeResources, executors: Mapping[str, AnyExecutor]) -> None:
        self._resources = resources
        self._in_process = {name: e for name, e in executors.items() if isinstance(e, InProcessExecutor)}
        self._processes = {name: e for name, e in executors.items() if not isinstance(e, InProcessExecutor)}
        self._workers = Workers(resources)
        self.prefetched: OrderedDict[str, Assignment] = OrderedDict()  # By token, the oldest first.
        # When each message with prefetched assignments came, and their tokens.
        self._arrivals: deque[tuple[float, list[str]]] = deque()
        resources.slots = self

    def take(self, assignments: Sequence[Assignment]) -> None:
        arrived = {each.attempt_token: each for each in assignments}
        self.prefetched.update(arrived)
        self.fill()
        if self.prefetched:
            self._arrivals.append((monotonic(), list(arrived)))

    def fill(self) -> None:
        self.give_back_overdue()
        resources, prefetched, waiting = self._resources, self.prefetched, self._workers.waiting
        for _ in range(min(resources.config.slots - len(resources.attempts), len(prefetched))):
            _, assignment = prefetched.popitem(last=False)
            if executor := self._in_process.get(assignment.executor):
                waiting.append(InProcessAttempt(resources, assignment, executor))
            elif process := self._processes.get(assignment.executor):
                resources.spawn(ProcessAttempt(resources, assignment, process, open_handler).run())
            else:
                waiting.append(InProcessAttempt(resources, assignment, MissingExecutor()))
        self._workers.wake()

    def cancel(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            if self.prefetched.pop(token, None):
                self._resources.reports.free_slot()

    def give_back_all(self) -> None:
        self.give_back(list(self.prefetched))

    def give_back_overdue(self) -> None:
        while self._arrivals and monotonic() - self._arrivals[0][0] > _LONGEST_WAIT_SECONDS:
            self.give_back(self._arrivals.popleft()[1])

    def give_back(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            if assignment := self.prefetched.pop(token, None):
                result = self._resources.reports.add_result(assignment.task_id, token, 100)
                result.unstarted, result.failure.code = True, FAILURE_CODE_HANDED_BACK
