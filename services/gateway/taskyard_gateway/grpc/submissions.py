"""StreamSubmissions: many requests in flight, none of which can end the stream."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, field

from taskyard._support.concurrency import until_first_ends
from taskyard.errors import Code, TaskyardError
from taskyard.v1.task_service_pb2 import StreamSubmissionsRequest, StreamSubmissionsResponse
from taskyard_gateway.handlers.base import Handlers, Send, decode, run_check
from taskyard_gateway.validation.specs import check_spec

# Past this, the stream is not read, and gRPC's flow control holds the client back.
_MAX_IN_FLIGHT = 64


@dataclass
class _Submission:
    request_id: str
    count: int
    answer: Awaitable[bytes] | TaskyardError | None = None
    # Specs that this gateway took out of an independent request, by their index.
    withheld: dict[int, TaskyardError] = field(default_factory=dict)


async def serve_submissions(
    handlers: Handlers, secret: str, requests: AsyncIterator[bytes], send: Send
) -> None:
    in_flight: asyncio.Queue[_Submission | None] = asyncio.Queue(_MAX_IN_FLIGHT)

    async def read() -> None:
        async for encoded in requests:
            await in_flight.put(await _begin(handlers, secret, decode(StreamSubmissionsRequest, encoded)))
        await in_flight.put(None)
        await asyncio.Future()  # The writer ends the stream, once it has answered everything.

    async def write() -> None:
        while submission := await in_flight.get():
            await send(await _finish(submission))

    await until_first_ends(read(), write(), handlers.access.watch(secret))


async def _begin(handlers: Handlers, secret: str, request: StreamSubmissionsRequest) -> _Submission:
    submission = _Submission(request.request_id, len(request.specs))
    try:
        grant = await handlers.authorise(StreamSubmissionsRequest, secret)
    except TaskyardError as error:
        if error.code is not Code.RESOURCE_EXHAUSTED:
            raise
        # Ending the stream for the rate limit would leave every request on it in doubt.
        submission.answer = error
        return submission

    def check() -> None:
        project = handlers.admit(request, grant).project
        for index, spec in enumerate(request.specs if request.independent else ()):
            try:
                check_spec(spec, project)
            except TaskyardError as error:
                submission.withheld[index] = error
        for index in reversed(submission.withheld):
            del request.specs[index]

    try:
        await run_check(request, check)
        if request.specs:
            submission.answer = await handlers.to_leader(request, grant)
    except TaskyardError as error:
        submission.answer = error
    return submission


async def _finish(submission: _Submission) -> bytes:
    response = StreamSubmissionsResponse(request_id=submission.request_id)
    try:
        if isinstance(submission.answer, TaskyardError):
            raise submission.answer
        encoded = b"" if submission.answer is None else await submission.answer
    except TaskyardError as error:
        response.refusal.CopyFrom(error.to_refusal())
        return response.SerializeToString()
    if encoded and not submission.withheld:
        return encoded

    passed = StreamSubmissionsResponse.FromString(encoded)
    response.created_at.CopyFrom(passed.created_at)
    place = 0
    for index in range(submission.count):
        if index in submission.withheld:
            response.task_ids.append("")
            response.refusals[index].CopyFrom(submission.withheld[index].to_refusal())
            continue
        # A request id that was used before gets that request's answer, which may be shorter.
        response.task_ids.extend(passed.task_ids[place : place + 1])
        if place in passed.refusals:
            response.refusals[index].CopyFrom(passed.refusals[place])
        if place in passed.phases:
            response.phases[index] = passed.phases[place]
        place += 1
    return response.SerializeToString()
