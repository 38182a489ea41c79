"""What the Codex, Claude Code and OpenCode executors have in common."""

import asyncio
import os
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar
from weakref import WeakKeyDictionary

from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, FAILURE_CODE_SETUP_FAILED, Result
from taskyard_node.agents import files
from taskyard_node.agents.agent import CONFIG_FAULTS, Agent
from taskyard_node.agents.loadout.loadout import Loadout
from taskyard_node.agents.loadout.terms import Terms
from taskyard_node.agents.settings import CliConfig
from taskyard_node.agents.turn import Turn
from taskyard_node.contract import AttemptFailed, Run

# A longer wait is better spent in the scheduler's queue than in a node's slot.
_LONGEST_RETRY_SECONDS = 10


class Cli(Agent[CliConfig]):
    usual_variables: ClassVar[tuple[str, ...]]
    endpoint_key: ClassVar[str] = "OPENAI_API_KEY"

    def __init__(self, config: CliConfig) -> None:
        super().__init__(config)
        self.traits = replace(self.traits, loads_guidance=True)
        self._loadouts = WeakKeyDictionary[Run, Loadout]()

    @abstractmethod
    def gather(self, terms: Terms) -> Loadout:
        """What the repository, the project and the operator have for this CLI."""

    def loadout(self, run: Run) -> Loadout:
        """That of the current turn; empty before the first."""
        return self._loadouts.get(run) or Loadout()

    async def turn(self, run: Run, prompt: str) -> Result:
        earlier = self.loadout(run)
        try:
            loadout = await asyncio.to_thread(self._equip, run, earlier)
        except (*CONFIG_FAULTS, RecursionError) as error:
            raise AttemptFailed(
                FAILURE_CODE_SETUP_FAILED, f"Cannot configure {self.name}: {error}"
            ) from error
        self._loadouts[run], loadout.called = loadout, loadout.command_in(prompt)
        self.keep_secret(loadout.private)
        if run.network:
            run.network.allow(loadout.hosts)
        for line in loadout.report():
            if line not in earlier.report():
                await Turn(run, self.config).notice(line)
        return await super().turn(run, prompt)

    def _equip(self, run: Run, earlier: Loadout) -> Loadout:
        loadout = self.gather(Terms.of(run, self.config, key_is_outside=self.keeps_key_outside(run)))
        loadout.write(run.access.home, earlier)
        return loadout

    def environment(self) -> dict[str, str]:
        # The operator's usual keys are for the usual provider, and never go to an endpoint named here.
        usual = () if self.config.base_url or self.config.login else self.usual_variables
        return {name: os.environ[name] for name in usual if os.environ.get(name)} | self.config.environment()

    def login_remedy(self) -> str:
        """The usual login and keys do not reach an executor with a login or endpoint of its own."""
        if self.config.login and self.uses_login():
            return f"log in so that {self.name} writes {self.config.login}, or change the executor's `login`"
        if self.config.base_url:
            return f"set {self.endpoint_key} to the endpoint's key, and name it in the executor's pass_env"
        return self.how_to_log_in

    def operators_folder(self, variable: str, default: str) -> Path:
        """Where the operator's own CLI keeps its files. No task sees this folder."""
        return Path(self.config.env.get(variable) or os.environ.get(variable) or default).expanduser()

    def real_logins(self) -> list[Path]:
        """What the CLI's own sandbox must hide."""
        return [file.resolve() for file in self.login.files.values() if file.exists()]

    async def allow_retry(self, turn: Turn, failure: AttemptFailed, attempt: int, delay: float) -> None:
        """Let the CLI ride out a blip, but not sit through an outage or a spent quota."""
        if attempt > self.config.retries or delay > _LONGEST_RETRY_SECONDS:
            raise failure
        await turn.notice(f"{self.name} is retrying: {failure.failure.message}")

    async def save_file(self, run: Run, pattern: str, into: Path) -> bool:
        """Save the conversation from the file in the attempt's home that matches."""
        if not self.resumable(run):
            return False
        return await asyncio.to_thread(files.copy_out, run.access.home, pattern, into)

    def failed(self, message: str) -> AttemptFailed:
        return AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, f"{self.name} {message}")
