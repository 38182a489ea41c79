"""HTTP to a tracker, with its failures as TaskyardErrors."""

import asyncio
import os
from collections.abc import Awaitable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from taskyard import __version__
from taskyard._support.limits import MIB
from taskyard.errors import Code, TaskyardError, invalid, quoted, unavailable

Value = TypeVar("Value")

_TAIL_BYTES = 4 * MIB
_CODES = {
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    409: Code.ALREADY_EXISTS,
    410: Code.NOT_FOUND,
}


@dataclass(frozen=True)
class Secret:
    """From a file, which is read at each use so that it can be rotated, or else from a variable."""

    variable: str
    flag: str
    file: Path | None = None

    def read(self) -> str:
        try:
            text = self.file.read_text("utf-8-sig") if self.file else os.environ.get(self.variable, "")
        except OSError as error:
            raise invalid(f"Cannot read {self.file}: {error.strerror}; check {self.flag}") from None
        except UnicodeError:
            raise invalid(f"{self.file} is not UTF-8 text: save it as UTF-8") from None
        if not (text := text.strip()):
            raise invalid(f"{self.file or self.variable} is empty: set {self.variable} or give {self.flag}")
        if not text.isprintable():
            raise invalid(f"{self.file or self.variable} holds more than one line: keep only the secret")
        return text

    def bearer(self) -> dict[str, str]:
        if not (token := self.read()).isascii():
            raise invalid(f"{self.file or self.variable} holds characters that no token has: copy it again")
        return {"Authorization": f"Bearer {token}"}


def base_url(url: str) -> str:
    with suppress(ValueError, httpx.InvalidURL):
        parts = urlsplit(str(httpx.URL(url.strip())))
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if sound and "@" not in parts.netloc and len(url) <= 100:
            return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
    raise invalid("The URL will not do: write it as http(s)://HOST[:PORT], short and with no login")


def refusal(name: str, status: int, said: object) -> TaskyardError:
    """UNAVAILABLE if the same request may work later."""
    passing = status >= 500 or status in (408, 429)
    code = Code.UNAVAILABLE if passing else _CODES.get(status, Code.INVALID_ARGUMENT)
    remedy = ": check the token and what it may do" if status in (401, 403) else ""
    return TaskyardError(code, f"{name} answered {status} {quoted(str(said), 300)}{remedy}")


class HttpClient:
    def __init__(self, name: str, timeout: float, **options: Any) -> None:
        self.name, self._timeout = name, timeout
        agent = {"User-Agent": f"taskyard/{__version__}"}
        self.session = httpx.AsyncClient(headers=agent, timeout=None, **options)

    async def send(self, method: str, url: str, headers: Mapping[str, str], **options: Any) -> httpx.Response:
        try:
            # Unlike httpx's own limits, this one also ends an answer that trickles.
            async with asyncio.timeout(self._timeout):
                return await self.session.request(method, url, headers=headers, **options)
        except TimeoutError:
            raise unavailable(f"{self.name} did not answer in {self._timeout:g} s") from None
        except httpx.RequestError as error:
            raise self.unreachable(error) from None

    async def tail(self, url: str, headers: Mapping[str, str]) -> str:
        """The end of a text of any size, or of as much as comes in time."""
        kept = bytearray()
        try:
            with suppress(TimeoutError):
                async with (
                    asyncio.timeout(self._timeout),
                    self.session.stream("GET", url, headers=headers) as response,
                ):
                    if not response.is_success:
                        raise refusal(self.name, response.status_code, response.reason_phrase)
                    if "html" in response.headers.get("Content-Type", ""):  # A page to sign in on.
                        return ""
                    async for chunk in response.aiter_bytes():
                        kept += chunk
                        del kept[:-_TAIL_BYTES]
        except httpx.RequestError as error:
            raise self.unreachable(error) from None
        return kept.decode(errors="replace")

    def unreachable(self, error: httpx.RequestError) -> TaskyardError:
        return unavailable(f"{self.name} cannot be reached ({error!r:.200}): check the URL and the server")

    def json(self, response: httpx.Response) -> Any:
        if not response.is_success:
            raise refusal(self.name, response.status_code, response.text)
        try:
            return response.json()
        except ValueError:
            raise invalid(f"{self.name} did not answer with JSON: check the URL") from None


async def or_else(
    default: Value, asking: Awaitable[Value], codes: Container[Code] = (Code.NOT_FOUND,)
) -> Value:
    try:
        return await asking
    except TaskyardError as error:
        if error.code not in codes:
            raise
        return default


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
