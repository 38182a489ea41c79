"""The REST API that Gitea and Forgejo share."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

from taskyard_integrations.bridge.http import HttpClient, Secret
from taskyard_integrations.bridge.lease import require_lease

# The most that a server gives by default. It may be set to give fewer.
_PAGE = 50


class Api:
    def __init__(self, url: str, token: Secret, timeout: float) -> None:
        self._url, self.token = url, token
        # A renamed repository redirects. httpx does not take the token to another origin.
        self._http = HttpClient("Gitea", timeout, follow_redirects=True)
        self._answered_at = datetime.now(UTC)

    async def call(self, method: str, path: str, **options: Any) -> Any:
        return (await self._send(method, path, **options))[0]

    async def _send(self, method: str, path: str, **options: Any) -> tuple[Any, int]:
        """The answer, and the length of the whole list if it is a page of one."""
        if method != "GET":
            require_lease()
        response = await self._http.send(method, f"{self._url}/api/v1{path}", self.token.bearer(), **options)
        if date := response.headers.get("Date"):
            self._answered_at = parsedate_to_datetime(date)
        answer = None if response.status_code == 204 else self._http.json(response)
        return answer, int(response.headers.get("X-Total-Count", 0))

    async def pages(self, path: str, field: str = "", **query: str) -> list[Any]:
        """A whole list, or the one in a field. Some totals count only their own page."""
        items: list[Any] = []
        for page in count(1):
            answer, total = await self._send("GET", path, params={**query, "page": page, "limit": _PAGE})
            items += (rows := (answer[field] if field else answer) or [])
            if not rows or (len(rows) < _PAGE and len(items) >= total):
                break
        return items

    async def tail(self, path: str) -> str:
        """`path` is below the server's address, not the API's."""
        return await self._http.tail(self._url + path, self.token.bearer())

    def version_of(self, row: dict[str, Any]) -> str:
        """Times are whole seconds, so one that has only just passed may yet cover another change."""
        is_fresh = self._answered_at - datetime.fromisoformat(row["updated_at"]) < timedelta(seconds=2)
        return f"{row['updated_at']} {self._answered_at if is_fresh else ''}"
