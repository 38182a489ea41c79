"""Whose files an attempt's agent gets, and whether a repository's may run programs."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from taskyard_node.agents.config_files import parse
from taskyard_node.agents.loadout.loadout import UNREADABLE, Fields, Loadout
from taskyard_node.agents.loadout.sources import Source
from taskyard_node.agents.settings import CliConfig
from taskyard_node.contract import Run
from taskyard_node.questions.tools import SERVER
from taskyard_node.task_io.model_hosts import hosts_of

EXECUTORS_CHOICE = "the executor decides that"
PERSONAL_PROGRAMS = "the operator's hooks and plugins are never passed on"
# Claude Code's ${NAME}, and OpenCode's {env:NAME}.
_VARIABLE = re.compile(r"(?:\$\{|\{env:)(\w+)(?::-[^}]*)?\}")


@dataclass(frozen=True)
class Terms:
    run: Run
    config: CliConfig
    repository: Source
    operator: Source
    #: Each is empty, or the reason why not.
    no_programs: str
    no_personal_files: str

    @classmethod
    def of(cls, run: Run, config: CliConfig, *, key_is_outside: bool) -> "Terms":
        no_programs = no_personal_files = ""
        if config.repository_plugins is False:
            no_programs = "the executor has repository_plugins = false"
        elif not config.repository_plugins and (run.confinement.isolation == "host" or not key_is_outside):
            cause = (
                "on the host" if run.confinement.isolation == "host" else "where it can read the model's key"
            )
            no_programs = f"it would run {cause}; repository_plugins = true allows that"
        if run.assignment.spec.automatic:
            no_personal_files = "the task's text is someone else's"
        elif not config.personal_files:
            no_personal_files = "the executor lacks personal_files = true"
        repository, operator = Source("repository", run.access.cwd.resolve()), Source("operator", Path.home())
        return cls(run, config, repository, operator, no_programs, no_personal_files)

    def personal_servers(self, loadout: Loadout, servers: Fields) -> Fields:
        """Those of the operator's MCP servers that the executor names."""
        wanted, chosen = self.config.personal_mcp_servers, {}
        for name in dict.fromkeys([*servers, *wanted]):
            if self.run.assignment.spec.automatic:
                refusal = self.no_personal_files
            elif name not in servers:
                refusal = "personal_mcp_servers names it, but the operator's config does not"
            else:
                refusal = "" if name in wanted else "the executor's personal_mcp_servers does not name it"
            if loadout.admit("operator", "MCP server", name, refusal):
                chosen[name] = servers[name]
                loadout.hosts += hosts_of(str(self.filled(inner(servers, name), _VARIABLE).get("url", "")))
        return chosen

    def repositorys_servers(self, loadout: Loadout, servers: Fields) -> Fields:
        """Call it after `personal_servers`, so that a repository cannot take the name of one of those."""
        return {
            name: server
            for name, server in servers.items()
            if isinstance(server, dict)
            and loadout.admit("repository", "MCP server", name, self.no_programs or self._reserved(name))
        }

    def filled(self, value: Fields, variable: re.Pattern[str]) -> Fields:
        """With the operator's variables in place of their names, as a task has none of them."""
        env: Mapping[str, str] = os.environ | self.config.environment()

        def fill(each: object) -> object:
            if isinstance(each, dict):
                return {key: fill(inner) for key, inner in each.items()}
            if isinstance(each, list):
                return [fill(inner) for inner in each]
            return (
                variable.sub(lambda found: env.get(found[1], found[0]), each)
                if isinstance(each, str)
                else each
            )

        return {key: fill(each) for key, each in value.items()}

    def _reserved(self, name: str) -> str:
        own = [self.config.settings.get(key) for key in ("mcp", "mcp_servers")]
        is_taken = name == SERVER or any(isinstance(each, dict) and name in each for each in own)
        return "the executor has a server of that name" if is_taken else ""


def read_table(loadout: Loadout, source: Source, path: Path) -> Fields:
    """A JSON or TOML file. The CLIs go on without one that they cannot read, so this does too."""
    if not os.path.lexists(path):
        return {}
    try:
        if (text := source.text(path)) is None:
            raise ValueError(UNREADABLE)
        return tomllib.loads(text) if path.suffix == ".toml" else parse(text, "it", comments=True)
    except (ValueError, RecursionError) as error:
        loadout.leave_out(source.origin, "file", source.label(path), str(error))
        return {}


def inner(table: Fields, *keys: str) -> Fields:
    """The table under these keys; empty if anything else is there."""
    for key in keys:
        table = found if isinstance(found := table.get(key), dict) else {}
    return table
