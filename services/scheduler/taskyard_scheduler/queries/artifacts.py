"""Uploading, downloading and listing artifacts."""

import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from taskyard._support.times import timestamp
from taskyard.errors import Code, TaskyardError, quoted
from taskyard.v1 import artifact_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.queries.attempts import running_attempt
from taskyard_scheduler.queries.candidates import doer_of
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.tasks import find_summary


async def upload(
    replica: Replica,
    first: api.UploadArtifactRequest,
    caller: Caller,
    rest: AsyncIterator[api.UploadArtifactRequest],
) -> api.UploadArtifactResponse:
    artifact = api.Artifact(
        id=secrets.token_hex(16),
        task_id=first.task_id,
        name=first.name,
        kind=first.kind or api.ARTIFACT_KIND_FILE,
        media_type=first.media_type or "application/octet-stream",
        created_at=timestamp(time.time()),
    )
    project, seq = first.project, 0
    if first.task_id:
        summary = await running_attempt(replica, first.task_id, first.attempt_token, caller, or_parting=True)
        project, seq, artifact.run = summary.project, summary.seq, summary.runs

    async def chunks() -> AsyncIterator[bytes]:
        if first.data:
            yield first.data
        async for request in rest:
            if request.data:
                yield request.data

    await replica.artifacts.save(artifact, project, seq, chunks())
    return api.UploadArtifactResponse(artifact=artifact)


async def download(
    replica: Replica, request: api.DownloadArtifactRequest, caller: Caller
) -> AsyncIterator[api.DownloadArtifactResponse]:
    artifact = await replica.artifacts.find(request.project, request.id)
    async with aclosing(_pieces(replica, artifact, request.offset)) as pieces:
        # Read before anything is sent, so that HTTP can still refuse with a status.
        first = await anext(pieces, b"")
        yield api.DownloadArtifactResponse(artifact=artifact)
        if first:
            yield api.DownloadArtifactResponse(data=first)
        async for data in pieces:
            yield api.DownloadArtifactResponse(data=data)


async def _pieces(replica: Replica, artifact: api.Artifact, offset: int) -> AsyncGenerator[bytes, None]:
    async with aclosing(replica.artifacts.blobs.get(artifact.id, offset)) as pieces:
        # Stopping at the size spares the read that would find nothing more.
        while offset < artifact.size:
            if not (data := await anext(pieces, b"")):
                raise TaskyardError(
                    Code.DATA_LOSS,
                    f"The scheduler cannot find the bytes of {quoted(artifact.name)}: "
                    "if they were stored in S3, give every scheduler the setting artifact_store",
                )
            offset += len(data)
            yield data


async def list_artifacts(
    replica: Replica, request: api.ListArtifactsRequest, caller: Caller
) -> api.ListArtifactsResponse:
    summary = await find_summary(replica.store, request.project, request.task_id)
    summary = await doer_of(replica.store, summary)
    found, token = page(await replica.artifacts.of_run(summary.seq, summary.runs), request)
    return api.ListArtifactsResponse(artifacts=found, next_page_token=token)
