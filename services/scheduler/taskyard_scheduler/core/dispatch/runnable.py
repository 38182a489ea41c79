"""Which executor's nodes would start a route's tasks, if there were more of them."""

from collections import Counter
from functools import cache

from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.queue import Route
from taskyard_scheduler.core.model.state import State


class Runnable:
    """For one project, as of one moment."""

    def __init__(self, state: State, project: Project) -> None:
        self._state, self._project = state, project
        self._held_back = project.at_cap or project.over_budget(state.now)
        self._any_parked = any(account.closed for account in state.accounts.values())
        self._parked_while_offline = cache(self._find_parked)
        self._refused_logins = cache(self._find_refused_logins)

    def counts(self) -> Counter[str]:
        """By executor, how many tasks more nodes would start."""
        counts = Counter[str]()
        for route in self._state.queue.routes.get(self._project, {}).values():
            if route.size > route.set_aside and (executor := self.executor(route)) is not None:
                counts[executor] += route.size - route.set_aside
        return counts

    def executor(self, route: Route) -> str | None:
        """The first that is not parked, even if it has no node. None if more nodes would not help."""
        if self._held_back:
            return None
        for tier in route.tiers:
            name, pools = tier
            if pools:
                if usable := [account for account in pools.values() if not account.closed]:
                    return None if all(account.at_cap for account in usable) else name
            elif self._any_parked and name in self._parked_while_offline():
                continue
            elif tier is route.tiers[-1] or name not in self._refused_logins():
                return name
        return None

    def _find_parked(self) -> set[str]:
        """A parked pool is scaled to zero, and must stay parked then. Nodes that have left tell its account
        while they are remembered. After that, it is taken to be the one named for the executor."""
        state, workspace = self._state, self._project.stored.workspace
        parked = {name for name, account in state.accounts.items() if account.closed}
        usable, closed = set[str](), {name.removeprefix(f"{workspace}/") for name in parked}
        for node in state.nodes.values():
            if node.abilities.serves(self._project.name):
                for executor, account in node.accounts.items():
                    (closed if account in parked else usable).add(executor)
        return closed - usable

    def _find_refused_logins(self) -> set[str]:
        serving = (node for node in self._state.nodes.values() if node.abilities.serves(self._project.name))
        return {each.executor for node in serving for each in node.stored.node.parked_executors}
