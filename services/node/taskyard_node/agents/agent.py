"""An agent that runs as a process. A subclass gives the arguments and reads the events."""

import asyncio
import os
import re
import shutil
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, TypeVar
from urllib.parse import urlsplit

from taskyard.errors import Code, TaskyardError, invalid
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_SETUP_FAILED,
    FAILURE_CODE_TRANSIENT,
    Result,
)
from taskyard_common.security.addresses import AllowList, entry_for
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.failures import ConversationRefused
from taskyard_node.agents.history import from_the_start
from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.keys.keeper import Keeper
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.logins.renewer import Renewal
from taskyard_node.agents.settings import AgentConfig
from taskyard_node.agents.turn import Turn, as_text
from taskyard_node.contract import Amendments, AttemptFailed, Executor, Process, Run, Traits
from taskyard_node.machine import mirrors
from taskyard_node.sandbox.network.routes import Routes
from taskyard_node.sandbox.variables import inherited
from taskyard_node.task_io.model_hosts import model_hosts
from taskyard_node.task_io.secrets import secrets_in

Settings = TypeVar("Settings", bound=AgentConfig)

# An id comes from the agent, and ends up in file names and arguments.
_CONVERSATION_ID = re.compile(r"\w[\w-]{0,127}", re.ASCII)
_ENV_SHEBANG = re.compile(rb"#!\s*/(?:usr/)?bin/env +(?:-S +)?(\w[\w.-]*)((?: [^\n'\"$]*)?)\n")
# The first refusal may only show that someone else has renewed the login, so a second one is retried too.
_REFUSALS_IN_A_ROW = 2
# The last three come of a config whose values have the wrong types.
CONFIG_FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError)
_UNREACHED = (
    "no call reached the node, which adds the key: a runner must share the node's network, and the agent "
    "must take the address that it is given, or else set expose_key = true"
)
_GO_ON = "You were interrupted while your login was renewed. Go on with the task from where you stopped."


@dataclass
class Invocation:
    args: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)


