"""The start of a log that is listed newest first."""

from contextlib import aclosing
from typing import Any

from google.protobuf.message import Message

from taskyard import AsyncClient
from taskyard_cli.output.printing import note
from taskyard_cli.parsing.flags import Bounded, option

limit_option = option(
    "--limit -n", "N", "The most to show: 50 if absent, 0 for all.", type=Bounded(0), default=50
)


async def first(client: AsyncClient, request: Message, field: str, limit: int) -> list[Any]:
    found: list[Any] = []
    async with aclosing(client.pages(request, field)) as items:
        async for item in items:
            if len(found) == limit > 0:
                note(f"These are the newest {limit:,}. --limit 0 shows all.", "dim")
                break
            found.append(item)
    return found
