"""What the gateway's and the scheduler's gRPC servers have in common."""

import asyncio
from typing import Any, NoReturn

from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from taskyard._support.times import duration
from taskyard._transport.channels import KEEPALIVE_MS, KEEPALIVE_OPTIONS, require_loopback, split_address
from taskyard._transport.tls import Certificates, Pems
from taskyard.errors import TaskyardError, failed_precondition
from taskyard_common.service.tls import server_certificates
from taskyard_common.settings import ServiceHome

import grpc  # isort: skip  # After transport, which sets its environment.

Context = grpc.aio.ServicerContext[Any, Any]

_UNWINDING_SECONDS = 3

SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING


def new_server(max_message_bytes: int) -> grpc.aio.Server:
    return grpc.aio.server(
        options=[
            *KEEPALIVE_OPTIONS,
            ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 3),
            ("grpc.http2.max_ping_strikes", 0),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.max_receive_message_length", max_message_bytes),
            # The default would let a second process share a port that is taken.
            ("grpc.so_reuseport", 0),
        ]
    )


async def stop_server(server: grpc.aio.Server, grace: float | None) -> None:
    """server.stop returns while cancelled calls still unwind, and gRPC prints a traceback for each
    that the closing event loop then has to cancel."""
    await server.stop(grace)
    names = {task: getattr(task.get_coro(), "__name__", "") for task in asyncio.all_tasks()}
    if calls := [task for task, name in names.items() if name == "_schedule_rpc_coro"]:
        await asyncio.wait(calls, timeout=_UNWINDING_SECONDS)


def add_health(server: grpc.aio.Server) -> Any:
    servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    return servicer


def listen(server: grpc.aio.Server, address: str, home: ServiceHome) -> None:
    split_address(address)
    try:
        if certificates := server_certificates(home):
            server.add_secure_port(address, _grpc_credentials(certificates, home.settings.tls_client_auth))
        else:
            require_loopback(address, home)
            server.add_insecure_port(address)
    except RuntimeError:
        raise cannot_listen(address) from None


def cannot_listen(address: str) -> TaskyardError:
    return failed_precondition(
        f"Cannot listen on {address}: stop the program that has the port, "
        "or choose another with `taskyard init --port N --http-port N --scheduler-port N`"
    )


def _grpc_credentials(certificates: Certificates, mutual: bool) -> grpc.ServerCredentials:
    def configuration(pems: Pems) -> grpc.ServerCertificateConfiguration:
        assert pems.key and pems.chain
        return grpc.ssl_server_certificate_configuration(
            [(pems.key, pems.chain)], pems.authority if mutual else None
        )

    in_use = certificates.current()

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks at each new connection. None keeps what it has."""
        nonlocal in_use
        before, in_use = in_use, certificates.current()
        return None if in_use is before else configuration(in_use)

    return grpc.dynamic_ssl_server_credentials(configuration(in_use), renewed, mutual)  # type: ignore[arg-type]


def bearer_token(context: Context) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == "authorization":
            return token_of(str(value))
    return ""


def token_of(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def abort(context: Context, error: TaskyardError) -> NoReturn:
    # A client drops trailers past 8 KiB, and they hold the message twice.
    status = status_pb2.Status(code=error.code, message=error.message[:800])
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain="taskyard", metadata=error.metadata)
    status.details.add().Pack(info)
    if error.retry_after is not None:
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=duration(error.retry_after)))
    rich = rpc_status.to_status(status)
    await context.abort(rich.code, rich.details, rich.trailing_metadata)
