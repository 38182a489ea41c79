"""The scheduler process: serve reads, and lead whenever the store allows."""

import asyncio
import gc
import os
import time
from functools import partial
from typing import Any

import structlog
import uvloop

from taskyard.concurrency import until_first_ends
from taskyard.home import Home
from taskyard.internal.v1.link_pb2_grpc import add_SchedulerServiceServicer_to_server
from taskyard.limits import MAX_REQUEST_BYTES
from taskyard.service import run_service
from taskyard.serving import SERVING, add_health, listen, new_server
from taskyard.transport import backoff
from taskyard.v1.access_service_pb2 import PERMISSION_ADMIN, PERMISSION_NODE
from taskyard_scheduler.core.commands.tokens import install_token
from taskyard_scheduler.core.state import State
from taskyard_scheduler.housekeeping import keep_house
from taskyard_scheduler.leader import Leader
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.server import SchedulerService
from taskyard_scheduler.settings import Settings
from taskyard_scheduler.store.artifacts import Artifacts
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.blobs import DatabaseBlobs
from taskyard_scheduler.store.loading import load_state
from taskyard_scheduler.store.opening import new_store

log = structlog.get_logger()


def main(**overrides: Any) -> int:
    return run_service("scheduler", partial(_serve, overrides), uvloop.new_event_loop)


async def _serve(overrides: dict[str, Any], home: Home, stopping: asyncio.Event) -> None:
    settings = home.load(Settings, **overrides)
    store = new_store(settings.database or str(home.path / "taskyard.db"))
    try:
        replica = Replica(store, Artifacts(store, DatabaseBlobs(store)))
        service = SchedulerService(replica, settings.link_token)
        server = new_server(2 * MAX_REQUEST_BYTES)
        add_SchedulerServiceServicer_to_server(service, server)
        await add_health(server).set("", SERVING)
        listen(server, settings.scheduler_listen, home)
        await server.start()
        log.info("listening", address=settings.scheduler_listen)
        await until_first_ends(stopping.wait(), _lead_when_able(replica, service, settings))
        await server.stop(0.1)
    finally:
        await store.close()


async def _lead_when_able(replica: Replica, service: SchedulerService, settings: Settings) -> None:
    """Only a fault that no retry would cure ends this."""
    prepared, complaint = False, ""
    for pause in backoff(0.1, 0.5):
        try:
            if not prepared:
                await replica.store.prepare()
                prepared = True
            async with replica.store.leadership():
                complaint = ""
                await _lead(replica, service, settings)
        except StoreFailed as error:
            if error.message != complaint:
                log.error("not leading", cause=(complaint := error.message))
        await asyncio.sleep(pause)


async def _lead(replica: Replica, service: SchedulerService, settings: Settings) -> None:
    state = State(settings.policy, time.time(), os.urandom)
    gc.disable()  # A large backlog would otherwise be scanned many times over while it loads.
    try:
        await load_state(replica.store, state)
    finally:
        gc.enable()
    if settings.token:
        install_token(state, "admin", PERMISSION_ADMIN, settings.token)
    if settings.node_token:
        install_token(state, "node", PERMISSION_NODE, settings.node_token)
    replica.state, service.leader = state, Leader(replica, state)
    replica.watchers.set_leading(True)
    log.info("leading", unfinished=len(state.tasks))
    try:
        await until_first_ends(service.leader.run(), keep_house(replica))
    except StoreFailed:
        raise
    except Exception:
        log.exception("dropping memory to reload it from the store")
    finally:
        replica.state = service.leader = None
        replica.watchers.set_leading(False)
