"""When to stop an agent that tells its cost only at a turn's end, so that budgets still hold."""

from taskyard_node.agents.settings import Prices
from taskyard_node.agents.turn import Turn

# Those of the dearest models in common use. The agent's first report shows how far below them its own are.
_DEAREST = Prices(input=15, cached_input=1.5, output=75)
# The estimate runs low where an agent leaves calls out of its cost, such as that for a title.
_MARGIN = 2


class CostChecks:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._budget = turn, turn.run.assignment.dollars_left
        self._earlier = turn.run.cost_usd
        self._at_dearest_when_told = 0.0
        self._told_at_last_stop = self._earlier
        self._is_in_vain = False

    def note_report(self) -> None:
        self._at_dearest_when_told = _DEAREST.cost(self._turn.metered)

    def note_stop(self) -> None:
        told = self._turn.run.cost_usd
        self._is_in_vain, self._told_at_last_stop = told == self._told_at_last_stop, told

    @property
    def is_due(self) -> bool:
        """Whether the calls since the last report may have used up the budget."""
        if self._is_in_vain or self._turn.has_prices or not self._budget:
            return False
        told, known = self._turn.run.cost_usd, self._at_dearest_when_told
        since = _DEAREST.cost(self._turn.metered) - known
        if since < known and told > self._earlier:  # A rate is trusted for as long again as it was seen.
            since *= _MARGIN * (told - self._earlier) / known
        return since > 0 and told + since >= self._budget