class Agent(Executor, Generic[Settings]):
    amendments: ClassVar[Amendments] = "next_turn"
    how_to_log_in: ClassVar[str]
    #: Patterns for the small models that it calls besides the task's.
    side_models: ClassVar[Sequence[str]] = ()
    login: Login

    def __init__(self, config: Settings) -> None:
        self.config = config
        self.traits = Traits(is_agent=True, amendments=self.amendments, resumes=config.resume)
        self.name = Path(config.command[0]).name
        self.env = self.environment()
        self._secrets = dict.fromkeys(secrets_in(self.env))
        self._secrets |= dict.fromkeys(secrets_in(config.model_dump(include={"settings"})))

    @abstractmethod
    def launch(self, run: Run) -> Invocation:
        """Write the agent's config into the attempt's home, and say how to start it."""

    @abstractmethod
    async def converse(self, turn: Turn, channel: Channel, prompt: str) -> int:
        """Give the prompt, follow the events to a successful end, and return the exit status."""

    @abstractmethod
    def renewal(self, home: Path) -> Renewal:
        """How to make the program renew its login, in this new home and with no task."""

    @abstractmethod
    def withhold(self, cover: Cover, run: Run | None) -> None:
        """Fill in the cover with the credentials that the agent would use, and what it gets instead."""

    def cover(self, run: Run | None = None) -> Cover:
        """`spawn` applies it to the variables, and `launch` must to the settings that it writes."""
        cover = Cover(run.access.local_port if run else None)
        if self.config.expose_key:
            cover.expose("expose_key is set", self.login.read() if self.uses_login() else None)
        else:
            self.withhold(cover, run)
        return cover

    def route_variables(self) -> dict[str, str]:
        """Those that name the agent's proxy and certificates."""
        return inherited() | self.env

    def environment(self) -> dict[str, str]:
        """The variables that the operator gives this agent."""
        return self.config.environment()

    def model_url(self) -> str | None:
        """Where the model is, if the node's config or the operator's own names the place."""
        return None

    def model_choice(self) -> tuple[str, str]:
        """The provider and the model, each empty if the agent chooses. A faulty config is a ValueError."""
        return "", self.config.model

    def model_hosts(self) -> list[str]:
        """None that the node calls for it: there a task could leave data, with a key of its own."""
        try:
            cover, url, provider = self.cover(), self.model_url(), self.model_choice()[0]
        except CONFIG_FAULTS:
            return []  # Its launch says what is wrong.
        if cover.exposure or not cover.upstreams:
            return model_hosts(self.env, url, provider)
        # What is left is a main model that takes no key, or an ACP agent's other provider.
        left = {} if provider else {name: each for name, each in self.env.items() if name not in cover.env}
        return [each for each in model_hosts(left, url) if each not in cover.hosts()]

    def announces_model(self, run: Run) -> bool:
        """Whether `converse` gives the turn its model, so that a repository's hook cannot pick one first."""
        return False

    def uses_login(self) -> bool:
        return True

    def unconfined_command(
        self, args: Sequence[str], env: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the variables for running the program outside any sandbox."""
        program, *options = self.config.command
        return [str(self._find(program) or program), *options, *args], inherited() | dict(env)

    def lacks_login(self) -> bool:
        return False

    def login_remedy(self) -> str:
        return self.how_to_log_in

    def private_files(self) -> Sequence[Path]:
        return list(self.login.files.values())

    def secrets(self) -> Sequence[str]:
        if self.uses_login():
            self.login.read()
            self._secrets |= self.login.secrets
        return list(self._secrets)

    def keep_secret(self, table: object) -> None:
        self._secrets |= dict.fromkeys(secrets_in(table))

    def keeps_key_outside(self, run: Run) -> bool:
        """Whether this attempt's processes get no model credential, only a placeholder. For `launch`."""
        return not self.cover(run).exposure

    def keeps_own_sandbox(self, run: Run) -> bool:
        return run.confinement.isolation == "host" and self.config.own_sandbox

    def resumable(self, run: Run) -> bool:
        return bool(_CONVERSATION_ID.fullmatch(run.conversation.id))

    async def turn(self, run: Run, prompt: str) -> Result:
        if run.conversation.id:
            try:
                if self.resumable(run):
                    return await self._take_turn(run, prompt)
            except ConversationRefused:
                pass
            await Turn(run, self.config).notice(
                f"{self.name} cannot continue the conversation; starting a new one"
            )
            run.conversation.id = ""
            prompt = from_the_start(run, prompt)
        run.conversation.usage.Clear()
        run.conversation.images_seen.clear()
        return await self._take_turn(run, prompt)

    async def diagnose(self) -> str | None:
        if not await asyncio.to_thread(self._find, self.config.command[0]):
            return self._not_installed()
        try:
            await asyncio.to_thread(self.model_choice)
            if await asyncio.to_thread(self.lacks_login):
                return f"{self.name} has no login: {self.login_remedy()}"
            await asyncio.to_thread(self.cover)
        except CONFIG_FAULTS as error:
            return f"Cannot configure {self.name}: {error}"
        return None

    async def blocked_model(self, allow_hosts: Sequence[str]) -> str | None:
        try:
            if not (url := self.model_url()) or self.cover().upstreams:  # The node itself makes those calls.
                return None
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        except CONFIG_FAULTS as error:
            raise invalid(f"Cannot tell where {self.name}'s model is: {error}") from None
        allowed = AllowList([*allow_hosts, *self.config.allow_hosts, *mirrors.current().hosts])
        try:
            await Routes(allowed, inherited() | self.env).find(parts.scheme, host, port)
        except TaskyardError as error:
            if error.code is not Code.PERMISSION_DENIED:
                raise
            return entry_for(host, port)
        return None

    @asynccontextmanager
    async def spawn(
        self, run: Run, launch: Invocation, wrapper: Sequence[str] = ()
    ) -> AsyncIterator[Process]:
        program, *options = self.config.command
        if not (found := self._find(program)):
            raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, self._not_installed())
        readable = [path.expanduser().absolute() for path in self.config.readable]
        command = [*self._interpreter(found), str(found)]
        argv = [*wrapper, *command, *options, *launch.args]
        programs = [found, Path(command[0])]
        env = self.cover(run).over_variables(launch.env)
        if run.confinement.isolation != "sandbox":  # No proxy could reach the node's endpoint.
            known = inherited() | env
            direct = ",".join(filter(None, (known.get("no_proxy") or known.get("NO_PROXY"), "127.0.0.1")))
            env |= {"no_proxy": direct, "NO_PROXY": direct}
        async with run.confinement.spawn(argv, env=env, readable=readable, programs=programs) as process:
            yield process

    async def _take_turn(self, run: Run, prompt: str) -> Result:
        """Start the agent, and again each time that it stops for a lent login which can be renewed."""
        refusals, models = 0, [*self.config.allowed_models(), *self.side_models]
        while True:
            turn, keeper = Turn(run, self.config), Keeper(self.login, models)
            try:
                async with AsyncExitStack() as stack:
                    try:
                        launch, cover = self.launch(run), self.cover(run)
                        if self.announces_model(run):
                            turn.model = asyncio.get_running_loop().create_future()
                        if run.network:
                            run.network.expect(cover.hosts())
                        if self.uses_login():
                            await self.login.renew_what_expires()
                        await stack.enter_async_context(keeper.open(turn, cover, self.route_variables()))
                    except CONFIG_FAULTS as error:
                        raise AttemptFailed(
                            FAILURE_CODE_SETUP_FAILED, f"Cannot configure {self.name}: {error}"
                        ) from error
                    process = await stack.enter_async_context(self.spawn(run, launch))
                    channel = stack.enter_context(closing(Channel(self.name, process, turn)))
                    return turn.result(await self._converse(turn, channel, prompt))
            except AttemptFailed as error:
                _reword(error, keeper.cover.in_real_terms(error.failure.message))
                if error.result is None and turn.answer:
                    error.result = Result(output=turn.answer)
                if error.failure.code == FAILURE_CODE_TRANSIENT and keeper.was_never_reached:
                    _no_outage(error, _UNREACHED)
                elif error.failure.code == FAILURE_CODE_TRANSIENT and run.confinement.isolation == "sandbox":
                    await self._name_blocked_model(run, error)
                if error.failure.code != FAILURE_CODE_CREDENTIAL_REJECTED:
                    raise
                refusals = 1 if turn.has_acted else refusals + 1
                if not (keeper.key_works and turn.has_acted):
                    await self._recover(keeper if refusals <= _REFUSALS_IN_A_ROW else None, error)
            await turn.notice(f"{self.name}'s login was refused; it goes on with a fresh one")
            if turn.has_acted and self.resumable(run):
                prompt = _GO_ON

    async def _name_blocked_model(self, run: Run, error: AttemptFailed) -> None:
        """To the agent, a model that the sandbox blocks looks like one that is down."""
        with suppress(TaskyardError):
            if entry := await self.blocked_model(run.access.allow_hosts):
                _no_outage(error, f'the sandbox blocks its model: add "{entry}" to allow_hosts')

    async def _recover(self, keeper: Keeper | None, refusal: AttemptFailed) -> None:
        """Return once there is a newer login to try, or else raise the refusal."""
        is_renewed, cause = await keeper.renew_what_was_lent() if keeper else (False, "")
        if not is_renewed:
            said = "; ".join(filter(None, (refusal.failure.message, cause)))
            _reword(refusal, f"{said} (to fix it, {self.login_remedy()})")
            raise refusal

    async def _converse(self, turn: Turn, channel: Channel, prompt: str) -> int:
        try:
            return await self.converse(turn, channel, prompt)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise AttemptFailed(
                FAILURE_CODE_EXECUTOR_FAILED,
                f"{self.name} sent an event that Taskyard cannot read ({as_text(repr(error))}); "
                "docs/reference/agents.md lists the versions that are known to work",
            ) from error

    def _find(self, program: str) -> Path | None:
        path = self.config.env.get("PATH") or inherited()["PATH"]
        found = shutil.which(os.path.expanduser(program), path=path)  # noqa: PTH111
        return Path(found).absolute() if found else None

    def _interpreter(self, program: Path) -> list[str]:
        """What `#!/usr/bin/env` finds on the node's PATH. A task's PATH has the repository's own first."""
        with suppress(OSError), program.open("rb") as file:
            if (line := _ENV_SHEBANG.match(file.read(256))) and (found := self._find(line[1].decode())):
                return [str(found), *os.fsdecode(line[2]).split()]
        return []

    def _not_installed(self) -> str:
        return f"{self.config.command[0]} was not found: install it, or give its full path in `command`"


def _no_outage(error: AttemptFailed, cause: str) -> None:
    """Waiting would not help, so the account is not parked."""
    _reword(error, f"{error.failure.message}; {cause}")
    error.failure.ClearField("retry_after")


def _reword(error: AttemptFailed, message: str) -> None:
    error.failure.message, error.args = message, (message,)
