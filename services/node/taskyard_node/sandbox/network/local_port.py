"""A port on loopback at which the node serves one confinement's processes."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from taskyard_node.contract import Access, LocalPort


@contextmanager
def with_local_port(access: Access) -> Iterator[Access]:
    """It is open before the sandbox is, since that is when ports are let in."""
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = LocalPort(listener, listener.getsockname()[1], secrets.token_hex(16))
        yield replace(access, allow_hosts=[*access.allow_hosts, f"127.0.0.1:{port.number}"], local_port=port)
