"""The commit stage: writes one batch at a time, and only then sends its replies and assignments."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.message import Message

from taskyard.errors import TaskyardError
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.sender import NodeMessage, NodeSender
from taskyard_scheduler.queries.tasks import read_task
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.writes import Write, writes_for


class Reply(NamedTuple):
    link: Link
    call_id: int
    outcome: Message | WithTask | TaskyardError


class Batch(NamedTuple):
    """What to write and then to send. It is a snapshot, since the state moves on during the commit."""

    changes: Changes
    writes: list[Write]
    directories: list[tuple[Link, Directory]]
    node_messages: list[NodeMessage]
    replies: list[tuple[Link, int, bytes | WithTask | TaskyardError]]


class CommitStage:
    def __init__(self, replica: Replica) -> None:
        self.store = replica.store.reserved()
        self._replica = replica
        self._sender = NodeSender(self.store, replica.keyring)
        self._idle = asyncio.Event()
        self._idle.set()
        self._background: set[asyncio.Task[None]] = set()

    def prepare(
        self,
        state: State,
        changes: Changes,
        extra_writes: Sequence[Write],
        links: dict[int, Link],
        directories: list[tuple[Link, Directory]],
        replies: list[Reply],
    ) -> Batch:
        """Copy out of the state all that the batch needs, before anything more is applied."""
        for observer in self._replica.observers:
            observer.closed(changes)
        return Batch(
            changes,
            [*writes_for(changes), *extra_writes],
            directories,
            self._sender.prepare(state, changes, links),
            [
                (link, call_id, outcome.SerializeToString() if isinstance(outcome, Message) else outcome)
                for link, call_id, outcome in replies
            ],
        )

    async def idle(self) -> None:
        """Wait for the commit in progress. If that fails this never returns, so no later batch is written."""
        await self._idle.wait()

    async def commit(self, batch: Batch) -> None:
        assert self._idle.is_set(), "batches commit one at a time"
        self._idle.clear()
        began = time.monotonic()
        await self.store.commit(batch.writes)
        seconds = time.monotonic() - began
        for observer in self._replica.observers:
            observer.committed(batch.changes, seconds)
        await self._send(batch)
        self._idle.set()

    async def finish_background_work(self) -> None:
        if self._background:
            await asyncio.wait(self._background)

    async def _send(self, batch: Batch) -> None:
        # Before any reply, so that a new token works as soon as its maker has it.
        for link, directory in batch.directories:
            link.send_directory(directory)
        await self._sender.send(batch.node_messages)
        for link, call_id, outcome in batch.replies:
            if isinstance(outcome, bytes):
                link.reply(call_id, outcome)
            elif isinstance(outcome, WithTask):
                self._in_background(self._reply_with_task(link, call_id, outcome))
            else:
                link.refuse(call_id, outcome)
        changes = batch.changes
        self._replica.watchers.notify(changes.tasks)
        self._replica.watchers.notify(project.name for project in changes.projects)
        if changes.superseded:
            self._in_background(self._delete_checkpoints(changes.superseded))

    async def _reply_with_task(self, link: Link, call_id: int, outcome: WithTask) -> None:
        try:
            outcome.response.task.CopyFrom(await read_task(self._replica, outcome.seq))
            link.reply(call_id, outcome.response.SerializeToString())
        except StoreFailed as error:
            link.refuse(call_id, error)

    async def _delete_checkpoints(self, superseded: list[tuple[int, str]]) -> None:
        with suppress(TaskyardError):  # Retention then deletes them with their task's other artifacts.
            await self._replica.artifacts.delete_checkpoints(superseded)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
