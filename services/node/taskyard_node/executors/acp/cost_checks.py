"""Stopping an agent that tells its cost only at a turn's end, so that budgets still hold."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from taskyard_node.agents.settings import Prices
from taskyard_node.agents.turn import Turn

# Those of the dearest models in common use. The agent's first report shows how far below them its own are.
_DEAREST = Prices(input=15, cached_input=1.5, output=75)
# The estimate runs low where an agent leaves calls out of its cost, such as that for a title.
_MARGIN = 2
# After a stop that told nothing, the next waits for this many times as much.
_PATIENCE = 4
# A call can overtake the word that a tool has ended. A subagent's comes while its tool still runs.
_TOOLS_END_SECONDS = 0.2
_STOP_SECONDS = 10


class CostChecks:
    def __init__(self, turn: Turn, cancel: Callable[[], None]) -> None:
        self._turn, self._cancel, self._budget = turn, cancel, turn.run.assignment.dollars_left
        self._earlier = self._told_at_last_stop = turn.run.cost_usd
        self._at_dearest_when_told = self._least = 0.0
        self._tools: set[str] = set()
        self._no_tools, self._going = asyncio.Event(), asyncio.Event()
        self._no_tools.set()
        self._going.set()
        if self._budget and not turn.has_prices:
            turn.before_call = self._stop_if_due

    @property
    def has_stopped(self) -> bool:
        return not self._going.is_set()

    def note_tool(self, call_id: str, is_running: bool) -> None:
        (self._tools.add if is_running else self._tools.discard)(call_id)
        (self._no_tools.clear if self._tools else self._no_tools.set)()

    def note_report(self) -> None:
        self._at_dearest_when_told = _DEAREST.cost(self._turn.metered)

    def go_on(self) -> None:
        told = self._turn.run.cost_usd
        if told > self._told_at_last_stop:
            self._told_at_last_stop, self._least = told, 0
        elif not self._least:
            self._least = _PATIENCE * self._untold
        else:
            self._turn.before_call = None
            self._turn.leave_unpriced()
        self._tools.clear()  # One that raced the cancel may never be heard of again.
        self._no_tools.set()
        self._going.set()

    async def _stop_if_due(self) -> None:
        """Here no tool is killed, and the call that is held back costs nothing."""
        if self._is_due and not self.has_stopped:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._no_tools.wait(), _TOOLS_END_SECONDS)
                self._going.clear()
                self._cancel()
                await asyncio.wait_for(self._going.wait(), _STOP_SECONDS)

    @property
    def _untold(self) -> float:
        return _DEAREST.cost(self._turn.metered) - self._at_dearest_when_told

    @property
    def _is_due(self) -> bool:
        """Whether the calls since the last report may have used up the budget."""
        told, known, since = self._turn.run.cost_usd, self._at_dearest_when_told, self._untold
        if since <= self._least:
            return False
        if since < known and told > self._earlier:  # A rate is trusted for as long again as it was seen.
            since *= _MARGIN * (told - self._earlier) / known
        return told + since >= self._budget
