"""Artifacts and patches."""

import re
from collections.abc import AsyncIterator

from starlette.responses import Response

from taskyard._support.limits import CHUNK_BYTES, MAX_ARTIFACT_BYTES
from taskyard.errors import failed_precondition
from taskyard.v1 import artifact_service_pb2 as api
from taskyard_gateway.http.plumbing import bodies
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import BINARY, HttpError
from taskyard_gateway.http.plumbing.streams import attachment, begin, follow, write
from taskyard_gateway.http.routes import tasks

_RANGE = re.compile(r"bytes=([0-9]{1,15})-")


async def artifact(exchange: Exchange) -> None:
    await _download(exchange, exchange.from_url())


async def diff(exchange: Exchange) -> None:
    request = exchange.from_url()
    task = await tasks.get(exchange, request.id, request.project)
    if not task.result.commit_sha:
        raise failed_precondition(f"Task {task.id[:8]} has made no commit, and so no patch: see its status")
    name = f"{task.id[:8]}.patch"
    if id := task.result.patch_artifact_id:
        await _download(exchange, api.DownloadArtifactRequest(id=id, project=task.project), name)
    else:
        await begin(exchange, BINARY, attachment(name))
        await write(exchange, b"", more=False)


async def _download(exchange: Exchange, request: api.DownloadArtifactRequest, name: str = "") -> None:
    """Of ranges, only the one that resumes a download is served. Any other gets the whole file."""
    headers = exchange.http.headers
    resumed = None if "if-range" in headers else _RANGE.fullmatch(headers.get("range", ""))
    request.offset = offset = int(resumed[1]) if resumed else 0

    async def take(response: api.DownloadArtifactResponse) -> None:
        if not exchange.streaming:
            size = response.artifact.size
            described = attachment(name or response.artifact.name) | {"content-length": str(size - offset)}
            if offset and offset >= size:
                raise HttpError(
                    416, f"The file has {size:,} bytes: ask for less", {"Content-Range": f"bytes */{size}"}
                )
            if offset:
                described["content-range"] = f"bytes {offset}-{size - 1}/{size}"
            await begin(exchange, BINARY, described, 206 if offset else 200)
        await write(exchange, response.data)

    await exchange.while_connected(follow(exchange, request, take))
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
