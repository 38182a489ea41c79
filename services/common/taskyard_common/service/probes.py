"""A port for Kubernetes' gRPC probes, which cannot speak TLS. It serves grpc.health.v1 and nothing else."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from taskyard._support.limits import KIB
from taskyard.errors import failed_precondition
from taskyard_common.service.grpc_server import NOT_SERVING, SERVING, Context, new_server
from taskyard_common.settings import ServiceHome

import grpc  # isort: skip  # After transport, which sets its environment.


@asynccontextmanager
async def answering_probes(home: ServiceHome, is_ready: Callable[[], object]) -> AsyncIterator[None]:
    """Listens at the setting health_listen, if any. The service "" is liveness; "readiness" is readiness."""
    address = home.settings.health_listen
    if address == "off":
        yield
        return

    # It runs on the process's event loop, so a loop that hangs fails the liveness probe.
    async def check(request: HealthCheckRequest, context: Context) -> HealthCheckResponse:
        if request.service not in ("", "readiness"):
            await context.abort(grpc.StatusCode.NOT_FOUND, 'Ask for the service "" or "readiness"')
        return HealthCheckResponse(status=SERVING if not request.service or is_ready() else NOT_SERVING)

    server = new_server(KIB)
    method = grpc.unary_unary_rpc_method_handler(
        check, HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("grpc.health.v1.Health", {"Check": method})]
    )
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise failed_precondition(
            f"Cannot listen on {address}: give this process a health_listen of its own"
        ) from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)
