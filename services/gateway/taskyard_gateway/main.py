"""The gateway process."""

import asyncio
import resource
from contextlib import suppress
from typing import Any

import structlog
import uvloop

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MAX_REQUEST_BYTES
from taskyard_common.service.grpc_server import (
    NOT_SERVING,
    SERVING,
    add_health,
    listen,
    new_server,
    stop_server,
)
from taskyard_common.service.probes import answering_probes
from taskyard_common.service.running import run_service
from taskyard_common.settings import ServiceHome, Settings
from taskyard_gateway.access.control import Access
from taskyard_gateway.access.memory import DirectoryMemory
from taskyard_gateway.access.rechecks import recheck_sign_ins
from taskyard_gateway.access.sessions import Sessions
from taskyard_gateway.grpc.services import add_services, services, stop_when_idle
from taskyard_gateway.handlers.factory import new_handlers
from taskyard_gateway.http.listener import Listener
from taskyard_gateway.lifecycle import Lifecycle
from taskyard_gateway.upstream.schedulers import Schedulers

log = structlog.get_logger()

# Long enough for a call to wait out a failover.
_GRACE_SECONDS = 10
_OPEN_FILES = 65_536


def main(**flags: Any) -> int:
    return run_service("gateway", _serve, uvloop.new_event_loop, flags)


async def _serve(home: ServiceHome, stopping: asyncio.Event) -> None:
    settings = home.settings
    _allow_many_connections()
    access, lifecycle = Access(settings.rate_limit), Lifecycle()
    sessions = Sessions(access)
    memory = DirectoryMemory(home, sessions.update)
    schedulers = sessions.schedulers = Schedulers(settings, home, memory.update)
    handlers = new_handlers(home, access, schedulers)
    server = new_server(MAX_REQUEST_BYTES)
    add_services(server, handlers, lifecycle)
    health = add_health(server)

    async def set_health(ready: bool) -> None:
        for name in ("readiness", *(service.full_name for service in services())):
            await health.set(name, SERVING if ready else NOT_SERVING)

    async def until_stopped() -> None:
        await until_first_ends(stopping.wait(), lifecycle.follow_readiness(schedulers, set_health))
        log.info("stopping")
        lifecycle.ready = False
        await health.enter_graceful_shutdown()
        await asyncio.sleep(settings.drain_seconds)
        lifecycle.end_streams(schedulers)
        await asyncio.gather(stop_when_idle(server, lifecycle, _GRACE_SECONDS), http.stop(_GRACE_SECONDS))

    await set_health(False)
    listen(server, settings.gateway_listen, home)
    http = Listener(settings, home)
    await server.start()
    log.info("listening", address=settings.gateway_listen, http=settings.http_listen)
    try:
        async with answering_probes(home, lambda: lifecycle.ready):
            await until_first_ends(
                until_stopped(),
                schedulers.follow_leader(),
                memory.keep_on_disk(),
                sessions.revalidate(),
                recheck_sign_ins(settings, sessions),
                _renew_certificate(settings),
                http.serve(handlers, sessions, lifecycle),
            )
    finally:
        await stop_server(server, None)


async def _renew_certificate(settings: Settings) -> None:
    if not settings.tls_cert:
        await asyncio.Event().wait()
    from taskyard_gateway.access.certificates import renew_own  # Slow to import.

    await renew_own(settings)


def _allow_many_connections() -> None:
    """A common default is 1,024 open files, and each watcher and node takes one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with suppress(ValueError, OSError):
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
