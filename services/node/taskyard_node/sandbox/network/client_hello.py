"""The server that a TLS client asks for. A CDN goes by that name, whichever host the tunnel leads to."""

import asyncio
import ssl

_HANDSHAKE = b"\x16"
_MOST_BYTES = 2**17


async def read_opening(reader: asyncio.StreamReader) -> tuple[bytes, str]:
    """A client's first bytes, and the name in them, if any. A handshake that cannot be read is an OSError."""
    opening = await reader.read(2**16)
    if not opening.startswith(_HANDSHAKE):
        return opening, ""
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _, name, __: names.append(name)
    incoming = ssl.MemoryBIO()
    server, piece = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), opening
    while piece and len(opening) <= _MOST_BYTES:
        incoming.write(piece)
        try:
            server.do_handshake()
        except ssl.SSLError as error:  # With no certificate it fails in any case, once it has told the name.
            if names:
                return opening, names[0] or ""
            if not isinstance(error, ssl.SSLWantReadError):
                raise
        opening += (piece := await reader.read(2**16))
    raise ConnectionAbortedError
