"""The board's one document: read whole, written whole, and guarded by its revision."""

import asyncio
import json
import random
from collections.abc import Callable
from typing import Any, NoReturn

import httpx

from taskyard._support.limits import MIB
from taskyard.errors import failed_precondition, invalid, unavailable
from taskyard_integrations.bridge.http import HttpClient
from taskyard_integrations.bridge.retrying import Backoff

Json = dict[str, Any]
# Changes the document in place, and says whether it did. It is run again on a fresh copy after a conflict.
Edit = Callable[["Draft"], bool]

PATH = "/api/dsh-task-board/v3"
MAX_BYTES = 4 * MIB

_CONFLICT_TRIES = 8
_SILENCE_SECONDS = 45  # Three of the board's keepalives.


class Draft:
    """A private copy of the document. `spare` is how many bytes the board would still take."""

    def __init__(self, content: bytes) -> None:
        try:
            self.document: Json = json.loads(content)
            sound = self.document["schemaVersion"] == 3 and isinstance(self.document["revision"], int)
            sound = sound and all(isinstance(self.document[name], list) for name in ("tasks", "evidences"))
        except (ValueError, TypeError, KeyError):
            sound = False
        if not sound:
            raise invalid("The URL does not serve a version 3 task board: give the address of DSH itself")
        self.spare = MAX_BYTES - len(content)
        self.cards: dict[str, Json] = {}
        self.malformed: list[Any] = []
        for card in self.document["tasks"]:
            if _is_card(card) and card["id"] not in self.cards:
                self.cards[card["id"]] = card
            else:
                self.malformed.append(card)


def _is_card(card: Any) -> bool:
    return (
        isinstance(card, dict)
        and all(isinstance(card.get(name), str) for name in ("id", "title", "description", "prompt"))
        and all(
            isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
            for rows in (card.get("executions"), card.get("runs", []))
        )
    )


def encoded(value: Any) -> bytes:
    # Half of a surrogate pair, which JavaScript strings may hold, goes back as the escape that it came as.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


class Ledger:
    def __init__(self, url: str, timeout: float) -> None:
        self.changed = asyncio.Event()
        self._url = url + PATH
        self._http = HttpClient(
            "The board", timeout, trust_env=False
        )  # It serves only loopback, so no proxy.
        self._lock = asyncio.Lock()
        self._content, self._revision = b"", -1
        self._announced, self._stale = -1, True
        self._waiting: list[tuple[Edit, asyncio.Future[None]]] = []
        self._edited = asyncio.Event()

    async def check(self) -> None:
        """Boards that predate the event stream also ignore revisions, so that a claim would not be atomic."""
        try:
            async with self._http.session.stream(
                "GET", f"{self._url}/events", timeout=_SILENCE_SECONDS
            ) as events:
                missing = events.status_code == 404
                if not missing and not events.is_success:
                    await events.aread()
                    self._http.json(events)
        except httpx.RequestError as error:
            raise self._http.unreachable(error) from None
        if missing:
            raise failed_precondition(
                f"There is no {PATH}/events there: give DSH's address, or update its task board"
            )
        await self.read()

    def invalidate(self) -> None:
        self._stale = True

    async def read(self) -> Draft:
        """It costs a request only if someone else has written."""
        async with self._lock:
            return await self._read()

    async def change(self, edit: Edit) -> None:
        """Edits that wait together are written together."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((edit, done))
        self._edited.set()
        await done

    async def write_forever(self) -> NoReturn:
        while True:
            await self._edited.wait()
            async with self._lock:
                self._edited.clear()
                batch, self._waiting = [each for each in self._waiting if not each[1].done()], []
                failure = None
                try:
                    await self._write([edit for edit, _ in batch])
                except Exception as error:
                    failure, self._stale = error, True  # The write may have landed all the same.
            for _, done in batch:
                if not done.done():
                    done.set_exception(failure) if failure else done.set_result(None)

    async def watch_forever(self) -> NoReturn:
        backoff = Backoff()
        while True:
            try:
                await self._watch(backoff)
            except httpx.RequestError as error:
                await backoff.after(self._http.unreachable(error), "watch")
            except Exception as error:
                await backoff.after(error, "watch")

    async def _watch(self, backoff: Backoff) -> NoReturn:
        async with self._http.session.stream(
            "GET", f"{self._url}/events", timeout=_SILENCE_SECONDS
        ) as events:
            async for line in events.aiter_lines():
                if line.startswith("data:"):
                    frame = json.loads(line.removeprefix("data:"))
                    self._announced = int(frame["revision"])
                    self._stale |= frame["type"] == "ready"  # Nothing is replayed after a gap.
                    self.changed.set()
                if line and '"ready"' not in line:  # A stream that only greets and drops is not healthy.
                    backoff.reset()
        raise unavailable(f"The board's event stream ended, with status {events.status_code}")

    async def _read(self) -> Draft:
        if not self._stale and self._announced <= self._revision:
            return Draft(self._content)
        self._stale = False
        try:
            return self._keep(await self._http.send("GET", self._url, {}))
        except BaseException:
            self._stale = True
            raise

    def _keep(self, response: httpx.Response) -> Draft:
        if not response.is_success:
            self._http.json(response)
        draft = Draft(response.content)
        self._content, self._revision = response.content, draft.document["revision"]
        return draft

    async def _write(self, edits: list[Edit]) -> None:
        for conflicts in range(_CONFLICT_TRIES):
            draft = await self._read()
            if not sum(edit(draft) for edit in edits):
                return
            if len(content := encoded(draft.document)) > MAX_BYTES:
                raise failed_precondition(
                    f"The board would pass its {MAX_BYTES // MIB} MiB: delete some finished cards"
                )
            headers = {"If-Match": f'"{self._revision}"', "Content-Type": "application/json"}
            response = await self._http.send("PUT", self._url, headers, content=content)
            if response.status_code != 409:
                self._keep(response)
                self.changed.set()
                return
            self._stale = True
            await asyncio.sleep(random.uniform(0, 0.01 * 2**conflicts))
        raise unavailable(f"The board changed under {_CONFLICT_TRIES} writes in a row")
