"""The gateway process."""

import asyncio
from functools import partial
from typing import Any

import structlog
import uvloop

from taskyard.concurrency import until_first_ends
from taskyard.home import Home
from taskyard.limits import MAX_REQUEST_BYTES
from taskyard.service import run_service
from taskyard.serving import SERVING, add_health, listen, new_server
from taskyard_gateway.access import Access
from taskyard_gateway.grpc_api import add_services, services
from taskyard_gateway.handlers import Handlers
from taskyard_gateway.schedulers import Schedulers
from taskyard_gateway.settings import Settings

log = structlog.get_logger()


def main(**overrides: Any) -> int:
    return run_service("gateway", partial(_serve, overrides), uvloop.new_event_loop)


async def _serve(overrides: dict[str, Any], home: Home, stopping: asyncio.Event) -> None:
    settings = home.load(Settings, **overrides)
    access = Access(settings.rate_limit)
    schedulers = Schedulers(settings, home, access.update)
    server = new_server(MAX_REQUEST_BYTES)
    add_services(server, Handlers(access, schedulers))
    health = add_health(server)
    for name in ("", *(service.full_name for service in services())):
        await health.set(name, SERVING)
    listen(server, settings.gateway_listen, home)
    await server.start()
    log.info("listening", address=settings.gateway_listen)
    await until_first_ends(stopping.wait(), schedulers.follow_leader())
    await server.stop(0.1)
