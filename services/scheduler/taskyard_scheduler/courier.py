"""Turns the core's mail into messages for nodes, adding the specs and results that memory does not hold."""

from collections import OrderedDict

from taskyard.limits import MIB
from taskyard.v1.node_service_pb2 import Assignment, ConnectResponse
from taskyard_scheduler.core.changes import Changes, Mail
from taskyard_scheduler.core.record import TaskRecord
from taskyard_scheduler.links import Link
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.loading import load_specs
from taskyard_scheduler.store.tasks import read_dependencies

_CACHE_BYTES = 32 * MIB
_ENTRY_BYTES = 150
_MESSAGE_BYTES = MIB


class Courier:
    def __init__(self, store: Store) -> None:
        self._store = store
        # New specs wait here for their first assignment, so that it costs no read.
        self._specs: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0

    async def deliver(self, changes: Changes, links: dict[int, Link]) -> None:
        cache = self._specs
        for rows in (changes.specs, changes.edited_specs):
            for seq, _, _, spec in rows:
                if rows is changes.edited_specs:
                    self._take(seq)
                cache[seq] = spec
                self._cached_bytes += len(spec) + _ENTRY_BYTES
        absent = [
            task.seq for mail in changes.mail.values() for task in mail.assigned if task.seq not in cache
        ]
        loaded = await load_specs(self._store, absent) if absent else {}
        for (number, connection), mail in changes.mail.items():
            if link := links.get(number):
                await self._send(link, connection, mail, loaded)
        while self._cached_bytes > _CACHE_BYTES:
            self._take(next(iter(cache)))

    def _take(self, seq: int) -> bytes | None:
        spec = self._specs.pop(seq, None)
        if spec is not None:
            self._cached_bytes -= len(spec) + _ENTRY_BYTES
        return spec

    async def _send(self, link: Link, connection: int, mail: Mail, loaded: dict[int, bytes]) -> None:
        message, size = mail.message, 0
        for task in mail.assigned:
            spec = self._take(task.seq) or loaded[task.seq]
            # Notes can bring a megabyte or two more, so such a task starts a message of its own.
            if size and (size + len(spec) > _MESSAGE_BYTES or task.notes is not None):
                link.to_node(connection, message)
                message, size = ConnectResponse(), 0
            assignment = message.assignments.add(
                task_id=task.id,
                attempt_token=task.token,
                project=task.project.name,
                run=task.runs,
                attempts=task.attempts,
                executor=task.executor,
            )
            assignment.spec.MergeFromString(spec)
            size += len(spec) + _ENTRY_BYTES
            if task.terms.guarded or task.project.guard_all:
                assignment.guard = not task.noted.task.decision.approved
            if task.notes is not None:
                await self._add_history(assignment, task)
                size = assignment.ByteSize()
        link.to_node(connection, message)
        if mail.closing is not None:
            link.close_node(connection, mail.closing)

    async def _add_history(self, assignment: Assignment, task: TaskRecord) -> None:
        past = task.noted.task
        assignment.amendments.extend(each.text for each in past.amendments)
        if past.HasField("usage"):
            assignment.earlier_usage.CopyFrom(past.usage)
        if past.HasField("checkpoint"):
            assignment.checkpoint.CopyFrom(past.checkpoint)
        if task.noted.has_dependencies:
            page, assignment.dependencies_page_token = await read_dependencies(self._store, task.seq, 0)
            assignment.dependencies.extend(page)
