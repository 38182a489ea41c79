"""OpenPR's REST API, which reports its errors with HTTP 200."""

from typing import Any
from urllib.parse import quote

from taskyard.errors import invalid
from taskyard_integrations.bridge.http import HttpClient, Secret, refusal

PREFIX = "/api/v1"


def segment(value: object) -> str:
    """An id from a payload, as one step of a path."""
    return quote(str(value), safe="", errors="replace").replace(".", "%2E")


class Api:
    def __init__(self, url: str, token: Secret, timeout: float) -> None:
        self._url, self._token, self._http = url + PREFIX, token, HttpClient("OpenPR", timeout)

    async def get(self, path: str, **query: str | int) -> Any:
        return await self._call("GET", path, params=query)

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        return await self._call("POST", path, json=body)

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        answer = self._http.json(
            await self._http.send(method, self._url + path, self._token.bearer(), **options)
        )
        if not (isinstance(answer, dict) and isinstance(answer.get("code"), int)):
            raise invalid("The URL does not answer as OpenPR does: give the address of its API")
        if answer["code"]:
            raise refusal("OpenPR", answer["code"], answer.get("message"))
        return answer.get("data")
