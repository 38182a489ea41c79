"""Calling a gateway over HTTP."""

import json
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx

from tests.support.waiting import PATIENCE

GITHUB_TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def connect(address, token="", **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(
        **{"base_url": f"http://{address}", "headers": headers, "verify": False, **options},
        timeout=PATIENCE,
        trust_env=False,
    )


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response, status):
    error = ok(response, status)["error"]
    assert set(error) == {"code", "reason", "message", "metadata"}
    assert "\n" not in error["message"]
    return error


async def submit(api, **spec):
    return ok(await api.post("/api/tasks", json={"executor": "echo", "prompt": "hello", **spec}), 201)


async def new_token(tenant, *permissions, **fields):
    """A token of the tenant's project, whose calls need not name it."""
    names = [f"PERMISSION_{each.upper()}" for each in permissions]
    body = {"permissions": names, "projects": [tenant.project], **fields}
    async with connect(tenant.yard.http_address, tenant.yard.token) as admin:
        return ok(await admin.post("/api/tokens", json=body), 201)


class Sent(NamedTuple):
    event: str
    id: str
    data: dict


@asynccontextmanager
async def event_stream(api, url, **options):
    async def events(response):
        fields = {}
        async for line in response.aiter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if not line:
                if "data" in fields:
                    yield Sent(fields.get("event", ""), fields.get("id", ""), json.loads(fields["data"]))
                fields = {}

    async with api.stream("GET", url, **options) as response:
        assert response.status_code == 200, await response.aread()
        assert response.headers["content-type"] == "text/event-stream"
        yield events(response)


class PollingNode:
    """Speaks the HTTP node protocol, call by call."""

    def __init__(self, http, token, id):
        self.http, self.headers = http, {"x-node-token": token}
        self.offer = {"id": id, "executors": [{"name": "echo"}], "slots": 1, "repos": ["*"]}
        self.held = []

    async def call(self, verb, **body):
        whole = {"offer": self.offer, "held": self.held, **body}
        return ok(await self.http.post(f"/node/{verb}", json=whole, headers=self.headers))

    async def take(self):
        while not (assignments := (await self.call("poll"))["assignments"]):
            pass
        self.held.append(assignments[0]["attempt_token"])
        return assignments[0]

    async def finish(self, assignment, **report):
        answer = await self.call("result", results=[{**attempt(assignment), **report}])
        self.held = [token for token in self.held if token != assignment["attempt_token"]]
        return answer

    async def log(self, assignment, first_index, texts):
        entries = [{"kind": "LOG_KIND_STDOUT", "text": text} for text in texts]
        chunk = {**attempt(assignment), "first_index": first_index, "entries": entries}
        ok(await self.http.post("/node/logs", json={"chunks": [chunk]}, headers=self.headers))

    async def upload(self, assignment, content, **described):
        params = {**attempt(assignment), **described}
        sent = await self.http.post("/node/artifacts", params=params, content=content, headers=self.headers)
        return ok(sent, 201)


def attempt(assignment):
    return {name: assignment[name] for name in ("task_id", "attempt_token")}
