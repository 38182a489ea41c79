"""What the gateway's and the scheduler's gRPC servers have in common."""

from typing import Any, NoReturn

from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from taskyard.errors import TaskyardError, invalid, not_now
from taskyard.home import Home
from taskyard.times import duration
from taskyard.transport import KEEPALIVE_MS, KEEPALIVE_OPTIONS, read_pem, require_loopback, split_address

import grpc  # isort: skip  # After transport, which sets its environment.

Context = grpc.aio.ServicerContext[Any, Any]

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


def add_health(server: grpc.aio.Server) -> Any:
    servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    return servicer


def listen(server: grpc.aio.Server, address: str, home: Home) -> None:
    split_address(address)
    try:
        if home.get("tls_cert"):
            server.add_secure_port(address, _renewing_credentials(home))
        else:
            require_loopback(address, home)
            server.add_insecure_port(address)
    except RuntimeError:
        raise cannot_listen(address) from None


def cannot_listen(address: str) -> TaskyardError:
    return not_now(
        f"Cannot listen on {address}: stop the program that has the port, "
        "or choose another with `taskyard init --port N --http-port N --scheduler-port N`"
    )


def _renewing_credentials(home: Home) -> grpc.ServerCredentials:
    """Credentials that are read again for each new connection, so a renewal needs no restart."""
    mutual = home.is_on("tls_client_auth")

    def read() -> grpc.ServerCertificateConfiguration:
        key, chain = read_pem(home, "tls_key"), read_pem(home, "tls_cert")
        if not key or not chain:
            raise invalid("TLS needs both tls_cert and tls_key: set them, or run `taskyard certs`")
        authority = read_pem(home, "tls_ca") if mutual else None
        return grpc.ssl_server_certificate_configuration([(key, chain)], authority)

    return grpc.dynamic_ssl_server_credentials(read(), read, require_client_authentication=mutual)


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
