"""One start of an agent: its endpoint, its login files, and what follows a refusal."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.keys.endpoint import Endpoint
from taskyard_node.agents.keys.screen import Screen
from taskyard_node.agents.logins.grants import Table, grants_in
from taskyard_node.agents.logins.login import Login, written
from taskyard_node.agents.turn import Turn


class Keeper:
    def __init__(self, login: Login, models: Sequence[str]) -> None:
        self._login, self._models = login, models
        self._lent: Table = {}
        self._endpoint: Endpoint | None = None
        self.cover = Cover()

    @asynccontextmanager
    async def open(self, turn: Turn, cover: Cover, env: Mapping[str, str]) -> AsyncIterator[None]:
        run = turn.run
        self.cover, self._lent = cover, self._login.read() if cover.lends else {}
        async with AsyncExitStack() as stack:
            stack.enter_context(written(run.access.home, cover.logins))
            if cover.upstreams:
                assert run.access.local_port
                screen = Screen(
                    self._models, bool(run.network), lambda: turn.has_acted, turn.model, turn.hold_call
                )
                self._endpoint = Endpoint(cover, env, screen, turn.meter)
                await stack.enter_async_context(self._endpoint.serving(run.access.local_port))
            yield

    @property
    def key_works(self) -> bool:
        """If so, an agent that is refused has lost its placeholder, which a task can overwrite."""
        return bool(self._endpoint and self._endpoint.key_works and not self.cover.exposure)

    @property
    def was_never_reached(self) -> bool:
        return bool(self._endpoint and not self._endpoint.was_reached and not self.cover.exposure)

    async def renew_what_was_lent(self) -> tuple[bool, str]:
        """Whether the agent can start again with a newer login, and else why not, if that is known."""
        if self._lent and self._login.read() not in (self._lent, {}):
            return True, ""
        if not grants_in(self._lent):
            return False, self._endpoint.key_fault if self._endpoint else ""
        cause = await self._login.replace(self._lent)
        return not cause, cause and f"the login could not be renewed: {cause}"
