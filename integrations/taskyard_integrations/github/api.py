"""GitHub's REST and GraphQL APIs, used as its guide for integrators asks."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx
import structlog

from taskyard.errors import denied, invalid, quoted, unavailable
from taskyard_integrations.bridge.http import HttpClient, Secret
from taskyard_integrations.bridge.lease import require_lease
from taskyard_integrations.github.auth import App

log = structlog.get_logger()

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_UNHINTED_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600
# An installation's token lasts an hour, and a push that has begun needs some of that.
_APP_TOKEN_SECONDS = 2700
_MOST_POLLED = 2000


class _Page(NamedTuple):
    etag: str = ""
    items: Sequence[Any] = ()
    next_url: str = ""


def endpoints(url: str) -> tuple[str, str]:
    """The addresses of REST and of GraphQL. GitHub's own clouds have a host for them."""
    host = url.removeprefix("https://")
    if host == "github.com" or re.fullmatch(r"[\w-]+\.ghe\.com", host):
        return f"https://api.{host}", f"https://api.{host}/graphql"
    return f"{url}/api/v3", f"{url}/api/graphql"


class Api:
    """Requests go one at a time, and none while a rate limit lasts."""

    def __init__(
        self, url: str, repository: str, login: Secret | App, timeout: float, write_pause: float
    ) -> None:
        self._rest, self._graphql = endpoints(url)
        self._repository, self._login, self._write_pause = repository, login, write_pause
        # A renamed repository redirects. httpx does not take the token to another origin.
        self._http = HttpClient("GitHub", timeout, follow_redirects=True)
        self._turn, self._signing_in = asyncio.Lock(), asyncio.Lock()
        self._resume_at = self._next_write_at = 0.0
        self._limited_in_a_row = 0
        self._polled: dict[str, dict[str, _Page]] = {}
        self._app_token, self._app_token_until = "", 0.0
        self.poll_interval = 0.0

    async def token(self) -> str:
        if isinstance(self._login, Secret):
            return self._login.bearer()["Authorization"].removeprefix("Bearer ")
        async with self._signing_in:
            if time.time() >= self._app_token_until:
                self._app_token = await self._installation_token(self._login)
                self._app_token_until = time.time() + _APP_TOKEN_SECONDS
            return self._app_token

    async def _installation_token(self, app: App) -> str:
        """It is good for this one repository."""
        headers = _HEADERS | {"Authorization": f"Bearer {app.jwt()}"}
        found = await self._http.send("GET", f"{self._rest}/repos/{self._repository}/installation", headers)
        if found.status_code == 404:
            raise denied(f"The app {app.id} is not installed on {self._repository}: install it there")
        url = f"{self._rest}/app/installations/{self._http.json(found)['id']}/access_tokens"
        only = {"repositories": [self._repository.partition("/")[2]]}
        return str(self._http.json(await self._http.send("POST", url, headers, json=only))["token"])

    async def _headers(self) -> dict[str, str]:
        return _HEADERS | {"Authorization": f"Bearer {await self.token()}"}

    async def tail(self, path: str) -> str:
        return await self._http.tail(self._rest + path, await self._headers())

    async def call(self, method: str, path: str, **options: Any) -> Any:
        return self._http.json(await self._send(method, self._rest + path, method != "GET", **options))

    async def query(self, query: str, **variables: Any) -> Any:
        body = {"query": query, "variables": variables}
        answer = self._http.json(await self._send("POST", self._graphql, False, json=body))
        # A deleted issue, or CI that the token may not see, is a null with an error beside it.
        if faults := [each for each in answer.get("errors", []) if not _is_harmless(each)]:
            if faults[0].get("type") == "RATE_LIMITED":
                self._pause(max(self._resume_at - time.monotonic(), _UNHINTED_SECONDS))
            raise unavailable(f"GitHub refused a query: {quoted(str(faults[0].get('message')), 300)}")
        return answer["data"]

    async def pages(
        self, path: str, field: str = "", *, polled: bool = False, most: int = 0, **query: str
    ) -> list[Any]:
        """A list, or the one in a field: whole, or its first `most` pages.

        A `polled` one is asked for conditionally, which is free while it stays the same.
        """
        url = first = str(httpx.URL(self._rest + path, params={**query, "per_page": 100}))
        pages: dict[str, _Page] = {}
        while url and not 0 < most <= len(pages):
            etag, page, following = self._polled.get(first, {}).get(url, _Page())
            response = await self._send("GET", url, False, {"If-None-Match": etag} if etag else {})
            if response.status_code != 304:
                page = self._http.json(response)[field] if field else self._http.json(response)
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
            self._polled.pop(first, None)
            self._polled[first] = pages
            if len(self._polled) > _MOST_POLLED:
                del self._polled[next(iter(self._polled))]
        return [item for each in pages.values() for item in each.items]

    async def _send(
        self, method: str, url: str, writes: bool, headers: dict[str, str] | None = None, **options: Any
    ) -> httpx.Response:
        async with self._turn:
            await asyncio.sleep(max(self._resume_at, self._next_write_at if writes else 0) - time.monotonic())
            try:
                sent = await self._headers() | (headers or {})
                if writes:
                    require_lease()
                response = await self._http.send(method, url, sent, **options)
            finally:
                if writes:
                    self._next_write_at = time.monotonic() + self._write_pause
            if response.status_code == 401:
                self._app_token_until = 0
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


def _is_harmless(error: dict[str, Any]) -> bool:
    hides_ci = error.get("type") == "FORBIDDEN" and "statusCheckRollup" in error.get("path", ())
    return hides_ci or error.get("type") == "NOT_FOUND"
