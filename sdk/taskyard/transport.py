"""Channels, their security, and errors as gRPC carries them."""

import ipaddress
import os
import random
from collections.abc import Iterator
from pathlib import Path

# Nodes start child processes, and gRPC's fork handlers can hang those. This is read at import.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from taskyard.errors import Code, TaskyardError, invalid
from taskyard.home import Home
from taskyard.limits import MAX_REQUEST_BYTES
from taskyard.times import seconds

KEEPALIVE_MS = 3000

# Without ping_timeout_ms a silent link goes unnoticed for a minute, whatever the keepalive.
KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
]

_CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    *KEEPALIVE_OPTIONS,
    ("grpc.max_receive_message_length", 2 * MAX_REQUEST_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.use_local_subchannel_pool", 1),
]


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise invalid(f"{address!r} is not an address: write it as HOST:PORT")
    return host.strip("[]"), int(port)


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_pem(home: Home, setting: str) -> bytes | None:
    path = home.get(setting)
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise invalid(f"Cannot read {path}: {error.strerror}; fix the setting {setting}") from None


def require_loopback(address: str, home: Home) -> None:
    """Refuse plain text beyond this machine, unless the operator has said otherwise."""
    if not is_loopback(address) and not home.is_on("allow_plaintext"):
        raise invalid(
            f"{address} is beyond loopback and TLS is off, so tokens would travel in the clear: "
            "set up TLS with `taskyard certs`, or set TASKYARD_ALLOW_PLAINTEXT=true"
        )


def open_channel(address: str, home: Home) -> grpc.aio.Channel:
    options = [*_CHANNEL_OPTIONS]
    if is_loopback(address):
        options.append(("grpc.enable_http_proxy", 0))
    authority = read_pem(home, "tls_ca")
    if authority is None and not home.is_on("tls"):
        require_loopback(address, home)
        return grpc.aio.insecure_channel(address, options)
    if name := home.get("tls_server_name"):
        options.append(("grpc.ssl_target_name_override", name))
    key, chain = read_pem(home, "tls_key"), read_pem(home, "tls_cert")
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(authority, key, chain), options)


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token}"),)


def backoff(first: float = 0.1, longest: float = 1.0) -> Iterator[float]:
    """Endless, growing waits, jittered so that a fleet does not reconnect in step."""
    while True:
        yield first * random.uniform(0.5, 1.0)
        first = min(2 * first, longest)


def error_from(error: grpc.aio.AioRpcError, peer: str) -> TaskyardError:
    """The error that the server raised or, for a failure of the link to `peer`, one that says so."""
    code, message = Code(error.code().value[0]), error.details() or ""
    packed = dict(tuple(error.trailing_metadata() or ())).get("grpc-status-details-bin")
    if packed is None:
        if code is Code.UNAVAILABLE:
            cause = message.rpartition("last error: ")[2].rpartition(": ")[2] or "no answer"
            text = f"Cannot reach {peer} ({cause}): start it with `taskyard up`, or check the address"
            return TaskyardError(code, text, reason="UNREACHABLE")
        return TaskyardError(code, message or code.name)

    from google.rpc import error_details_pb2, status_pb2

    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(packed).details:
        _ = detail.Unpack(info) or detail.Unpack(retry)
    wait = seconds(retry.retry_delay) if retry.HasField("retry_delay") else None
    return TaskyardError(code, message, reason=info.reason, metadata=info.metadata, retry_after=wait)
