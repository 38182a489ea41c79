"""Finding the leader among the schedulers, and calling them.

A link is offered to every scheduler at once. A standby leaves it waiting until it takes over, so the
gateway turns to a new leader as soon as there is one, whatever has become of the old.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from time import monotonic

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard._transport.channels import backoff, bearer, split_address
from taskyard._transport.uploading import write_all
from taskyard.errors import Code, TaskyardError, unavailable
from taskyard.home import Home
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_common.internal.v1.link_pb2 import Call, FollowRequest, QueryRequest, UploadRequest
from taskyard_common.settings import Settings
from taskyard_gateway.upstream.link import Link
from taskyard_gateway.upstream.peers import Peer, resolve

log = structlog.get_logger()

# Callers ride out a failover here, without an error.
_WAIT_FOR_LEADER_SECONDS = 5
# Only the leader knows why a task waits, so reads give a quick takeover this long before they try a standby.
_PREFER_LEADER_SECONDS = 1
# With no link, a gateway hears of no revoked token. After this long it serves no more reads.
_TRUST_DIRECTORY_SECONDS = 30


class Schedulers:
    def __init__(
        self, settings: Settings, home: Home, on_directory: Callable[[Link, Directory], None]
    ) -> None:
        for name in settings.schedulers:
            split_address(name)
        self._names, self._home = list(dict.fromkeys(settings.schedulers)), home
        self._metadata = bearer(settings.link_token)
        self._on_directory = on_directory
        self._peers: set[Peer] = set()
        self._leading: Peer | None = None
        self._linked, self._unlinked = asyncio.Event(), asyncio.Event()
        self._unlinked_at = -math.inf
        self._log_failures_after = monotonic() + _WAIT_FOR_LEADER_SECONDS
        self._logged_failures: dict[str, str] = {}
        self._handovers: set[asyncio.Task[None]] = set()
        self.link: Link | None = None

    async def follow_leader(self) -> None:
        await until_first_ends(*map(self._follow_name, self._names))

    async def _follow_name(self, name: str) -> None:
        """Keep up with the addresses that a name stands for."""
        followed: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                try:
                    addresses = set(await resolve(name))
                except (OSError, UnicodeError) as error:
                    self._log_failure(name, f"Its name does not resolve ({error})")
                    addresses = set(followed)
                for address in addresses - followed.keys():
                    followed[address] = asyncio.create_task(self._follow(Peer(address, name, self._home)))
                # A pod leaves its Service before it has handed over.
                for address in followed.keys() - addresses - {self._leading and self._leading.address}:
                    followed.pop(address).cancel()
                for task in followed.values():
                    if task.done():
                        task.result()
                if not self._trusts_directory():
                    for peer in self._peers:
                        peer.abandon_calls()
                await asyncio.sleep(2 if self.link else 0.5)
        finally:
            for task in followed.values():
                task.cancel()
            await asyncio.gather(*followed.values(), return_exceptions=True)

    async def _follow(self, peer: Peer) -> None:
        self._peers.add(peer)
        try:
            for pause in backoff(0.05, 0.1):
                await self._offer_link(peer)
                await asyncio.sleep(pause)
        finally:
            self._peers.remove(peer)
            await peer.channel.close()

    async def _offer_link(self, peer: Peer) -> None:
        def on_directory(directory: Directory) -> None:
            if self.link is not link:
                if self.link is not None and link.epoch <= self.link.epoch:
                    raise _NotNewer
                self._switch_leader(peer, link)
            self._on_directory(link, directory)

        link, call = Link(on_directory), peer.stub.Link(metadata=self._metadata)
        error = unavailable("The scheduler is restarting or changing its leader: try again")
        stopping = False
        try:
            with peer.calling(call, link=True):
                await link.run(call)
        except asyncio.CancelledError:
            stopping = True
            raise
        except _NotNewer:
            # The leader under another address, or one that has yet to learn that it was deposed.
            await self._unlinked.wait()
        except TaskyardError as ending:
            if ending.code is not Code.UNAVAILABLE:
                self._log_failure(peer.address, ending.message)
                return
            error = ending
            if self.link is None and monotonic() > self._log_failures_after:
                self._log_failure(peer.address, peer.last_failure)
        finally:
            if self.link is link:
                self._unlink()
                if not stopping:
                    log.warning("unlinked", scheduler=peer.address)
            link.end_nodes(error)
            if error.reason == "HANDED_OVER":
                self._hand_over(link)
            else:
                link.fail_calls(error)

    def _hand_over(self, link: Link) -> None:
        """A leader that retires has answered all that it did, so the rest can go to the next."""

        async def resend() -> None:
            try:
                (await self.leader()).take_over(link)
            except TaskyardError as error:
                link.fail_calls(error)

        handover = asyncio.create_task(resend())
        self._handovers.add(handover)
        handover.add_done_callback(self._handovers.discard)

    def _switch_leader(self, peer: Peer, link: Link) -> None:
        if self._leading is not None:
            self._leading.abandon_calls(links=True)
        self.link, self._leading = link, peer
        self._logged_failures.clear()
        self._unlinked.clear()
        self._linked.set()
        log.info("linked", scheduler=peer.address, epoch=link.epoch)

    def _unlink(self) -> None:
        self.link, self._leading, self._unlinked_at = None, None, monotonic()
        self._log_failures_after = self._unlinked_at + _WAIT_FOR_LEADER_SECONDS
        self._linked.clear()
        self._unlinked.set()

    def _log_failure(self, where: str, cause: str) -> None:
        if cause != self._logged_failures.get(where):
            log.error("cannot link", scheduler=where, cause=cause)
        self._logged_failures[where] = cause

    def _trusts_directory(self) -> bool:
        return self.link is not None or monotonic() - self._unlinked_at < _TRUST_DIRECTORY_SECONDS

    async def _wait_for_link(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.link is None:
                    await self._linked.wait()

    async def leader(self) -> Link:
        await self._wait_for_link(_WAIT_FOR_LEADER_SECONDS)
        if self.link is None:
            where = ", ".join(self._names)
            message = (
                f"The gateway finds no leading scheduler at {where}: check that it and its database are up"
            )
            raise TaskyardError(Code.UNAVAILABLE, message, reason="NO_LEADER", retry_after=0.5)
        return self.link

    async def _replica(self) -> Peer:
        while self._leading is None:
            await self._wait_for_link(max(self._unlinked_at + _PREFER_LEADER_SECONDS - monotonic(), 0))
            standby = next((peer for peer in self._peers if peer.connected), None)
            if self._leading is None and standby and self._trusts_directory():
                return standby
            await self.leader()
        return self._leading

    async def query(self, call: Call) -> bytes:
        peer = await self._replica()
        asking = peer.stub.Query(QueryRequest(call=call), metadata=self._metadata)
        with peer.calling(asking):
            return (await asking).response

    async def follow(self, call: Call) -> AsyncGenerator[bytes]:
        peer = await self._replica()
        stream = peer.stub.Follow(FollowRequest(call=call), metadata=self._metadata)
        with peer.calling(stream):
            async for answer in stream:
                yield answer.response

    async def upload(self, calls: AsyncIterator[Call]) -> bytes:
        async def requests() -> AsyncIterator[UploadRequest]:
            async for call in calls:
                yield UploadRequest(call=call)
            yield UploadRequest()

        peer = await self._replica()
        stream = peer.stub.Upload(metadata=self._metadata)
        with peer.calling(stream):
            return (await write_all(stream, requests())).response


class _NotNewer(Exception):
    pass
