"""Files to and from the artifact service, in chunks and checked against their SHA-256.

`upload` and `download` make one try. They raise TaskyardError, UNAVAILABLE if another try may help.
"""

import asyncio
import hashlib
import mimetypes
import os
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from taskyard._support.durable import keep_mode
from taskyard._support.limits import CHUNK_BYTES, MAX_ARTIFACT_BYTES, MIB
from taskyard._transport.gateways import failure_of
from taskyard._transport.uploading import write_all
from taskyard.errors import Code, TaskyardError, invalid, quoted
from taskyard.v1.artifact_service_pb2 import (
    Artifact,
    DownloadArtifactRequest,
    DownloadArtifactResponse,
    UploadArtifactRequest,
)

import grpc  # isort: skip  # After transport, which sets its environment.

if TYPE_CHECKING:
    from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceAsyncStub

Metadata = tuple[tuple[str, str], ...]


async def upload(
    stub: "ArtifactServiceAsyncStub", metadata: Metadata, header: UploadArtifactRequest, path: Path
) -> Artifact:
    """Store the file as `header` describes it. Its name and media type default to the path's."""
    first = copy(header)
    first.name = first.name or path.name
    first.media_type = first.media_type or _media_type(first.name)
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_ARTIFACT_BYTES:
                limit = f"{MAX_ARTIFACT_BYTES // MIB} MiB"
                raise TaskyardError(Code.OUT_OF_RANGE, f"{quoted(first.name)} is over {limit}: split it")
            return await _send(stub, metadata, first, file)
    except OSError as error:
        raise invalid(f"Cannot read {quoted(str(path), 200)}: {error.strerror}; check the path") from None
    except grpc.aio.AioRpcError as error:
        raise failure_of(error) from None


async def _send(
    stub: "ArtifactServiceAsyncStub", metadata: Metadata, first: UploadArtifactRequest, file: BinaryIO
) -> Artifact:
    digest = hashlib.sha256()

    def read() -> bytes:
        data = file.read(CHUNK_BYTES)
        digest.update(data)
        return data

    async def requests() -> AsyncIterator[UploadArtifactRequest]:
        yield first
        while data := await asyncio.to_thread(read):
            yield UploadArtifactRequest(data=data)

    call = stub.UploadArtifact(metadata=metadata)
    try:
        artifact = (await write_all(call, requests())).artifact
    finally:
        call.cancel()
    _verify(artifact, digest.hexdigest())
    return artifact


async def download(
    stub: "ArtifactServiceAsyncStub", metadata: Metadata, request: DownloadArtifactRequest, path: Path
) -> Artifact:
    call = stub.DownloadArtifact(request, metadata=metadata)
    try:
        return await save(call, path)
    except grpc.aio.AioRpcError as error:
        raise failure_of(error) from None
    finally:
        call.cancel()


async def save(responses: AsyncIterable[DownloadArtifactResponse], path: Path) -> Artifact:
    """Write a download to `path`, which changes only once the whole file has arrived intact."""
    artifact, digest = Artifact(), hashlib.sha256()
    partial = path.parent / f".taskyard-{os.urandom(8).hex()}.partial"
    try:
        with partial.open("xb") as file:
            keep_mode(partial, path)
            async for response in responses:
                artifact.MergeFrom(response.artifact)
                if data := response.data:
                    digest.update(data)
                    await asyncio.to_thread(file.write, data)
        _verify(artifact, digest.hexdigest())
        partial.replace(path)
    except OSError as error:
        raise invalid(f"Cannot write {quoted(str(path), 200)}: {error.strerror}; check the path") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    return artifact


def _media_type(name: str) -> str:
    media_type, encoding = mimetypes.guess_type(name)
    return media_type if media_type and not encoding else "application/octet-stream"


def _verify(artifact: Artifact, sha256: str) -> None:
    if artifact.sha256 != sha256:
        raise TaskyardError(Code.DATA_LOSS, f"{quoted(artifact.name)} does not match its SHA-256: try again")
