"""GitHub's REST and GraphQL APIs, used as its guide for integrators asks."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx
import structlog

from taskyard.errors import invalid, quoted, unavailable
from taskyard_integrations.bridge.http import HttpClient, Secret

log = structlog.get_logger()

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_UNHINTED_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600


class _Page(NamedTuple):
    etag: str = ""
    items: Sequence[Any] = ()
    next_url: str = ""


class Api:
    """Requests go one at a time, and none while a rate limit lasts."""

    def __init__(self, url: str, token: Secret, timeout: float, write_pause: float) -> None:
        public = url == "https://github.com"
        self._rest = "https://api.github.com" if public else f"{url}/api/v3"
        self._graphql = f"{self._rest}/graphql" if public else f"{url}/api/graphql"
        self._token, self._write_pause = token, write_pause
        # A renamed repository redirects. httpx does not take the token to another origin.
        self._http = HttpClient("GitHub", timeout, follow_redirects=True)
        self._turn = asyncio.Lock()
        self._resume_at = self._next_write_at = 0.0
        self._limited_in_a_row = 0
        self._polled: dict[str, dict[str, _Page]] = {}
        self.poll_interval = 0.0

    async def call(self, method: str, path: str, **options: Any) -> Any:
        return self._http.json(await self._send(method, self._rest + path, method != "GET", **options))

    async def query(self, query: str, **variables: Any) -> Any:
        body = {"query": query, "variables": variables}
        answer = self._http.json(await self._send("POST", self._graphql, False, json=body))
        # A deleted issue is a null among the others, with an error beside it.
        if faults := [each for each in answer.get("errors", []) if each.get("type") != "NOT_FOUND"]:
            if faults[0].get("type") == "RATE_LIMITED":
                self._pause(max(self._resume_at - time.monotonic(), _UNHINTED_SECONDS))
            raise unavailable(f"GitHub refused a query: {quoted(str(faults[0].get('message')), 300)}")
        return answer["data"]

    async def pages(self, path: str, *, polled: bool = False, **query: str) -> list[Any]:
        """A whole list. A `polled` one is asked for conditionally, which is free while it stays the same."""
        url = first = str(httpx.URL(self._rest + path, params={**query, "per_page": 100}))
        pages: dict[str, _Page] = {}
        while url:
            etag, page, following = self._polled.get(first, {}).get(url, _Page())
            response = await self._send("GET", url, False, {"If-None-Match": etag} if etag else {})
            if response.status_code != 304:
                page = self._http.json(response)
            # An unchanged page may have gained a next one, and a 304 need not repeat the links.
            if response.status_code != 304 or response.links:
                following = response.links.get("next", {}).get("url", "")
            # A full last page keeps no ETag: a 304 would hide that it has gained a next one.
            etag = response.headers.get("ETag", etag) if following or len(page) < 100 else ""
            pages[url] = _Page(etag, page, following)
            if following and not following.startswith(f"{self._rest}/"):
                raise invalid("GitHub's next page is on another host: check --url")
            url = following
        if polled:
            self._polled[first] = pages
        return [item for each in pages.values() for item in each.items]

    async def _send(
        self, method: str, url: str, writes: bool, headers: dict[str, str] | None = None, **options: Any
    ) -> httpx.Response:
        async with self._turn:
            await asyncio.sleep(max(self._resume_at, self._next_write_at if writes else 0) - time.monotonic())
            try:
                sent = _HEADERS | self._token.bearer() | (headers or {})
                response = await self._http.send(method, url, sent, **options)
            finally:
                if writes:
                    self._next_write_at = time.monotonic() + self._write_pause
            self.poll_interval = float(response.headers.get("X-Poll-Interval", self.poll_interval))
            if self._heed_limits(response):
                raise unavailable("GitHub's rate limit was reached: the bridge waits until it resets")
            return response

    def _heed_limits(self, response: httpx.Response) -> bool:
        """Whether the request was refused for a limit."""
        headers, wait = response.headers, 0.0
        if "Retry-After" in headers:
            wait = float(headers["Retry-After"])
        elif headers.get("X-RateLimit-Remaining") == "0":
            wait = max(float(headers["X-RateLimit-Reset"]) - time.time(), 0) + 1
        limited = response.status_code == 429 or (
            response.status_code == 403 and (wait > 0 or "rate limit" in response.text.lower())
        )
        if wait or limited:
            self._pause(wait or _UNHINTED_SECONDS * 2**self._limited_in_a_row)
        self._limited_in_a_row = self._limited_in_a_row + 1 if limited else 0
        return limited

    def _pause(self, seconds: float) -> None:
        seconds = min(seconds, _LONGEST_PAUSE_SECONDS)
        self._resume_at = time.monotonic() + seconds
        log.warning("rate limited", seconds=round(seconds))
