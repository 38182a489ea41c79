"""Cards as jobs. A claim is an execution record, which only one writer of a revision can add."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import Task
from taskyard_integrations.board import cards
from taskyard_integrations.board.ledger import PATH, Draft, Json, Ledger
from taskyard_integrations.bridge.http import base_url, wait_for_event
from taskyard_integrations.bridge.reports import hold_reason, is_held, status_line
from taskyard_integrations.contract import Declined, Job, Tracker, Work

log = structlog.get_logger()


@dataclass(frozen=True)
class CardJob(Job):
    card_id: str


class Board(Tracker[CardJob]):
    def __init__(self, url: str, owner: str, columns: Sequence[str], poll: float, timeout: float) -> None:
        """Bridges with the same `owner` share their claims: the idempotency key makes their tasks one."""
        url = base_url(url).removesuffix(PATH)
        self.source = f"board:{url.partition('://')[2]}"
        self._owner, self._columns, self._poll = cards.digest(owner), columns, poll
        self._ledger = Ledger(url, timeout)
        self._reported: set[str] = set()

    async def open(self) -> None:
        await self._ledger.check()

    async def listen(self) -> None:
        await until_first_ends(
            self._ledger.watch_forever(), self._ledger.write_forever(), self._poll_forever()
        )

    async def _poll_forever(self) -> None:
        """Read the board now and then even if its stream says nothing."""
        while True:
            await asyncio.sleep(self._poll)
            self._ledger.invalidate()

    async def wait_for_change(self) -> None:
        await wait_for_event(self._ledger.changed, self._poll)

    async def scan(self) -> list[CardJob]:
        draft = await self._ledger.read()
        if cards.abandoned(draft, self._owner):
            await self._ledger.change(lambda draft: cards.close_abandoned(draft, self._owner))
            draft = await self._ledger.read()
        malformed = {quoted(str(card), 120) for card in draft.malformed}
        for card in malformed - self._reported:
            log.warning("skipped", cause="The card is malformed or repeats an id: fix it", card=card)
        self._reported = malformed
        order = ["running", *self._columns]
        wanted = (card for card in draft.cards.values() if card.get("status") in order)
        return [
            CardJob(key, quoted(card["id"], 120)[1:-1], card["id"])
            for card in sorted(wanted, key=lambda card: order.index(card["status"]))
            if (key := self._key(card))
        ]

    def _key(self, card: Json) -> str:
        if execution := cards.current_execution(card):
            return str(execution["id"])
        scheduled = isinstance(card.get("schedule"), dict) and card["schedule"].get("enabled")
        return cards.next_run_id(card) if card.get("status") in self._columns and not scheduled else ""

    async def claim(self, job: CardJob) -> Work | None:
        prompt = None

        def take(draft: Draft) -> bool:
            nonlocal prompt
            card, prompt = draft.cards.get(job.card_id), None
            if card is None or self._key(card) != job.key:
                return False
            if execution := cards.current_execution(card):
                prompt = cards.prompt_of(card) if execution.get("workspaceId") == self._owner else None
                return False
            cards.start(card, job.key, self._owner)
            prompt = cards.prompt_of(card)
            return True

        await self._ledger.change(take)
        if prompt == "":
            raise Declined("The card is empty: give it a prompt or a title")
        return None if prompt is None else Work(prompt)

    async def report(self, job: CardJob, task: Task) -> None:
        # Each write is the whole board, so only what needs a person is worth another.
        note = f"Taskyard task {task.id}" + (f". {status_line(task)} {hold_reason(task)}" * is_held(task))

        def annotate(draft: Draft) -> bool:
            return bool(_execution(draft, job)) and cards.annotate(draft.cards[job.card_id], job.key, note)

        await self._ledger.change(annotate)

    async def finish(self, job: CardJob, task: Task) -> None:
        def finish(draft: Draft) -> bool:
            card = draft.cards.get(job.card_id)
            if card is None or self._key(card) != job.key:
                return False
            if not cards.current_execution(card):  # A stale tab has written the unclaimed card back.
                cards.start(card, job.key, self._owner)
            cards.finish(draft, card, card["executions"][-1], task)
            return True

        await self._ledger.change(finish)


def _execution(draft: Draft, job: CardJob) -> Json | None:
    execution = cards.current_execution(draft.cards[job.card_id]) if job.card_id in draft.cards else None
    return execution if execution and execution["id"] == job.key else None
