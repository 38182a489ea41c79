"""Amendments for an agent that takes them in the middle of a turn."""

import asyncio
import uuid
from collections.abc import Callable
from typing import Self

from taskyard.v1.log_pb2 import LOG_KIND_PROMPT
from taskyard_node.agents.turn import Turn


class Steering:
    """Sends each with an id. Those that the agent does not confirm go back, and become the next turn."""

    def __init__(self, turn: Turn, send: Callable[[str, str], object]) -> None:
        self._turn, self._send = turn, send
        self.unconfirmed: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._sending = asyncio.create_task(self._send_all())
        return self

    def __exit__(self, *error: object) -> None:
        self._sending.cancel()
        queue = self._turn.run.amendments
        later = [queue.get_nowait() for _ in range(queue.qsize())]
        for text in (*self.unconfirmed.values(), *later):
            queue.put_nowait(text)

    async def confirm(self, message_id: str) -> None:
        if (text := self.unconfirmed.pop(message_id, None)) is not None:
            await self._turn.log(LOG_KIND_PROMPT, text)

    async def _send_all(self) -> None:
        while True:
            text = await self._turn.run.amendments.get()
            self.unconfirmed[message_id := str(uuid.uuid4())] = text
            self._send(message_id, text)
