"""One turn's transcript, spending and silence watchdog, the same for every agent."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from taskyard.v1.log_pb2 import (
    LOG_KIND_NOTICE,
    LOG_KIND_TEXT,
    LOG_KIND_TOOL_CALL,
    LOG_KIND_TOOL_RESULT,
    LogEntry,
    LogKind,
)
from taskyard.v1.task_pb2 import FAILURE_CODE_STALLED, Evidence, Progress, Result, Usage
from taskyard_node.agents.settings import ModelConfig, Prices
from taskyard_node.agents.task_options import asked
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.task_io.results import storable

T = TypeVar("T")
Json = dict[str, Any]

_USAGE_FIELDS = tuple(Usage.DESCRIPTOR.fields_by_name)


def as_text(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return storable(text)


def _add(total: Usage, more: Usage) -> None:
    for name in _USAGE_FIELDS:
        setattr(total, name, getattr(total, name) + getattr(more, name))


def _beyond(total: Usage, known: Usage) -> Usage:
    """Rounded, since sums of the same costs differ in their last digits."""
    more = {name: round(getattr(total, name) - getattr(known, name), 12) for name in _USAGE_FIELDS}
    return Usage(**{name: each for name, each in more.items() if each > 0})


class Turn:
    def __init__(self, run: Run, config: ModelConfig) -> None:
        self.run, self._config = run, config
        self._prices = config.prices_for(asked(run).model)
        self.answer = ""
        self.has_acted = False
        #: The names that its model may have at the provider. None for an agent that does not announce it.
        self.model: asyncio.Future[set[str]] | None = None
        #: Awaited before the node passes a model call on.
        self.before_call: Callable[[], Awaitable[None]] | None = None
        self.notes: list[str] = []
        self._open_calls: dict[str, str] = {}
        self._images = {each.artifact_id for each in run.attachments if each.image_type}
        self._reported, self.metered, self._charged = Usage(), Usage(), Usage()

    def result(self, exit_code: int = 0) -> Result:
        return Result(output=self.answer, evidence=Evidence(exit_code=exit_code, notes=self.notes))

    async def hold_call(self) -> None:
        if self.before_call:
            await self.before_call()

    def announce(self, *names: str) -> None:
        if self.model and not self.model.done():
            self.model.set_result(set(names))

    async def log(self, kind: LogKind.ValueType, text: object) -> None:
        await self.run.log(LogEntry(kind=kind, text=as_text(text)))

    async def notice(self, text: str) -> None:
        await self.log(LOG_KIND_NOTICE, text)

    async def log_message(self, text: str) -> None:
        """A message from the agent. The last one is its answer."""
        if text.strip():
            self.answer = as_text(text)
            self._note_action()
            await self.log(LOG_KIND_TEXT, self.answer)

    async def log_tool_call(self, call_id: str, tool: str, arguments: object) -> None:
        self._open_calls[call_id] = tool
        self._note_action()
        self.run.progress(Progress(step=f"Using {tool}"))
        await self.run.log(
            LogEntry(kind=LOG_KIND_TOOL_CALL, call_id=call_id, tool=tool, text=as_text(arguments))
        )

    async def log_tool_result(self, call_id: str, output: object, *, failed: bool) -> None:
        tool = self._open_calls.pop(call_id, "")
        await self.run.log(
            LogEntry(
                kind=LOG_KIND_TOOL_RESULT, call_id=call_id, tool=tool, text=as_text(output), is_error=failed
            )
        )

    def _note_action(self) -> None:
        """The model has had the prompt, so a checkpoint in this turn need not bring its images again."""
        self.has_acted = True
        self.run.conversation.images_seen |= self._images

    def charge(self, more: Usage) -> None:
        """Charge one model call, as the agent reports it."""
        self._count(more, self._prices, self._reported, self.run.conversation.usage)

    def meter(self, call: Usage, model: str) -> None:
        """Charge one model call that the node passed on, whether the agent made it or a program did."""
        self._count(call, self._config.model_prices.get(model, self._prices), self.metered)

    def _count(self, more: Usage, prices: Prices | None, *totals: Usage) -> None:
        """Most calls are both metered and reported, so the task pays the greater of the two sums."""
        if prices and (more.input_tokens or more.output_tokens):
            more.cost_usd, more.unpriced_tokens = prices.cost(more), 0
        elif not self._config.reports_cost:
            more.unpriced_tokens = more.input_tokens + more.output_tokens
        for total in totals:
            _add(total, more)
        for known in (self._reported, self.metered):
            if (due := _beyond(known, self._charged)).ByteSize():
                _add(self._charged, due)
                self.run.add_usage(due)

    def charge_up_to(self, total: Usage) -> None:
        """Charge what the agent's own total for the conversation holds beyond what has been charged."""
        more = _beyond(total, self.run.conversation.usage)
        if self._prices and (total.input_tokens or total.output_tokens):
            more.cost_usd = 0
        self.charge(more)

    @property
    def has_prices(self) -> bool:
        return bool(self._prices)

    @property
    def lacks_cost(self) -> bool:
        return not (self._prices or self.run.conversation.usage.cost_usd)

    def leave_unpriced(self) -> None:
        """Say that no budget in dollars can stop this turn, even if no tokens are known."""
        charged = self._charged
        if more := max(charged.input_tokens + charged.output_tokens, 1) - charged.unpriced_tokens:
            charged.unpriced_tokens += more
            self.run.add_usage(Usage(unpriced_tokens=more))

    def reset_baseline(self, total: Usage) -> None:
        """Count on from the total that a resumed agent starts with. One that was killed forgets some."""
        self.run.conversation.usage.CopyFrom(total)

    async def with_watchdog(self, next_word: Awaitable[T]) -> T:
        """Wait for the agent, but not for longer than it may be silent. Paused time does not count."""
        limit = self._config.stall_seconds
        deadline = self.run.elapsed() + limit
        waiting = asyncio.ensure_future(next_word)
        try:
            while (left := deadline - self.run.elapsed()) > 0:
                if (await asyncio.wait([waiting], timeout=max(left, 0.1)))[0]:
                    return waiting.result()
        finally:
            if waiting.cancel():
                await asyncio.wait([waiting])
        raise AttemptFailed(
            FAILURE_CODE_STALLED,
            f"The agent was silent for {limit:g} s; if it needs longer, raise the executor's stall_seconds",
        )
