"""Editing a pipeline's plan, which HTTP shows only in redacted form."""

from starlette.responses import Response

from taskyard.redaction import REDACTED
from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest, Manifest
from taskyard_gateway.http.exchange import Exchange
from taskyard_gateway.http.replies import convert, redactor


async def edit(exchange: Exchange) -> Response:
    request = await exchange.request()
    if any(REDACTED in each.prompt for each in request.manifest.subtasks):
        found = await exchange.call(GetPipelineRequest(id=request.id, project=request.project))
        stored = found.pipeline.manifest
        await convert(stored.ByteSize(), lambda: _restore(request.manifest, stored))
    return await exchange.answer(await exchange.call(request))


def _restore(edited: Manifest, stored: Manifest) -> None:
    """An edit sends the whole plan. A prompt that comes back as it was shown has not been edited."""
    exact = {(each.name, redactor.text(each.prompt)): each.prompt for each in stored.subtasks}
    for subtask in edited.subtasks:
        subtask.prompt = exact.get((subtask.name, subtask.prompt), subtask.prompt)
