"""One signed POST to a webhook. What it reports names neither the URL nor the host, which may be secret."""

import asyncio
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from taskyard import __version__
from taskyard._support.protojson import dumps
from taskyard._support.times import duration
from taskyard.errors import Code, TaskyardError
from taskyard.v1.webhook_service_pb2 import DeliveryTry, WebhookTarget
from taskyard.webhooks import SIGNATURE_HEADER, sign
from taskyard_common.security.addresses import AllowList
from taskyard_node.contract import InProcessExecutor

if TYPE_CHECKING:
    import httpx

_CONNECT_SECONDS = 4
_ANSWER_BYTES = 4096

# Takes the body of a 2xx answer, and says why the message was refused all the same.
Refusal = Callable[[bytes], str]


class WebhookClient:
    def __init__(self, allow_hosts: Iterable[str]) -> None:
        self._allowed = AllowList(allow_hosts)
        self._lookups: dict[tuple[str, int], asyncio.Task[list[str]]] = {}

    async def post(
        self, target: WebhookTarget, body: Mapping[str, Any], headers: Mapping[str, str], limit: float
    ) -> DeliveryTry:
        """The timestamp is in the body, so that the signature covers it."""
        now = int(time.time())
        content = dumps({**body, "timestamp": now}).encode()
        signed = {**headers, "X-Webhook-Timestamp": str(now), SIGNATURE_HEADER: sign(target.secret, content)}
        return await self.post_json(target.url, content, signed, limit)

    async def post_json(
        self,
        url: str,
        content: bytes,
        headers: Mapping[str, str],
        limit: float,
        refusal: Refusal | None = None,
    ) -> DeliveryTry:
        import httpx  # Most nodes never post, and start sooner and smaller without it.

        started = time.monotonic()
        sent = {**headers, "Content-Type": "application/json", "User-Agent": f"taskyard/{__version__}"}
        outcome = DeliveryTry()
        try:
            async with asyncio.timeout(limit):
                outcome.status_code, answer = await self._send(httpx.URL(url), content, sent, bool(refusal))
            outcome.error = _objection(outcome.status_code) or (refusal(answer) if refusal else "")
        except TimeoutError:
            outcome.error = f"No answer within {limit:g} s: have the receiver answer first and work after"
        except TaskyardError as error:
            outcome.error = (
                "The address is not public: add it to the node's allow_hosts for webhooks"
                if error.code is Code.PERMISSION_DENIED
                else "The host name does not resolve: check the URL"
            )
        except (httpx.InvalidURL, UnicodeError):
            outcome.error = "The URL is malformed: correct it"
        except (httpx.HTTPError, OSError) as error:
            outcome.error = _cause(
                error, connecting=isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            )
        outcome.duration.CopyFrom(duration(time.monotonic() - started))
        return outcome

    async def _send(
        self, url: "httpx.URL", content: bytes, headers: dict[str, str], read: bool
    ) -> tuple[int, bytes]:
        """Connects to the very address that was checked, and follows no redirect."""
        import httpx

        host = url.raw_host.decode()
        headers["Host"] = url.netloc.decode()
        if url.userinfo:
            headers["Authorization"] = (
                "Basic " + b64encode(f"{url.username}:{url.password}".encode()).decode()
            )
        extensions = {"sni_hostname": host, "timeout": {"connect": _CONNECT_SECONDS}}

        async def send_to(address: str) -> tuple[int, bytes]:
            pinned = url.copy_with(host=address, userinfo=b"")
            request = httpx.Request("POST", pinned, content=content, headers=headers, extensions=extensions)
            # A pool would know a connection by its address, and reuse it for a name that it never verified.
            async with httpx.AsyncHTTPTransport(verify=self._tls) as transport:
                response, answer = await transport.handle_async_request(request), b""
                if read:
                    async for chunk in response.aiter_raw():
                        if len(answer := answer + chunk) > _ANSWER_BYTES:
                            break
                return response.status_code, answer

        *others, last = await self._resolve(host, url.port or (443 if url.scheme == "https" else 80))
        for address in others:
            try:
                return await send_to(address)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await send_to(last)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        import httpx

        return httpx.create_ssl_context()

    async def _resolve(self, host: str, port: int) -> list[str]:
        """Posts to one host share a look-up, so a dead name server ties up one thread and not all."""
        key = (host, port)

        def forget(lookup: asyncio.Task[list[str]]) -> None:
            del self._lookups[key]
            if not lookup.cancelled():
                lookup.exception()  # Its waiters may all have timed out.

        if key not in self._lookups:
            self._lookups[key] = asyncio.create_task(self._allowed.resolve(host, port))
            self._lookups[key].add_done_callback(forget)
        return await asyncio.shield(self._lookups[key])


def _objection(status: int) -> str:
    if 200 <= status < 300:
        return ""
    advice = "redirects are not followed, so give the final URL" if status // 100 == 3 else "see its log"
    if status in (401, 403, 404, 410):
        advice = "check the URL, and that the receiver still takes it"
    return f"The receiver answered {status}: {advice}"


def _cause(error: Exception, connecting: bool) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "The receiver's certificate was refused: renew it, or set the node's SSL_CERT_FILE to its CA"
    if connecting:
        return "Cannot connect to the receiver: check that it is up, and the URL's scheme and port"
    return "The receiver closed the connection or did not answer in HTTP: see its log"


class PostingExecutor(InProcessExecutor):
    """An executor whose client also posts the node's event deliveries."""

    client: WebhookClient
