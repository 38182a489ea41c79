"""Channels, their security, and errors as gRPC carries them."""

import ipaddress
import os
import random
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

# Nodes start child processes, and gRPC's fork handlers can hang those. This is read at import.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from taskyard._support.invisible import invisible_note
from taskyard._support.limits import MAX_REQUEST_BYTES
from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError, invalid
from taskyard.home import Home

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
    # gRPC retries an unsent call with no pause or limit, and each try takes memory. It also keeps using a
    # connection whose GOAWAY came with its greeting, so the two together never end.
    ("grpc.enable_retries", 0),
]

# A server that wants TLS, or a client's certificate, says no more than this.
_HANG_UPS = ("Socket closed", "reset by peer", "Broken pipe")
# Later in a message these are only the history of a connection that broke under the call.
_TURNED_AWAY = ("GOAWAY received", "Transport closed")
_TLS_FAULTS = {
    "certificate has expired": ("its certificate has expired", "run `taskyard certs renew` there"),
    "CERTIFICATE_VERIFY_FAILED": ("its certificate is not trusted", "set tls_ca to the CA that signed it"),
    "Hostname Verification": (
        "its certificate is for another name",
        "dial a name that the certificate has, or add this one with `taskyard certs init --host`",
    ),
    "WRONG_VERSION_NUMBER": ("it does not speak TLS", "restart it with TLS on, or remove tls_ca here"),
}


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    note = invisible_note(address)
    if note or not host or "://" in host or not port.isdecimal() or int(port) > 65535:
        raise invalid(f"{address!r}{note and note + ','} is not an address: write it as HOST:PORT")
    return host.strip("[]"), int(port)


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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
    if not home.uses_tls:
        require_loopback(address, home)
        return grpc.aio.insecure_channel(address, options)
    if name := home.get("tls_server_name"):
        options.append(("grpc.ssl_target_name_override", name))
    return cast(grpc.aio.Channel, _RenewingChannel(address, options, home))


class _RenewingChannel:
    """gRPC fixes a channel's certificates for good, so calls after a renewal go on a new channel."""

    def __init__(self, address: str, options: list[tuple[str, int | str]], home: Home) -> None:
        from taskyard._transport.tls import Certificates

        self._address, self._options = address, options
        self._certificates = Certificates(home)
        self._opened: list[grpc.aio.Channel] = []
        self._open()

    def _open(self) -> None:
        self._pems = pems = self._certificates.current()
        credentials = grpc.ssl_channel_credentials(pems.authority, pems.key, pems.chain)
        self._opened.append(grpc.aio.secure_channel(self._address, credentials, self._options))

    def _current(self) -> grpc.aio.Channel:
        if self._certificates.current() is not self._pems:
            self._open()  # The former one stays open for the streams that it carries.
        return self._opened[-1]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("unary_", "stream_")):
            return getattr(self._current(), name)

        def method(*described: Any, **codecs: Any) -> Callable[..., Any]:
            return lambda *given, **options: getattr(self._current(), name)(*described, **codecs)(
                *given, **options
            )

        return method

    async def close(self, grace: float | None = None) -> None:
        for channel in self._opened:
            await channel.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token}"),)


def backoff(first: float = 0.1, longest: float = 1.0) -> Iterator[float]:
    """Endless, growing waits, jittered so that a fleet does not reconnect in step."""
    while True:
        yield first * random.uniform(0.5, 1.0)
        first = min(2 * first, longest)


def _unreachable(peer: str, message: str) -> TaskyardError:
    """If the peer was there and TLS failed, metadata["tls"] says how."""
    cause = message.rpartition("last error: ")[2].rpartition(": ")[2] or "no answer"
    advice, metadata = "start it with `taskyard up`, or check the address", {}
    if fault := next((fault for sign, fault in _TLS_FAULTS.items() if sign in message), None):
        (cause, advice), metadata = fault, {"tls": fault[0]}
    elif any(sign in message for sign in _HANG_UPS):
        advice += " and, if it uses TLS, tls_ca and for mutual TLS tls_cert"
    elif "GOAWAY received" in message:
        cause = "it is closing the connection"
    text = f"Cannot reach {peer} ({cause}): {advice}"
    return TaskyardError(Code.UNAVAILABLE, text, reason="UNREACHABLE", metadata=metadata)


def was_never_read(error: grpc.aio.AioRpcError) -> bool:
    """Whether a closing connection turned the call away. gRPC says so only in words."""
    return (error.details() or "").removeprefix("Stream removed (").startswith(_TURNED_AWAY)


def error_from(error: grpc.aio.AioRpcError, peer: str) -> TaskyardError:
    """The error that the server raised or, for a failure of the link to `peer`, one that says so."""
    code, message = Code(error.code().value[0]), error.details() or ""
    packed = dict(tuple(error.trailing_metadata() or ())).get("grpc-status-details-bin")
    if packed is None:
        if code is Code.UNAVAILABLE:
            return _unreachable(peer, message)
        if code is Code.UNIMPLEMENTED:
            return TaskyardError(code, f"The call is unknown to {peer}: upgrade it, or check the address")
        return TaskyardError(code, message or code.name)

    from google.rpc import error_details_pb2, status_pb2

    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(packed).details:
        _ = detail.Unpack(info) or detail.Unpack(retry)
    wait = seconds(retry.retry_delay) if retry.HasField("retry_delay") else None
    return TaskyardError(code, message, reason=info.reason, metadata=info.metadata, retry_after=wait)
