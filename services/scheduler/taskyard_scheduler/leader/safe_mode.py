"""The apply stage after a fault. It takes one input at a time, so that it can tell which one raises."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby

import structlog
from google.protobuf.message import Message

from taskyard.errors import unavailable
from taskyard.v1.event_pb2 import EVENT_TYPE_FAILED, Event
from taskyard.v1.node_service_pb2 import ConnectRequest
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, Failure
from taskyard_common.internal.v1.link_pb2 import Call, NodeFrame
from taskyard_scheduler.core.dispatch import placement
from taskyard_scheduler.core.features.pipelines.running import PIPELINES, RunningPipeline
from taskyard_scheduler.core.model.changes import Connection
from taskyard_scheduler.core.model.record import Row, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask, hooks
from taskyard_scheduler.core.tasks import lifecycle
from taskyard_scheduler.leader.apply import ApplyStage
from taskyard_scheduler.leader.commit import CommitStage
from taskyard_scheduler.leader.faults import (
    Fault,
    Listener,
    ReloadNeeded,
    Suspect,
    blaming,
    nodes_and_projects,
)
from taskyard_scheduler.leader.inbox import Inbox
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.quarantine import Quarantine

log = structlog.get_logger()

_FAILURE = Failure(
    code=FAILURE_CODE_EXECUTOR_FAILED,
    message="The scheduler failed on this task, and ended it so that others can go on: see its log",
)
_NODE_REFUSED = unavailable(
    "The scheduler failed on this node's messages, and refuses it for now: see its log"
)


class SafeApplyStage(ApplyStage):
    """When the quarantine runs out, it behaves as the ordinary stage does."""

    def __init__(
        self,
        state: State,
        inbox: Inbox,
        commits: CommitStage,
        clock: Callable[[], float],
        quarantine: Quarantine,
    ) -> None:
        super().__init__(state, inbox, commits, clock)
        self._quarantine = quarantine
        log.warning("safe mode", seconds=round(quarantine.until - state.now))
        quarantine.choose_measure(state)

    @property
    def _is_over(self) -> bool:
        return not self._quarantine.is_active(self._state.now)

    async def apply_inbox(self) -> None:
        # Before any node can repeat the report that raised.
        await self._force_failures()
        await self._fail_tasks()
        await super().apply_inbox()

    async def settle(self) -> None:
        if self._is_over:
            await super().settle()
            return
        await self._fire_deadlines()
        while await self._place():
            pass

    async def _apply_call(self, call: Call) -> Message | WithTask:
        response = await super()._apply_call(call)
        if not self._is_over:
            with blaming():
                await self._finish_input()
        return response

    async def _apply_frame(self, link: Link, frame: NodeFrame) -> None:
        if self._is_over or frame.closed:
            await super()._apply_frame(link, frame)
            return
        connection = Connection(link.number, frame.connection)
        request = ConnectRequest.FromString(frame.message)
        node = self._state.connections.get(connection)
        sender = Suspect("node", node.id if node else request.register.offer.id)
        if sender in self._quarantine.suspended:
            self._state.outbound(connection).closing = _NODE_REFUSED
            return
        for token, part in _split(request):
            node = self._state.connections.get(connection)
            task = node.running.get(token) if node else None
            frame.message = part.SerializeToString()
            with blaming(*_suspects(task), sender):
                await super()._apply_frame(link, frame)
                await self._finish_input()

    async def _fire_deadlines(self) -> None:
        state = self._state
        for kind, key in state.deadlines.due(state.now):
            deadline = Suspect("deadline", (kind, key))
            if deadline in self._quarantine.suspended:
                state.deadlines.set(kind, key, self._quarantine.until)
                continue
            # The key of a task's own deadline is its sequence number.
            with blaming(*_suspects(state.tasks.get(key)), deadline):
                hooks(state).deadlines[kind](state, key)
                await self._finish_input()

    async def _place(self) -> bool:
        """True if listeners then caused more events, which may have made more tasks ready."""
        state = self._state
        if state.changes.created:
            await self.flush()  # Only a stored task can be failed after the reload.
        ready = state.queue.contending(state.nodes, state.nodes_by_name)
        projects = {route.project.name: Suspect("project", route.project.name) for route in ready}
        paused = {name for name, suspect in projects.items() if suspect in self._quarantine.suspended}
        contenders = [suspect for name, suspect in projects.items() if name not in paused]
        try:
            with blaming():
                placement.place(state, paused)
                last_event = state.last_event
                await self._finish_input()
        except Fault as fault:
            fault.suspects += [*nodes_and_projects(fault.__cause__ or fault), *contenders]
            raise
        return state.last_event > last_event

    async def _finish_input(self) -> None:
        self._notify_listeners()
        if self._quarantine.commit_each_input:
            await self.flush()

    def _notify_listeners(self, muted: Collection[Listener] = ()) -> None:
        """Show listeners one task's events at a time, or one pipeline's, which belong together."""
        state, changes = self._state, self._state.changes

        def owner(row: Row) -> int:
            return state.tasks[row[1]].noted.pipeline or int(row[1])

        while unseen := changes.events[changes.events_seen :]:
            changes.events_seen = len(changes.events)
            for rows in [list(group) for _, group in groupby(unseen, owner)]:
                tasks = _suspects(*(state.tasks[row[1]] for row in rows))
                for listener in hooks(state).on_events:
                    if listener not in muted:
                        with blaming(*tasks, listener=listener):
                            listener(state, rows)

    async def _fail_tasks(self) -> None:
        state, waiting = self._state, self._quarantine.tasks_to_fail
        while waiting:
            # The latest first: it may be the dependent that raised when an earlier one was failed.
            id, muted = next(reversed(waiting.items()))
            if task := reads.match(state, id, None):
                with blaming(*_suspects(task)):
                    lifecycle.give_up(state, task, _FAILURE)
                    self._notify_listeners(muted)
                    if task.id in state.documents(PIPELINES):  # Its listener was muted.
                        RunningPipeline(state, task).archive()
                    await self.flush()
                self._note_failed(task, muted)
            del waiting[id]

    async def _force_failures(self) -> None:
        """The last resort changes only the task's own row. Its dependents wait for it to be retried."""
        state, tasks = self._state, self._quarantine.tasks_to_force
        for id, untried in list(tasks.items()):
            if untried and (task := reads.match(state, id, None)):
                tasks[id] = False
                task.held, task.wake_at, task.finished_at = False, 0.0, state.now
                task.edit_notes().ClearField("callback_seconds")
                task.edit_notes().task.failure.CopyFrom(_FAILURE)
                move(state, task, EVENT_TYPE_FAILED, Event(failure=_FAILURE))
                if pipeline := state.documents(PIPELINES).get(id):
                    state.archive(PIPELINES, id, pipeline)
                state.changes.events_seen = len(state.changes.events)
                await self.flush()
                del tasks[id]
                self._note_failed(task, hooks(state).on_events)
                raise ReloadNeeded

    def _note_failed(self, task: TaskRecord, muted: Collection[Listener]) -> None:
        log.error("quarantined", task_id=task.id, project=task.project.name)
        # A pipeline that has not heard of the failure would wait for ever, so it fails too, with its steps.
        if muted and (pipeline := task.noted.pipeline):
            for other in self._state.tasks.values():
                if other.noted.pipeline == pipeline:
                    self._quarantine.tasks_to_fail.setdefault(other.id, set(muted))


def _suspects(*tasks: TaskRecord | None) -> list[Suspect]:
    return [Suspect("task", task.id) for task in tasks if task is not None]


def _split(request: ConnectRequest) -> Iterator[tuple[str, ConnectRequest]]:
    """A node's message in parts, in the order that the core reads them, each with its attempt's token."""
    if request.HasField("register"):
        yield "", ConnectRequest(register=request.register)
    for update in request.updates:
        yield update.attempt_token, ConnectRequest(updates=[update])
    for result in request.results:
        yield result.attempt_token, ConnectRequest(results=[result])
    for field in ("register", "updates", "results"):
        request.ClearField(field)
    yield "", request
