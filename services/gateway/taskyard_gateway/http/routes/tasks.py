"""The routes of tasks that are more than a unary call."""

import asyncio
import json
import re
from copy import copy

from starlette.responses import Response

from taskyard._support.limits import MAX_PAGE_SIZE, MAX_RESPONSE_BYTES, MIB
from taskyard.errors import invalid, quoted
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.http_pb2 import Assignee, LogPage
from taskyard.v1.log_pb2 import LogEntry, LogPosition
from taskyard.v1.participant_service_pb2 import AssignParticipantRequest
from taskyard.v1.task_pb2 import Task
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.feeds import frames_of
from taskyard_gateway.http.plumbing.replies import frame, json_response, offload, redacted_json
from taskyard_gateway.http.plumbing.streams import SSE, begin_events, follow, send_events, write
from taskyard_gateway.http.routes.events import last_event_id

_WAIT_SECONDS = 25
_PAGE_BYTES = 1 * MIB
_TASKS_IN_PART, _TASKS_IN_TURN = 250, 10
_POSITION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")


class _PageIsFull(Exception):
    pass


async def submit(exchange: Exchange) -> Response:
    task = (await exchange.call(await exchange.request())).task
    response = await exchange.reply(task)
    response.raw_headers.append((b"location", f"/api/tasks/{task.id}?project={task.project}".encode()))
    return response


async def get(exchange: Exchange, id: str, project: str) -> Task:
    task: Task = (await exchange.call(api.GetTaskRequest(id=id, project=project))).task
    return task


async def list_page(exchange: Exchange) -> Response:
    """A large page is read in parts, so that the scheduler reads each while this writes the one before."""
    request, write = await exchange.request(), exchange.writer_for(Task)
    left, room, parts = min(request.page_size, MAX_PAGE_SIZE), MAX_RESPONSE_BYTES, list[str]()

    def read(token: str) -> asyncio.Task[api.ListTasksResponse]:
        part = copy(request)
        part.page_token, part.page_size = token, min(left, _TASKS_IN_PART)
        return asyncio.create_task(exchange.call(part))

    reading: asyncio.Task[api.ListTasksResponse] | None = read(request.page_token)
    try:
        while reading:
            answer = await reading
            left, room = left - len(answer.tasks), room - (size := answer.ByteSize())
            has_more = answer.next_page_token and left > 0 and room > size
            reading = read(answer.next_page_token) if has_more else None
            for start in range(0, len(answer.tasks), _TASKS_IN_TURN):
                await asyncio.sleep(0)  # A thread would hold the GIL, and so hold back that read.
                parts += map(write, answer.tasks[start : start + _TASKS_IN_TURN])
    finally:
        if reading:
            reading.cancel()
    token = json.dumps(answer.next_page_token)
    return json_response(f'{{"tasks":[{",".join(parts)}],"next_page_token":{token}}}')


async def wait(exchange: Exchange) -> Response:
    request = exchange.from_url()
    if not request.HasField("timeout"):  # Proxies cut a request that is silent for much longer.
        request.timeout.seconds = _WAIT_SECONDS
    return await exchange.answer(await exchange.while_connected(exchange.call(request)))


async def assign(exchange: Exchange) -> Response:
    request, given = exchange.from_url(), await exchange.body(Assignee())
    if not given.task_id:
        raise invalid("The body names no task: give task_id")
    if given.node and given.participant_id:
        raise invalid("The body names a node and a participant: choose one")
    request.id, request.node = given.task_id, given.node
    if given.participant_id:
        request = AssignParticipantRequest(
            id=request.id, project=request.project, participant_id=given.participant_id
        )
    return await exchange.answer(await exchange.call(request))


async def watch(exchange: Exchange) -> None:
    request = exchange.from_url()
    request.after_sequence = last_event_id(exchange) or request.after_sequence
    request.id = (await get(exchange, request.id, request.project)).id

    async def take(response: api.WatchTaskResponse) -> None:
        size = response.ByteSize()
        if response.HasField("task"):
            await write(
                exchange,
                frame(await offload(size, lambda: exchange.redacted_json(response.task)), event="end"),
            )
        else:
            await write(exchange, b"".join(data for _, data in await frames_of(response.events, size)))

    await begin_events(exchange)
    await send_events(exchange, follow(exchange, request, take))


async def logs(exchange: Exchange) -> Response | None:
    request, headers = exchange.from_url(), exchange.http.headers
    if token := headers.get("last-event-id") or exchange.option("page_token"):
        if not (found := _POSITION.fullmatch(token)):
            raise invalid(f"{quoted(token)} is not a place that this log gave: start again without it")
        request.start.run, request.start.index = map(int, found.groups())
    if not request.follow and SSE not in headers.get("accept", ""):
        return await _log_page(exchange, request)
    request.id, request.follow = (await get(exchange, request.id, request.project)).id, True

    async def take(response: api.ReadLogsResponse) -> None:
        frames = await offload(4 * response.ByteSize(), lambda: b"".join(map(_log_frame, response.entries)))
        await write(exchange, frames)

    async def send() -> None:
        await follow(exchange, request, take)
        await write(exchange, frame("{}", event="end"))

    await begin_events(exchange)
    await send_events(exchange, send())
    return None


def _log_frame(entry: LogEntry) -> bytes:
    return frame(
        redacted_json(entry), _token(LogPosition(run=entry.position.run, index=entry.position.index + 1))
    )


def _token(position: LogPosition) -> str:
    return f"{position.run}.{position.index}"


async def _log_page(exchange: Exchange, request: api.ReadLogsRequest) -> Response:
    page, size = LogPage(resume_token=_token(request.start)), 0

    async def take(response: api.ReadLogsResponse) -> None:
        nonlocal size
        if size and size + response.ByteSize() > _PAGE_BYTES:
            raise _PageIsFull
        size += response.ByteSize()
        page.entries.extend(response.entries)
        page.resume_token = _token(response.next)

    try:
        await follow(exchange, request, take)
    except _PageIsFull:
        page.next_page_token = page.resume_token
    return await exchange.reply(page)
