"""The amendments that reach a running attempt, in order, each once its files are there."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from taskyard.v1.node_service_pb2 import Amend, Assignment
from taskyard.v1.task_pb2 import Attachment
from taskyard_node.task_io.prompts import joined


class Inbox:
    def __init__(self, assignment: Assignment) -> None:
        self.texts: asyncio.Queue[str] = asyncio.Queue()
        #: How many of the task's amendments were in the assignment, or have been put in `texts`.
        self.received = len(assignment.amendments)
        self._early: dict[int, Amend] = {}
        self._files = list(assignment.spec.attachments)
        self._lacks_files = asyncio.Event()

    def add(self, amend: Amend) -> None:
        if amend.index >= self.received:
            self._early.setdefault(amend.index, amend)
        self._pass_on()

    async def fetch_files(self, fetch: Callable[[Sequence[Attachment]], Awaitable[str]]) -> None:
        """Runs until it is cancelled. `fetch` gives what to tell the agent of them."""
        while await self._lacks_files.wait():
            self._lacks_files.clear()
            if (amend := self._early.get(self.received)) and (new := self._new_files(amend)):
                amend.text = joined(amend.text, await fetch(new))
                self._files += new
            self._pass_on()

    def _new_files(self, amend: Amend) -> list[Attachment]:
        return [each for each in amend.attachments if each not in self._files]

    def _pass_on(self) -> None:
        while amend := self._early.get(self.received):
            if self._new_files(amend):
                self._lacks_files.set()
                return
            self.texts.put_nowait(self._early.pop(self.received).text)
            self.received += 1
