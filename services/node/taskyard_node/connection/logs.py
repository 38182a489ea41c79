"""Live logs: redacted, split, capped, and sent in shared batches."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog

from taskyard._support.limits import MAX_LOG_ENTRY_BYTES, MAX_NAME_LENGTH, MAX_RUN_LOG_BYTES, MIB
from taskyard._support.times import timestamp
from taskyard.errors import TaskyardError
from taskyard.v1.log_pb2 import LOG_KIND_NOTICE, LOG_KIND_STDERR, LOG_KIND_STDOUT, LogEntry, LogKind
from taskyard.v1.node_service_pb2 import AppendLogsRequest, Assignment, LogChunk
from taskyard_common.service.outbox import Outbox
from taskyard_node.connection.gateways import CALL_SECONDS, GatewayPool
from taskyard_node.task_io.results import cut
from taskyard_node.task_io.secrets import Secrets

log = structlog.get_logger()

# These come in pieces, and a secret may straddle them.
STREAMED = (LOG_KIND_STDOUT, LOG_KIND_STDERR)
_BACKLOG_BYTES = 4 * MIB
# Each batch is a commit, so a test runner that prints line by line would keep a core busy.
# After a burst, small batches therefore go at this pace, unless someone waits for them.
_BATCHES_A_SECOND, _SMALL_BYTES = 20, MIB // 4
# Also what an entry counts toward the cap besides its text, so that empty entries are not free.
_ENTRY_OVERHEAD = 128
_REMEMBERED_DELETIONS = 100


class LogShipper:
    def __init__(self, gateways: GatewayPool) -> None:
        self._gateways = gateways
        self._outbox = Outbox(AppendLogsRequest)
        self._open: AppendLogsRequest | None = None
        self._chunks: dict[str, LogChunk] = {}
        self._begun = self._shipped = self._awaited = 0
        self._urgent = asyncio.Event()
        #: Told the token of an attempt whose log filled the database's disk.
        self.on_too_large: Callable[[str], None] = lambda _: None
        # What is still queued of such a log would fill the disk again.
        self._deleted = deque[str](maxlen=_REMEMBERED_DELETIONS)
        self._moved = asyncio.Condition()

    def add(self, assignment: Assignment, index: int, entry: LogEntry, size: int) -> int:
        """Queue an entry, and give the number of its batch."""
        batch, token = self._outbox.batch(size), assignment.attempt_token
        if batch is not self._open:
            self._open, self._chunks = batch, {}
            self._begun += 1
        if token not in self._chunks:
            chunk = batch.chunks.add(task_id=assignment.task_id, attempt_token=token, first_index=index)
            self._chunks[token] = chunk
        self._chunks[token].entries.append(entry)
        self._note_urgency()
        return self._begun

    async def room(self) -> None:
        """Hold up a writer, and through its pipe the process, while the backlog is large."""
        if self._outbox.waiting_bytes > _BACKLOG_BYTES:
            async with self._moved:
                await self._moved.wait_for(lambda: self._outbox.waiting_bytes <= _BACKLOG_BYTES)

    async def shipped(self, batch_number: int) -> None:
        self._awaited = max(self._awaited, batch_number)
        self._note_urgency()
        async with self._moved:
            await self._moved.wait_for(lambda: self._shipped >= batch_number)

    async def run(self) -> NoReturn:
        loop, due = asyncio.get_running_loop(), 0.0
        while True:
            await self._ship(await self._outbox.next())
            self._shipped += 1
            async with self._moved:
                self._moved.notify_all()
            now, pause = loop.time(), 1 / _BATCHES_A_SECOND
            due = min(max(due, now - 1), now) + pause
            self._note_urgency()
            if due > now:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._urgent.wait()

    def _note_urgency(self) -> None:
        if self._awaited > self._shipped or self._outbox.waiting_bytes > _SMALL_BYTES:
            self._urgent.set()
        else:
            self._urgent.clear()

    async def _ship(self, batch: AppendLogsRequest) -> None:
        for index in reversed(range(len(batch.chunks))):
            if batch.chunks[index].attempt_token in self._deleted:
                del batch.chunks[index]
        if not batch.chunks:
            return
        try:
            response = await self._gateways.call(
                lambda gateway: gateway.nodes.AppendLogs(
                    batch, metadata=gateway.metadata, timeout=CALL_SECONDS
                )
            )
        except TaskyardError as error:
            log.warning("log entries were refused", cause=error.message)
        else:
            for token in response.too_large:
                self._deleted.append(token)
                self.on_too_large(token)


class RunLog:
    """One attempt's log."""

    def __init__(self, shipper: LogShipper, secrets: Secrets, assignment: Assignment) -> None:
        self._shipper, self._secrets, self._assignment = shipper, secrets, assignment
        self._streams = {kind: secrets.redactor.stream() for kind in STREAMED}
        self._index = self._bytes = self._last_batch = 0
        self._full = False

    def add(self, entry: LogEntry) -> None:
        if self._full:
            return
        if entry.kind in self._streams:
            self.add_redacted(entry.kind, entry.text)
        else:
            redact = self._secrets.redactor.text
            bare = LogEntry(
                kind=entry.kind,
                tool=redact(entry.tool)[:MAX_NAME_LENGTH],
                call_id=redact(entry.call_id)[:MAX_NAME_LENGTH],
                is_error=entry.is_error,
                usage=entry.usage if entry.HasField("usage") else None,
            )
            self._split(bare, redact(entry.text))

    def add_redacted(self, kind: LogKind.ValueType, text: str) -> None:
        """Redact the next piece of a stream, and add what can be shown of it so far."""
        if text and not self._full:
            self._add_piece(kind, self._streams[kind].feed(text))

    def _add_piece(self, kind: LogKind.ValueType, text: str) -> None:
        if text:
            self._split(LogEntry(kind=kind), text)

    def end_streams(self) -> None:
        """Release what was held back in case it began a secret."""
        for kind, stream in self._streams.items():
            self._add_piece(kind, stream.flush())
            self._streams[kind] = self._secrets.redactor.stream()

    def close(self) -> None:
        self._full = True

    async def flush(self) -> None:
        self.end_streams()
        await self._shipper.shipped(self._last_batch)

    def _split(self, entry: LogEntry, text: str) -> None:
        start = 0
        while not self._full:
            entry.text = piece = cut(text[start : start + MAX_LOG_ENTRY_BYTES], MAX_LOG_ENTRY_BYTES)
            if self._bytes + entry.ByteSize() + 3 * _ENTRY_OVERHEAD > MAX_RUN_LOG_BYTES:
                self._full = True
                notice = f"The log reached its limit of {MAX_RUN_LOG_BYTES // MIB} MiB. The rest is not kept."
                entry = LogEntry(kind=LOG_KIND_NOTICE, text=notice)
            entry.time.CopyFrom(timestamp(time.time()))
            size = entry.ByteSize() + _ENTRY_OVERHEAD
            self._last_batch = self._shipper.add(self._assignment, self._index, entry, size)
            self._index += 1
            self._bytes += size
            start += len(piece)
            if start >= len(text):
                return
