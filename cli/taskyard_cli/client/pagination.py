"""The start of a log that is listed newest first."""

from contextlib import aclosing
from typing import Any

from taskyard import AsyncClient
from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard_cli.output.printing import note
from taskyard_cli.parsing.flags import Bounded, option

limit_option = option(
    "--limit -n", "N", "The most to show: 50 if absent, 0 for all.", type=Bounded(0), default=50
)


async def first(client: AsyncClient, request: Any, field: str, limit: int) -> list[Any]:
    request.page_size = min(limit + 1, MAX_PAGE_SIZE) if limit else MAX_PAGE_SIZE
    found: list[Any] = []
    async with aclosing(client.pages(request, field)) as items:
        async for item in items:
            if len(found) == limit > 0:
                note(f"These are the newest {limit:,}. --limit 0 shows all.", "dim")
                break
            found.append(item)
    return found
