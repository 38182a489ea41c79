"""One turn's transcript, spending and silence watchdog, the same for every agent."""

import asyncio
import json
from collections.abc import Awaitable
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
from taskyard_node.agents.settings import ModelConfig
from taskyard_node.agents.task_options import asked
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.task_io.results import storable

T = TypeVar("T")
Json = dict[str, Any]

_USAGE_FIELDS = tuple(Usage.DESCRIPTOR.fields_by_name)


def as_text(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return storable(text)


class Turn:
    def __init__(self, run: Run, config: ModelConfig) -> None:
        self.run, self._config = run, config
        self._prices = config.prices_for(asked(run).model)
        self.answer = ""
        self.has_acted = False
        self.notes: list[str] = []
        self._open_calls: dict[str, str] = {}

    def result(self, exit_code: int = 0) -> Result:
        return Result(output=self.answer, evidence=Evidence(exit_code=exit_code, notes=self.notes))

    async def log(self, kind: LogKind.ValueType, text: object) -> None:
        await self.run.log(LogEntry(kind=kind, text=as_text(text)))

    async def notice(self, text: str) -> None:
        await self.log(LOG_KIND_NOTICE, text)

    async def log_message(self, text: str) -> None:
        """A message from the agent. The last one is its answer."""
        if text.strip():
            self.answer, self.has_acted = as_text(text), True
            await self.log(LOG_KIND_TEXT, self.answer)

    async def log_tool_call(self, call_id: str, tool: str, arguments: object) -> None:
        self._open_calls[call_id], self.has_acted = tool, True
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

    def charge(self, more: Usage) -> None:
        """Charge one model call."""
        if self._prices and (more.input_tokens or more.output_tokens):
            more.cost_usd = self._prices.cost(more)
        if more.ByteSize():
            total = self.run.conversation.usage
            for name in _USAGE_FIELDS:
                setattr(total, name, getattr(total, name) + getattr(more, name))
            self.run.add_usage(more)

    def charge_up_to(self, total: Usage) -> None:
        """Charge what the agent's own total for the conversation holds beyond what has been charged."""
        charged = self.run.conversation.usage
        more = Usage(
            **{name: max(getattr(total, name) - getattr(charged, name), 0) for name in _USAGE_FIELDS}
        )
        if self._prices and (total.input_tokens or total.output_tokens):
            more.cost_usd = 0
        self.charge(more)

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
