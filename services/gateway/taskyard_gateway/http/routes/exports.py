"""Tasks and events as a file of JSON lines or CSV."""

from collections.abc import Sequence
from typing import Any

from taskyard.errors import invalid, quoted
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import ExportTasksResponse
from taskyard_common import export
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import offload
from taskyard_gateway.http.plumbing.streams import attachment, begin, follow, write

MEDIA = ("application/x-ndjson", "text/csv")


class _Export:
    """The answer begins with the first rows, so that a refusal still gets its status."""

    def __init__(self, exchange: Exchange, kind: type[Task] | type[Event]) -> None:
        wanted = "csv" if "text/csv" in exchange.http.headers.get("accept", "") else "jsonl"
        wanted = exchange.option("format").lower() or wanted
        if wanted not in export.MEDIA_TYPES:
            raise invalid(f"There is no format {quoted(wanted)}: use jsonl or csv")
        self._exchange, self._kind, self._form = exchange, kind, wanted

    async def add(self, rows: Sequence[Any], size: int, more: bool = True) -> None:
        to_json = self._exchange.writer_for(self._kind)
        text = await offload(size, lambda: export.rows(rows, self._form, to_json))
        if not self._exchange.streaming:
            name = f"{self._kind.__name__.lower()}s.{self._form}"
            await begin(self._exchange, export.MEDIA_TYPES[self._form], attachment(name))
            text = export.header(self._kind, self._form) + text
        await write(self._exchange, text.encode(), more)


async def tasks(exchange: Exchange) -> None:
    request, file = exchange.from_url(), _Export(exchange, Task)

    async def take(response: ExportTasksResponse) -> None:
        await file.add(response.tasks, response.ByteSize())

    await exchange.while_connected(follow(exchange, request, take))
    await file.add([], 0, more=False)


async def events(exchange: Exchange) -> None:
    request, file = exchange.from_url(), _Export(exchange, Event)

    async def pages() -> None:
        while not exchange.streaming or request.page_token:
            exchange.grant = exchange.handlers.access.authenticate(exchange.secret)
            page = await exchange.call(request)
            request.page_token = page.next_page_token
            await file.add(page.events, page.ByteSize())

    await exchange.while_connected(pages())
    await file.add([], 0, more=False)
