"""All watchers of a project's events share one watch and one rendering."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import aclosing, contextmanager
from operator import itemgetter

import structlog

from taskyard._support.limits import MIB
from taskyard.errors import TaskyardError, unavailable
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_service_pb2 import WatchEventsRequest, WatchEventsResponse
from taskyard_common.internal.v1.link_pb2 import Call, Caller
from taskyard_gateway.http.plumbing.replies import frame, offload, redacted_json
from taskyard_gateway.upstream.outage import Outage
from taskyard_gateway.upstream.schedulers import Schedulers

log = structlog.get_logger()

Frames = list[tuple[int, bytes]]  # Each with its event's sequence.

_RECENT_BYTES = 2 * MIB
_FRAMES_IN_A_WRITE = 200


async def frames_of(events: Iterable[Event], size: int) -> Frames:
    # An event is about five times as large in JSON, and slow to write for its size.
    return await offload(
        4 * size, lambda: [(each.sequence, frame(redacted_json(each), each.sequence)) for each in events]
    )


class Feed:
    """Holds every event of a project after `start`, up to `end`. It never waits for a watcher."""

    def __init__(self, schedulers: Schedulers, project: str) -> None:
        self.watchers = 0
        self.start = self.end = -1
        self._recent: Frames = []
        self._recent_bytes = 0
        self._changed = asyncio.Event()
        self.failure: TaskyardError | None = None
        self.task = asyncio.create_task(self._run(schedulers, project))

    async def _run(self, schedulers: Schedulers, project: str) -> None:
        try:
            await self._follow(schedulers, project)
        except TaskyardError as error:
            self.failure = error
        except Exception:
            log.exception("event feed failed", project=project)
            self.failure = unavailable("The gateway lost the project's events: connect again")
        self._changed.set()

    async def _follow(self, schedulers: Schedulers, project: str) -> None:
        """The shared watch uses no caller's token. Each watcher is authorised apart, with its own."""
        outage = Outage()
        while True:
            request = WatchEventsRequest(project=project, after_sequence=None if self.end < 0 else self.end)
            call = Call(
                type=request.DESCRIPTOR.full_name,
                request=request.SerializeToString(),
                caller=Caller(projects=[project]),
            )
            try:
                async with aclosing(schedulers.follow(call)) as responses:
                    async for encoded in responses:
                        response = WatchEventsResponse.FromString(encoded)
                        self._add(await frames_of(response.events, len(encoded)), response.sequence)
                raise unavailable("The scheduler ended the watch: connect again")
            except TaskyardError as error:
                if self.end < 0:
                    raise
                await outage.wait_out(error)

    def _add(self, frames: Frames, sequence: int) -> None:
        if self.end < 0:
            self.start = sequence
        if self._recent_bytes > _RECENT_BYTES:
            half = (len(self._recent) + 1) // 2
            self.start = self._recent[half - 1][0]
            del self._recent[:half]
            self._recent_bytes = sum(len(data) for _, data in self._recent)
        self._recent += frames
        self._recent_bytes += sum(len(data) for _, data in frames)
        self.end = sequence
        self._changed.set()
        self._changed = asyncio.Event()

    def after(self, cursor: int) -> Frames:
        first = bisect_right(self._recent, cursor, key=itemgetter(0))
        return self._recent[first : first + _FRAMES_IN_A_WRITE]

    async def wait(self) -> None:
        await self._changed.wait()
        if self.failure is not None:
            raise TaskyardError.from_refusal(self.failure.to_refusal())


class Feeds:
    def __init__(self, schedulers: Schedulers) -> None:
        self._schedulers = schedulers
        self._feeds: dict[str, Feed] = {}

    @contextmanager
    def join(self, project: str) -> Iterator[Feed]:
        feed = self._feeds.get(project)
        if feed is None or feed.failure is not None:
            feed = self._feeds[project] = Feed(self._schedulers, project)
        feed.watchers += 1
        try:
            yield feed
        finally:
            feed.watchers -= 1
            if not feed.watchers:
                feed.task.cancel()
                if self._feeds.get(project) is feed:
                    del self._feeds[project]
