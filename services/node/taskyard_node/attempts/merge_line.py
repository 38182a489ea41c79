"""The deliveries to one branch that run on this node together, in the order in which they were assigned."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import STAGE_DELIVER, Receipt
from taskyard_node.contract import AttemptFailed


class CheckedAhead(NamedTuple):
    #: All that decides how the checks end. The outcome counts only for a turn that has the same.
    subject: object
    receipt: Receipt
    failed: AttemptFailed | None


class Place:
    """One delivery's place. It says what it expects to land, so that those behind it can check on top."""

    def __init__(self, assignment: Assignment, line: list["Place"]) -> None:
        spec = assignment.spec
        self.task_id = assignment.task_id
        self._rights = (spec.repo, spec.network, spec.automatic)
        self._line, self._ahead = line, line[:]
        self._changed: asyncio.Event = line[0]._changed if line else asyncio.Event()
        self._is_decided = self._has_left = self.has_landed = False
        self.work: Dependency | None = None
        self.checked: CheckedAhead | None = None
        #: Whether what runs now, and whether anything so far, has work in it that has not landed.
        self.is_checking_ahead = self.has_checked_ahead = False
        line.append(self)

    def ahead(self) -> list["Place"]:
        return [each for each in self._ahead if not each._has_left]

    def basis(self) -> list["Place"]:
        """Those before it that have landed or expect to."""
        return [each for each in self._ahead if each.work]

    def can_check_ahead(self) -> bool:
        """Work that has not landed may run only with the rights of its own delivery."""
        return all(each._is_decided and each._rights == self._rights for each in self.ahead())

    def expect(self, work: Dependency | None, *, is_decided: bool = True) -> None:
        self.work, self._is_decided = work, is_decided
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    def leave(self) -> None:
        self._line.remove(self)
        self._has_left, self._ahead = True, []
        self.expect(self.work if self.has_landed else None)


class MergeLines:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, str], list[Place]] = {}

    def join(self, assignment: Assignment) -> Place | None:
        """None for a task that lands nothing."""
        spec = assignment.spec
        if spec.step.stage != STAGE_DELIVER or spec.step.preview:
            return None
        self._lines = {key: line for key, line in self._lines.items() if line}
        return Place(assignment, self._lines.setdefault((assignment.project, spec.concurrency_key), []))
