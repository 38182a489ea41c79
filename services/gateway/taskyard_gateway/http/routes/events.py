"""A project's events as server-sent events."""

from taskyard._support.concurrency import until_first_ends
from taskyard._support.protojson import dumps
from taskyard.errors import TaskyardError, invalid, quoted
from taskyard.v1.task_service_pb2 import ListEventsRequest
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.feeds import Feed, frames_of
from taskyard_gateway.http.plumbing.replies import frame
from taskyard_gateway.http.plumbing.streams import begin_events, send_events, write
from taskyard_gateway.upstream.outage import Outage


def last_event_id(exchange: Exchange) -> int | None:
    """A browser that reconnects sends this with the URL that it began with, so it beats the query."""
    text = exchange.http.headers.get("last-event-id", "")
    if text and not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise invalid(f"Last-Event-ID {quoted(text)} is not an id that this stream gave: leave it out")
    return int(text) if text else None


async def watch_project(exchange: Exchange) -> None:
    request, cursor = exchange.from_url(), last_event_id(exchange)
    if cursor is None and request.HasField("after_sequence"):
        cursor = request.after_sequence
    exchange.handlers.admit(request, exchange.grant)
    with exchange.shared.feeds.join(request.project) as feed:
        relay = _relay(exchange, request.project, feed, cursor)
        await send_events(
            exchange, until_first_ends(relay, exchange.handlers.watch(request, exchange.secret))
        )


async def _relay(exchange: Exchange, project: str, feed: Feed, cursor: int | None) -> None:
    while feed.end < 0:
        await feed.wait()
    cursor = feed.end if cursor is None else cursor
    await begin_events(exchange, frame(dumps({"sequence": str(cursor)}), cursor, "ready"))
    outage = Outage()
    while True:
        if cursor < feed.start:
            try:
                cursor = await _catch_up(exchange, project, cursor, feed.start)
            except TaskyardError as error:
                await outage.wait_out(error)
        elif frames := feed.after(cursor):
            await write(exchange, b"".join(data for _, data in frames))
            cursor = frames[-1][0]
        else:
            await feed.wait()


async def _catch_up(exchange: Exchange, project: str, cursor: int, known: int) -> int:
    """Send one page from the store, which has all events up to `known`, and give the new cursor."""
    page = await exchange.call(ListEventsRequest(project=project, page_token=str(cursor)))
    frames = await frames_of(page.events, page.ByteSize())
    await write(exchange, b"".join(data for _, data in frames))
    cursor = frames[-1][0] if frames else cursor
    return int(page.next_page_token) if page.next_page_token else max(cursor, known)
