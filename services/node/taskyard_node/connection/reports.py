"""What the node has to tell the scheduler, and what it must repeat until it is heard."""

from collections.abc import Iterable

from taskyard.v1.node_service_pb2 import AttemptResult, AttemptUpdate, ConnectRequest
from taskyard_common.service.outbox import Outbox
from taskyard_node.storage.state import StateFolder
from taskyard_node.task_io.results import storable


class Reports:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self.unacknowledged = {result.attempt_token: result for result in state.saved_results()}
        self._saved = set(self.unacknowledged)
        self.outbox: Outbox[ConnectRequest] | None = None
        self.claiming = True
        self.completed = 0
        self._fault = ""

    def open_stream(self) -> Outbox[ConnectRequest]:
        self.outbox = Outbox(ConnectRequest)
        if self._fault:
            self.outbox.batch().fault = self._fault
        for result in self.unacknowledged.values():
            self.outbox.batch(result.ByteSize()).results.append(result)
        return self.outbox

    def close_stream(self) -> None:
        self.outbox = None

    def batch(self, size: int = 0) -> ConnectRequest:
        """The next message. Without a stream it goes nowhere, since a new stream restates everything."""
        return ConnectRequest() if self.outbox is None else self.outbox.batch(size)

    def update(self, update: AttemptUpdate) -> None:
        self.batch(update.ByteSize()).updates.append(update)

    def add_result(self, task_id: str, token: str, size: int) -> AttemptResult:
        """A result to fill in before the next await. The claim for its slot travels with it."""
        outbox = self.outbox
        batch = ConnectRequest() if outbox is None else outbox.batch(size)
        batch.claim += self.claiming
        result = self.unacknowledged[token] = batch.results.add(task_id=task_id, attempt_token=token)
        return result

    def set_fault(self, fault: str) -> None:
        self._fault = self.batch().fault = storable(fault)

    def free_slot(self) -> None:
        if self.claiming:
            self.batch().claim += 1

    def mark_saved(self, token: str) -> None:
        self._saved.add(token)

    def forget(self, tokens: Iterable[str]) -> None:
        unacknowledged, saved = self.unacknowledged, self._saved
        for token in tokens:
            unacknowledged.pop(token, None)
            if token in saved:
                saved.remove(token)
                self._state.forget_result(token)
