"""Peers that send HTTP/2's GOAWAY, as a server does when it stops and a proxy after so many calls."""

import asyncio
import struct
from contextlib import asynccontextmanager, suppress

import pytest

from taskyard import TaskSpec
from taskyard._support.concurrency import until_first_ends
from taskyard.errors import TaskyardError
from tests.support.yard import free_address

SETTINGS = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
ALL_STREAMS = 2**31 - 1


def goaway(last_stream):
    return bytes([0, 0, 8, 7, 0, 0, 0, 0, 0]) + struct.pack("!II", last_stream, 0)


@asynccontextmanager
async def serving(handle):
    async def serve(reader, writer):
        with suppress(ConnectionError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.close()

    address = free_address()
    async with await asyncio.start_server(serve, *address.split(":")):
        yield address


async def test_a_goaway_that_comes_with_the_greeting_fails_the_call_at_once(tenant):
    """gRPC's own retries would go round without a pause, and take hundreds of megabytes a second."""

    async def greet(reader, writer):
        writer.write(SETTINGS + goaway(0))
        await reader.read()

    async with serving(greet) as address, tenant.yard.client(address=address) as client:
        with pytest.raises(TaskyardError, match="it is closing the connection"):
            await client.status()


@pytest.mark.parametrize("last_stream", [0, ALL_STREAMS])
async def test_a_call_is_sent_again_only_if_the_goaway_says_that_it_was_not_read(tenant, client, last_stream):
    task, cut = await client.submit(TaskSpec(executor="echo", prompt="x")), []

    async def relay(reader, writer):
        answers, onward = await asyncio.open_connection(*tenant.yard.address.split(":"))

        async def up():
            while data := await reader.read(65536):
                if b"more" in data and not cut:
                    cut.append(writer.write(goaway(last_stream)))
                    return
                onward.write(data)

        async def down():
            while data := await answers.read(65536):
                writer.write(data)

        try:
            await until_first_ends(up(), down())
        finally:
            onward.close()

    async with serving(relay) as address, tenant.yard.client(address=address, project=tenant.project) as far:
        if last_stream == ALL_STREAMS:
            with pytest.raises(TaskyardError, match="may have been carried out"):
                await far.amend(task.id, "more")
        else:
            await far.amend(task.id, "more")
    assert cut and len((await client.get(task.id)).amendments) == (last_stream != ALL_STREAMS)
