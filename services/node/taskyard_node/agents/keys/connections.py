"""The node's connections to a provider, with the proxy and the certificates that the agent would use."""

import asyncio
import functools
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress

import httpx

from taskyard_node.sandbox.network.routes import Routes
from taskyard_node.sandbox.variables import CERTIFICATE_VARIABLES

_AUTHORITIES = (*CERTIFICATE_VARIABLES, "CODEX_CA_CERTIFICATE")
_IDENTITY = ("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")
# Longer than most tool calls, so that the next model call needs no handshake.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=50)


async def transport_to(url: httpx.URL, env: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    port = url.port or (443 if url.scheme == "https" else 80)
    proxy = (await Routes(None, env).find(url.scheme, url.host, port))[0].proxy
    authorities, identity = (tuple(env.get(name, "") for name in each) for each in (_AUTHORITIES, _IDENTITY))

    def create() -> httpx.AsyncHTTPTransport:
        context = _context(authorities, identity)
        if not proxy:
            return httpx.AsyncHTTPTransport(context, limits=_LIMITS)
        through = httpx.Proxy(proxy.geturl(), ssl_context=context if proxy.scheme == "https" else None)
        return httpx.AsyncHTTPTransport(context, limits=_LIMITS, proxy=through)

    return await asyncio.to_thread(create)  # It imports a library, and reads certificates.


@functools.cache
def _context(authorities: tuple[str, ...], identity: tuple[str, ...]) -> ssl.SSLContext:
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many company CAs fail it, and the agents take them.
    for path in set(filter(None, authorities)):
        with suppress(OSError):
            is_folder = os.path.isdir(path)  # noqa: PTH112
            context.load_verify_locations(*((None, path) if is_folder else (path,)))
    certificate, key, passphrase = identity
    if certificate:
        context.load_cert_chain(certificate, key or None, passphrase)
    return context
