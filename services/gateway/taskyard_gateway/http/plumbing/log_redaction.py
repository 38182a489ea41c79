"""Redacting the output that nodes send over HTTP, where an entry may end in the middle of a secret."""

from collections import defaultdict

from taskyard._support.limits import KIB
from taskyard.redaction import guesser
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LOG_KIND_STDOUT, LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsRequest, LogChunk
from taskyard_common.internal.v1.logs_pb2 import ReadLogTailsRequest, ReadLogTailsResponse
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import offload

# Room for a private key that comes a line at a time.
_TAIL_SIZE = 8 * KIB
_TAILS_IN_A_MESSAGE = 32

# An attempt's token, and a kind of output.
_Stream = tuple[str, int]


async def redact_logs(exchange: Exchange, request: AppendLogsRequest) -> None:
    tails = await _stored_tails(exchange, request)
    await offload(request.ByteSize() + sum(map(len, tails.values())), lambda: _redact(request, tails))


async def _stored_tails(exchange: Exchange, request: AppendLogsRequest) -> dict[_Stream, str]:
    """From the store, since the call before may have reached another gateway."""
    firsts = {chunk.attempt_token: chunk for chunk in reversed(request.chunks)}.values()
    starts = [
        LogChunk(task_id=each.task_id, attempt_token=each.attempt_token, first_index=each.first_index)
        for each in firsts
        if each.first_index
    ]
    tails: dict[_Stream, str] = {}
    for at in range(0, len(starts), _TAILS_IN_A_MESSAGE):
        asked = ReadLogTailsRequest(chunks=starts[at : at + _TAILS_IN_A_MESSAGE], size=_TAIL_SIZE)
        answer = ReadLogTailsResponse.FromString(await exchange.handlers.query(asked, exchange.grant))
        for start, tail in zip(asked.chunks, answer.tails, strict=True):
            tails |= {(start.attempt_token, entry.kind): entry.text for entry in tail.entries}
    return tails


def _redact(request: AppendLogsRequest, tails: dict[_Stream, str]) -> None:
    streams = defaultdict[_Stream, list[LogEntry]](list)
    for chunk in request.chunks:
        for entry in chunk.entries:
            if entry.kind in (LOG_KIND_STDOUT, LOG_KIND_STDERR):
                streams[chunk.attempt_token, entry.kind].append(entry)
    for stream, entries in streams.items():
        pieces = guesser.pieces([each.text for each in entries], tails.get(stream, ""))
        for entry, text in zip(entries, pieces, strict=True):
            entry.text = text
    guesser.message(request)
