"""The scheduler process: serve reads, and lead whenever the store allows."""

import asyncio
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import structlog
import uvloop

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MAX_REQUEST_BYTES
from taskyard._transport.channels import backoff
from taskyard.v1.access_service_pb2 import PERMISSION_ADMIN, PERMISSION_NODE
from taskyard_common.console import console_url
from taskyard_common.internal.v1.link_pb2_grpc import add_SchedulerServiceServicer_to_server
from taskyard_common.service.grpc_server import SERVING, add_health, listen, new_server, stop_server
from taskyard_common.service.probes import answering_probes
from taskyard_common.service.running import run_service
from taskyard_common.settings import ServiceHome, Settings
from taskyard_scheduler.core.features.access.tokens import install_token
from taskyard_scheduler.core.model.state import Policy, State
from taskyard_scheduler.key_keeper import KeyKeeper
from taskyard_scheduler.leader.loop import Leader, load
from taskyard_scheduler.leader.quarantine import Quarantine
from taskyard_scheduler.leader.steady_clock import SteadyClock
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.retention.job import run_retention
from taskyard_scheduler.retention.sweep import Periods
from taskyard_scheduler.server import SchedulerService
from taskyard_scheduler.store.artifacts.blobs import Blobs, DatabaseBlobs
from taskyard_scheduler.store.artifacts.index import Artifacts
from taskyard_scheduler.store.artifacts.s3 import S3Blobs
from taskyard_scheduler.store.base import Store, StoreFailed, StoreFull
from taskyard_scheduler.store.opening import database_of, new_store
from taskyard_scheduler.telemetry.setup import add_observers

log = structlog.get_logger()
# One for the process, so that a new lead does not begin by believing a jump.
_clock = SteadyClock()

_HANDOVER_SECONDS = 5.0
# Time for the last replies and for reads in progress. Watches resume on another replica.
_GRACE_SECONDS = 0.3


def main(**flags: Any) -> int:
    return run_service("scheduler", _serve, uvloop.new_event_loop, flags)


async def _serve(home: ServiceHome, stopping: asyncio.Event) -> None:
    settings = home.settings
    if (store := await _open_when_able(database_of(home, settings.database), stopping)) is None:
        return
    try:
        replica = Replica(store, Artifacts(store, await _blobs(store, settings)))
        add_observers(home, replica)
        service = SchedulerService(replica, settings.link_token)
        server = new_server(2 * MAX_REQUEST_BYTES)
        add_SchedulerServiceServicer_to_server(service, server)
        await add_health(server).set("", SERVING)
        listen(server, settings.scheduler_listen, home)
        await server.start()
        log.info("listening", address=settings.scheduler_listen)
        prepared, keys = asyncio.Event(), KeyKeeper(home, replica)
        try:
            async with answering_probes(home, prepared.is_set):
                await until_first_ends(
                    _lead_when_able(replica, service, home, keys, prepared, stopping),
                    keys.keep_answering(prepared),
                    _stop(service, stopping),
                )
        finally:
            await stop_server(server, _GRACE_SECONDS)
            await keys.leave()
    finally:
        await store.close()
    log.info("stopped")


async def _open_when_able(database: str, stopping: asyncio.Event) -> Store | None:
    complaint = ""
    while not stopping.is_set():
        try:
            return new_store(database)
        except StoreFull as error:
            if error.message != complaint:
                log.error("waiting for room", cause=(complaint := error.message))
        await asyncio.sleep(0.5)
    return None


async def _blobs(store: Store, settings: Settings) -> Blobs:
    if not settings.artifact_store:
        return DatabaseBlobs(store)
    blobs = S3Blobs(settings.artifact_store, settings.s3_endpoint, DatabaseBlobs(store))
    await blobs.check()
    return blobs


@cache
def _entropy() -> Callable[[int], bytes]:
    """Buffered, since each attempt takes a token."""
    return Path("/dev/urandom").open("rb").read


async def _stop(service: SchedulerService, stopping: asyncio.Event) -> None:
    """A standby stops at once, and a leader gets the time to finish its batch."""
    await stopping.wait()
    if service.leader is not None:
        service.leader.stop()
        await asyncio.sleep(_HANDOVER_SECONDS)


async def _lead_when_able(
    replica: Replica,
    service: SchedulerService,
    home: ServiceHome,
    keys: KeyKeeper,
    prepared: asyncio.Event,
    stopping: asyncio.Event,
) -> None:
    """Raises only for a fault that no retry would cure."""
    complaint, pauses, quarantine = "", backoff(0.1, 0.5), Quarantine()
    while True:
        try:
            if not prepared.is_set():
                await replica.store.prepare()
                await keys.answer()
                prepared.set()
            async with replica.store.leadership() as epoch:
                complaint = ""
                await _lead(replica, service, home, keys, epoch, quarantine)
        except StoreFailed as error:
            if error.message != complaint:
                log.error("not leading", cause=(complaint := error.message))
        if stopping.is_set():
            return
        await asyncio.sleep(next(pauses))


async def _lead(
    replica: Replica,
    service: SchedulerService,
    home: ServiceHome,
    keys: KeyKeeper,
    epoch: int,
    quarantine: Quarantine,
) -> None:
    settings = home.settings
    policy = Policy(settings.lease_seconds, settings.max_backlog, console_url=console_url(home))
    state = State(policy, _clock(), _entropy())
    await load(replica, state)
    for setting, secret, name, permission in (
        ("token", settings.token, "admin", PERMISSION_ADMIN),
        ("node_token", settings.node_token, "node", PERMISSION_NODE),
    ):
        if secret and not install_token(state, name, permission, secret):
            log.warning("setting ignored", setting=setting, cause="It holds another token's secret")
    await keys.start_leading(state)
    leader = Leader(replica, state, epoch, quarantine, _clock)
    replica.state = state
    service.set_leader(leader)
    replica.watchers.set_leading(True)
    log.info("leading", epoch=epoch, unfinished=len(state.tasks))
    try:
        await until_first_ends(
            leader.run(), run_retention(replica, leader, Periods.of(settings)), keys.lead(leader, state)
        )
    except StoreFailed:
        raise
    except Exception:
        log.exception("dropping memory to reload it from the store")
    finally:
        replica.state = None
        service.set_leader(None)
        replica.watchers.set_leading(False)
