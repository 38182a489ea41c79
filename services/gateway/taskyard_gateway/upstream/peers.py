"""The scheduler processes that the setting `schedulers` names, each with a channel of its own."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from taskyard._transport.channels import open_channel, split_address
from taskyard._transport.gateways import failure_of
from taskyard.errors import Code, TaskyardError, unavailable
from taskyard.home import Home
from taskyard_common.internal.v1.link_pb2_grpc import SchedulerServiceStub

import grpc  # isort: skip  # After transport, which sets its environment.


async def resolve(name: str) -> list[str]:
    """Every address of HOST:PORT. A headless Service has one for each scheduler."""
    given, port = split_address(name)
    found = await asyncio.get_running_loop().getaddrinfo(given, port, type=socket.SOCK_STREAM)
    return [
        f"[{host!s}]:{port}" if family == socket.AF_INET6 else f"{host!s}:{port}"
        for family, _, _, _, (host, *_) in found
    ]


class Peer:
    def __init__(self, address: str, name: str, home: Home) -> None:
        self.address = address
        # The certificate is for the name, though the channel is to one of its addresses.
        home = copy(home)
        home.config = {"tls_server_name": split_address(name)[0]} | home.config
        self.channel = open_channel(address, home)
        self.stub = SchedulerServiceStub(self.channel)
        self.last_failure = ""
        # Each call in flight, and whether it is a link.
        self._calls: dict[Any, bool] = {}

    @property
    def connected(self) -> bool:
        return self.channel.get_state() is grpc.ChannelConnectivity.READY

    def abandon_calls(self, links: bool = False) -> None:
        for call, is_link in list(self._calls.items()):
            if links or not is_link:
                call.cancel()

    @contextmanager
    def calling(self, call: Any, link: bool = False) -> Iterator[None]:
        """Ends the call with the block, and gives its failure as callers should see it."""
        self._calls[call] = link
        try:
            yield
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            raise _went_away() from None
        except grpc.aio.AioRpcError as failure:
            error, self.last_failure = failure_of(failure), failure.details() or ""
            if error.reason == "UNREACHABLE":
                error = _went_away()
            elif error.code is Code.UNAUTHENTICATED and not link:  # The link token, not the caller's.
                error = unavailable(error.message)
            elif error.code is Code.UNKNOWN:
                error = TaskyardError(Code.INTERNAL, "The scheduler failed on this call: see its log")
            raise error from None
        finally:
            del self._calls[call]
            call.cancel()


def _went_away() -> TaskyardError:
    return unavailable("The scheduler is restarting or changing its leader: try again")
