"""Exports, artifacts and patches. Each is an attachment that a browser will not show or run."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import quote

from starlette.responses import Response

from taskyard import export
from taskyard.errors import invalid, not_now, quoted
from taskyard.limits import CHUNK_BYTES, MAX_ARTIFACT_BYTES
from taskyard.v1 import artifact_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import ExportTasksResponse
from taskyard_gateway.http import bodies, tasks
from taskyard_gateway.http.exchange import Exchange
from taskyard_gateway.http.replies import Refused, convert, redactor
from taskyard_gateway.http.streams import begin, follow, write

BINARY = "application/octet-stream"
EXPORTS = ("application/x-ndjson", "text/csv")

_RANGE = re.compile(r"bytes=([0-9]{1,15})-")
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9._-]")


def _attachment(name: str) -> dict[str, str]:
    name = name.rpartition("/")[2]
    plain = _UNSAFE_IN_NAME.sub("_", name)
    return {
        "content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}",
        "cross-origin-resource-policy": "same-origin",
    }


class _Export:
    """The answer begins with the first rows, so that a refusal still gets its status."""

    def __init__(self, exchange: Exchange, kind: type[Task] | type[Event]) -> None:
        wanted = "csv" if "text/csv" in exchange.http.headers.get("accept", "") else "jsonl"
        wanted = exchange.option("format").lower() or wanted
        if wanted not in export.MEDIA_TYPES:
            raise invalid(f"There is no format {quoted(wanted)}: use jsonl or csv")
        self._exchange, self._kind, self._form = exchange, kind, wanted

    async def add(self, rows: Sequence[Any], size: int, more: bool = True) -> None:
        def render() -> str:
            for row in rows:
                redactor.message(row)
            return export.rows(rows, self._form)

        text = await convert(size, render)
        if not self._exchange.streaming:
            name = f"{self._kind.__name__.lower()}s.{self._form}"
            await begin(self._exchange, export.MEDIA_TYPES[self._form], _attachment(name))
            text = export.header(self._kind, self._form) + text
        await write(self._exchange, text.encode(), more)


async def export_tasks(exchange: Exchange) -> None:
    request, file = exchange.from_url(), _Export(exchange, Task)

    async def take(response: ExportTasksResponse) -> None:
        await file.add(response.tasks, response.ByteSize())

    await exchange.while_wanted(follow(exchange, request, take))
    await file.add([], 0, more=False)


async def export_events(exchange: Exchange) -> None:
    request, file = exchange.from_url(), _Export(exchange, Event)

    async def pages() -> None:
        while not exchange.streaming or request.page_token:
            exchange.grant = exchange.handlers.access.authenticate(exchange.secret)
            page = await exchange.call(request)
            request.page_token = page.next_page_token
            await file.add(page.events, page.ByteSize())

    await exchange.while_wanted(pages())
    await file.add([], 0, more=False)


async def artifact(exchange: Exchange) -> None:
    await _download(exchange, exchange.from_url())


async def diff(exchange: Exchange) -> None:
    request = exchange.from_url()
    task = await tasks.get(exchange, request.id, request.project)
    if not task.result.commit_sha:
        raise not_now(f"Task {task.id[:8]} has made no commit, and so no patch: see its status")
    name = f"{task.id[:8]}.patch"
    if id := task.result.patch_artifact_id:
        await _download(exchange, api.DownloadArtifactRequest(id=id, project=task.project), name)
    else:
        await begin(exchange, BINARY, _attachment(name))
        await write(exchange, b"", more=False)


async def _download(exchange: Exchange, request: api.DownloadArtifactRequest, name: str = "") -> None:
    """Of ranges, only the one that resumes a download is served. Any other gets the whole file."""
    headers = exchange.http.headers
    resumed = None if "if-range" in headers else _RANGE.fullmatch(headers.get("range", ""))
    request.offset = offset = int(resumed[1]) if resumed else 0

    async def take(response: api.DownloadArtifactResponse) -> None:
        if not exchange.streaming:
            size = response.artifact.size
            described = _attachment(name or response.artifact.name) | {"content-length": str(size - offset)}
            if offset and offset >= size:
                raise Refused(
                    416, f"The file has {size:,} bytes: ask for less", {"Content-Range": f"bytes */{size}"}
                )
            if offset:
                described["content-range"] = f"bytes {offset}-{size - 1}/{size}"
            await begin(exchange, BINARY, described, 206 if offset else 200)
        await write(exchange, response.data)

    await exchange.while_wanted(follow(exchange, request, take))
    await write(exchange, b"", more=False)


async def upload(exchange: Exchange) -> Response:
    first = exchange.from_url()

    async def requests() -> AsyncIterator[api.UploadArtifactRequest]:
        yield first
        waiting = bytearray()
        async for chunk in bodies.chunks(exchange.http, MAX_ARTIFACT_BYTES):
            waiting += chunk
            while len(waiting) >= CHUNK_BYTES:
                yield api.UploadArtifactRequest(data=bytes(waiting[:CHUNK_BYTES]))
                del waiting[:CHUNK_BYTES]
        yield api.UploadArtifactRequest(data=bytes(waiting))

    stored = await exchange.handlers.upload(requests(), exchange.grant, exchange.secret)
    return await exchange.answer(api.UploadArtifactResponse.FromString(stored))
