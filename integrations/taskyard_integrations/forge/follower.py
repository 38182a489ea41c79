"""The loop over a repository's pull requests. Only those that have changed get a turn."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import structlog

from taskyard._transport.channels import backoff
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pull_request_service_pb2 import ListPullRequestsRequest, PullRequestRecord
from taskyard_integrations.bridge.http import wait_for_event
from taskyard_integrations.bridge.lease import Lease
from taskyard_integrations.bridge.retrying import cause_of, with_retries
from taskyard_integrations.forge import texts
from taskyard_integrations.forge.case import Case, Site
from taskyard_integrations.forge.notes import Notes, last_event
from taskyard_integrations.forge.turn import Turn

log = structlog.get_logger()

# How long a failed job waits for those that still run.
_CI_PATIENCE_SECONDS = 600
# After this many failed turns in a row the task shows the cause, and after this many it is not opened.
_TELL_AFTER, _GIVE_UP_AFTER = 5, 10


@dataclass
class _Failing:
    count: int = 0
    retry_at: float = 0
    waits: Iterator[float] = field(default_factory=lambda: backoff(0.25, 300))


class Follower:
    """It lives as long as one holding of the lease."""

    def __init__(self, site: Site, lease: Lease) -> None:
        self._site, self._lease = site, lease
        self._marks: dict[int, str] = {}
        self._next_poll = 0.0
        # By task id.
        self._failing: dict[str, _Failing] = {}
        self._patient_until: dict[str, float] = {}
        # Those that have had a turn. One with red CI gets one at the start, as it may have been waiting.
        self._seen: set[str] = set()
        self._not_reopened: set[int] = set()

    async def run(self) -> None:
        while True:
            await with_retries("pull requests", self._go_round)
            times = [self._next_poll, *(each.retry_at for each in self._failing.values())]
            await wait_for_event(self._lease.changed, min(times) - time.monotonic())

    async def _go_round(self) -> None:
        site, records = self._site, await self._list()
        self._failing = {id: each for id, each in self._failing.items() if id in records}
        if time.monotonic() >= self._next_poll:
            pulls = [each.pull_request for each in records.values()]
            numbers = {each.number for each in pulls if each.state == tasks.PULL_REQUEST_STATE_OPEN}
            self._marks = await site.forge.poll(numbers) if numbers else {}
            await self._find_reopened({each.number for each in pulls})
            self._next_poll = time.monotonic() + max(site.settings.poll, site.forge.poll_interval())
        for id, record in records.items():
            if self._is_due(id, record):
                with structlog.contextvars.bound_contextvars(task_id=id):
                    await self._take_turn(id, record)

    async def _list(self) -> dict[str, PullRequestRecord]:
        request, records = ListPullRequestsRequest(lease=self._site.lease), dict[str, PullRequestRecord]()
        while True:
            page = await self._site.client.call(request)
            records |= {each.pull_request.task_id: each for each in page.records}
            if not page.next_page_token:
                return records
            request.page_token = page.next_page_token

    async def _find_reopened(self, followed: set[int]) -> None:
        client = self._site.client
        self._not_reopened -= followed
        for pull in await self._site.forge.recent_pulls():
            if pull.number in followed | self._not_reopened or not (id := texts.task_named_in(pull.body)):
                continue
            try:
                known = (await client.get(id)).pull_request
                if (known.state, known.url) == (tasks.PULL_REQUEST_STATE_CLOSED, pull.url):
                    await client.open_pull_request(id)
            except TaskyardError as error:
                if error.code not in (Code.NOT_FOUND, Code.FAILED_PRECONDITION):
                    raise
            self._not_reopened.add(pull.number)

    def _is_due(self, id: str, record: PullRequestRecord) -> bool:
        if failing := self._failing.get(id):
            return time.monotonic() >= failing.retry_at
        pull, notes = record.pull_request, Notes.of(record)
        return (
            (notes.last_event, notes.renewals) != (last_event(record), record.renewals)
            or self._marks.get(pull.number, notes.mark) != notes.mark
            or time.monotonic() >= self._patient_until.get(id, float("inf"))
            or (id not in self._seen and bool(pull.problem or pull.ci == tasks.CI_STATE_FAILING))
        )

    async def _take_turn(self, id: str, record: PullRequestRecord) -> None:
        now, case = time.monotonic(), Case(self._site, record)
        until = self._patient_until.get(id, now + _CI_PATIENCE_SECONDS)
        turn = Turn(case, is_patient=now < until)
        try:
            await turn.take(self._marks.get(record.pull_request.number, case.notes.mark))
        except Exception as error:  # One pull request's trouble must not stop the others.
            await self._failed(id, Case(self._site, case.record), error)
            return
        self._seen.add(id)
        self._failing.pop(id, None)
        self._patient_until.pop(id, None)
        if turn.waits_for_ci:
            self._patient_until[id] = until

    async def _failed(self, id: str, case: Case, error: Exception) -> None:
        failing = self._failing.setdefault(id, _Failing())
        failing.count, failing.retry_at = failing.count + 1, time.monotonic() + (wait := next(failing.waits))
        log.warning("retrying", step="pull request", cause=(cause := cause_of(error)), seconds=round(wait, 1))
        is_passing = isinstance(error, TaskyardError) and error.code in (Code.UNAVAILABLE, Code.ABORTED)
        if failing.count >= _GIVE_UP_AFTER and not (is_passing or case.shown.number):
            case.shown.state, case.shown.problem = tasks.PULL_REQUEST_STATE_NOT_OPENED, cause
            await case.save()
        elif failing.count == _TELL_AFTER:
            case.shown.problem, case.shown.ready = f"The bridge fails, and keeps trying. {cause}", False
            await case.save()
