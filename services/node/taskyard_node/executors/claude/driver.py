"""Anthropic's Claude Code, over its stream-json protocol."""

import asyncio
import json
import os
import re
from pathlib import Path, PurePath

from pydantic import Field

from taskyard._support.limits import KIB
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_common import front_matter
from taskyard_common.models import allows
from taskyard_node.agents import files, tool_server
from taskyard_node.agents.agent import Invocation
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.cli import Cli
from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.loadout.loadout import Loadout
from taskyard_node.agents.loadout.terms import Terms
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.logins.renewer import Renewal
from taskyard_node.agents.schemas import object_schema
from taskyard_node.agents.settings import CliConfig, merged
from taskyard_node.agents.task_options import asked, attachment_folders
from taskyard_node.agents.turn import Json, Turn
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.executors.claude import keys, providers, transcript
from taskyard_node.executors.claude.events import Session
from taskyard_node.executors.claude.keys import KEYS, LOGIN
from taskyard_node.executors.claude.loadout import gather

_ARGUMENTS = (
    *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
    *("--include-partial-messages", "--replay-user-messages"),
    # These would move the work out of the workdir, or past the end of the task.
    "--disallowedTools=EnterWorktree,CronCreate,ScheduleWakeup,RemoteTrigger",
)
_SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "DISABLE_AUTOUPDATER",
)
_OWN_SANDBOX = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
_SECONDS_AHEAD = 240  # It renews a token only in the last five minutes.
_LONGEST_ARGUMENT = 100 * KIB


class Config(CliConfig):
    login_name = ".credentials.json"
    usual_efforts = ("low", "medium", "high", "xhigh", "max")

    command: list[str] = Field(default=["claude"], min_length=1)


class Claude(Cli):
    amendments = "live"
    side_models = ("*haiku*",)
    usual_variables = (*KEYS, "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL")
    endpoint_key = "ANTHROPIC_API_KEY"
    how_to_log_in = (
        "run `claude auth login` as the node's user, or set ANTHROPIC_API_KEY, "
        "or CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`"
    )

    def __init__(self, config: Config, folder: Path) -> None:
        super().__init__(config)
        self._folder = self.operators_folder("CLAUDE_CONFIG_DIR", "~/.claude")
        file = config.login or self._folder / config.login_name
        self._is_on_cloud = False
        self._sessions: dict[Run, Session] = {}
        self.login = Login({LOGIN: file}, folder, self.renewal, _in_use, _SECONDS_AHEAD)

    def uses_login(self) -> bool:
        has_another = self.config.base_url or self._is_on_cloud or self.env.keys() & set(KEYS)
        return bool(self.config.login or not has_another)

    def model_choice(self) -> tuple[str, str]:
        env = self._in_effect()
        providers.require_credentials(env, self._own_variables())
        cloud = providers.cloud_of(env)
        provider = cloud.name if cloud else "" if providers.url_of(env) else "Anthropic"
        return provider, self._model(env) or env.get("ANTHROPIC_MODEL") or self.config.settings.get(
            "model", ""
        )

    def announces_model(self, run: Run) -> bool:
        return True

    def model_url(self) -> str | None:
        return providers.url_of(self._in_effect())

    def withhold(self, cover: Cover, run: Run | None) -> None:
        login, folder = self.login if self.uses_login() else None, self.login.files[LOGIN].parent
        keys.withhold(cover, self._in_effect(), self._key_helper(), login, folder)

    def route_variables(self) -> dict[str, str]:
        return super().route_variables() | self._in_effect()

    def renewal(self, home: Path) -> Renewal:
        """It renews a token that is about to expire or is refused, so it is given one small question."""
        env = {name: value for name, value in self._variables().items() if name not in KEYS} | {
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "CLAUDE_SECURESTORAGE_CONFIG_DIR": str(self.login.files[LOGIN].parent),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "1",
        }
        args = ["--print", "--tools=", "--setting-sources=user", "--strict-mcp-config"]
        if model := self._model(env):
            args.append(f"--model={model}")
        files = {".claude/settings.json": json.dumps({"env": self.config.settings.get("env", {})})}
        return Renewal(*self.unconfined_command(args, env), files=files, in_place=True)

    def lacks_login(self) -> bool:
        env = self._in_effect()
        given = env.keys() & set(KEYS) or providers.cloud_of(env)
        return not (given or self.login.read() or self._key_helper())

    def gather(self, terms: Terms) -> Loadout:
        return gather(terms, self._folder, self.operators_folder("CLAUDE_CONFIG_DIR", "~") / ".claude.json")

    def launch(self, run: Run) -> Invocation:
        home, inside, config = run.access.home, run.access.inside, self.config
        env = self._variables()
        self.keep_secret(env)
        in_effect, own = self._in_effect(), self._own_variables()
        providers.require_credentials(in_effect, own)
        providers.refuse_another(run, in_effect, own)
        self._is_on_cloud = bool(providers.cloud_of(in_effect))
        args = [*_ARGUMENTS, *self.loadout(run).args, f"--permission-mode={self._permission_mode(run)}"]
        args += tool_server.claude_arguments(run)
        settings = merged(self.loadout(run).settings, config.settings)
        if overrides := self._operators_settings().get("modelOverrides"):
            settings = merged({"modelOverrides": overrides}, settings)
        if helper := self._key_helper():
            settings = settings | {"apiKeyHelper": helper}
        if run.network:  # WebFetch would first ask Anthropic about the host, which the task cannot reach.
            settings = {"skipWebFetchPreflight": True} | settings
        settings = self.cover(run).over_settings(settings)
        if self.keeps_own_sandbox(run):
            args += (f"--add-dir={path}" for path in (*run.access.writable, *attachment_folders(run)))
            settings = merged(
                {"sandbox": _OWN_SANDBOX, "permissions": {"allow": ["Bash", "WebSearch"]}}, settings
            )
            unread = [f"Read(/{file})" for file in self.real_logins()]  # Its sandbox follows these too.
            settings = merged(
                settings, {"permissions": {"deny": unread + settings["permissions"].get("deny", [])}}
            )
            env["TMPDIR"] = "/tmp"  # Its sandbox makes sockets there, and their paths must be short.
        else:
            env["IS_SANDBOX"] = "1"  # Without this, Claude Code refuses bypassPermissions to root.
        if model := self._model(env):
            args.append(f"--model={model}")
        if run.conversation.id:
            args.append(f"--resume={run.conversation.id}")
        if (schema := object_schema(run)) and len(text := json.dumps(schema)) < _LONGEST_ARGUMENT:
            args.append(f"--json-schema={text}")
        files.write(home, PurePath(".claude/settings.json"), json.dumps(settings))
        names = " ".join([*KEYS, *providers.CLOUD_KEYS, "ANTHROPIC_BASE_URL"])
        shell = files.write(home, PurePath(".claude/shell.sh"), f"unset {names}\n")
        env |= {
            "CLAUDE_CONFIG_DIR": str(inside(home / ".claude")),
            "CLAUDE_CODE_TMPDIR": str(inside(run.access.tmp)),
            "CLAUDE_ENV_FILE": str(inside(shell)),
        }
        # This announces even a long wait, which is how the node learns its length. But it cuts the wait to
        # six hours, and at a plan's limit Claude Code gives the real one by itself.
        if not self._is_on_a_plan(in_effect):
            env.setdefault("CLAUDE_CODE_RETRY_WATCHDOG", "1")
        args += config.args
        # Last, so that they count for more than the executor's own.
        args += (f"--{name}={value}" for name, value in asked(run)._asdict().items() if value)
        if asked(run).effort:
            env.pop("CLAUDE_CODE_EFFORT_LEVEL", None)
        return Invocation(args, dict.fromkeys(_SWITCHES, "1") | env)

    async def converse(self, turn: Turn, channel: Channel, prompt: str) -> int:
        self._refuse_commands_model(turn.run)
        overrides = merged(self._operators_settings(), self.config.settings).get("modelOverrides", {})
        session = Session(self, turn, channel, self._permission_mode(turn.run), overrides)
        self._sessions[turn.run] = session
        try:
            await session.take_turn(prompt)
        finally:
            del self._sessions[turn.run]
        return await channel.finish()

    async def save_conversation(self, run: Run, into: Path) -> bool:
        if (session := self._sessions.get(run)) and session.last_message_id and self.resumable(run):
            await transcript.catch_up(run, session.last_message_id)
        return await self.save_file(run, transcript.pattern(run), into)

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        if self.resumable(run):
            project = re.sub(r"[^A-Za-z0-9]", "-", str(run.access.inside(run.access.cwd)))[:200]
            path = PurePath(".claude/projects", project, f"{run.conversation.id}.jsonl")
            await asyncio.to_thread(files.copy_in, saved, run.access.home, path)

    def _refuse_commands_model(self, run: Run) -> None:
        """Claude Code would announce it as its own."""
        name, texts = self.loadout(run).called, self.loadout(run).repositorys_texts
        model = str(front_matter.split(texts.get(name, ""))[0].get("model") or "inherit")
        allowed = [*self.config.allowed_models(), *self.side_models, self.model_choice()[1], "inherit"]
        is_their_alias = model.isalpha() and any(model in each for each in allowed)
        if not (is_their_alias or allows(allowed, model)):
            message = f"The command /{name} asks for {quoted(model)}: add it to the executor's `models`"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)

    def _is_on_a_plan(self, env: dict[str, str]) -> bool:
        if (
            providers.cloud_of(env)
            or env.keys() & {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}
            or self._key_helper()
        ):
            return False
        return "CLAUDE_CODE_OAUTH_TOKEN" in env or bool(self.uses_login() and self.login.read())

    def _permission_mode(self, run: Run) -> str:
        """The executor's own `args` have the last word."""
        if "--dangerously-skip-permissions" in self.config.args:
            return "bypassPermissions"
        if named := re.findall(r"(?:^|\0)--permission-mode[=\0](\w+)", "\0".join(self.config.args)):
            return "default" if named[-1] == "manual" else str(named[-1])
        return "acceptEdits" if self.keeps_own_sandbox(run) else "bypassPermissions"

    def _model(self, env: dict[str, str]) -> str:
        inherited = "" if "ANTHROPIC_MODEL" in env else self._operators_settings().get("model")
        return self.config.model or str(inherited or "")

    def _operators_settings(self) -> Json:
        if self.config.base_url or self.config.login:
            return {}
        return merged(providers.settings_in(self._folder / "settings.json"), providers.managed_settings())

    def _key_helper(self) -> str:
        return str((self._operators_settings() | self.config.settings).get("apiKeyHelper", ""))

    def _own_variables(self) -> dict[str, str]:
        """Those that the executor's config gives."""
        endpoint = {"ANTHROPIC_BASE_URL": self.config.base_url} if self.config.base_url else {}
        return self.config.environment() | endpoint | providers.variables_of(self.config.settings)

    def _in_effect(self) -> dict[str, str]:
        """Claude Code lays its settings' variables over those that it is started with."""
        settings = merged(self.config.settings, providers.managed_settings())
        return self._variables() | providers.variables_of(settings)

    def _variables(self) -> dict[str, str]:
        """Of the operator's own settings, a task gets the provider and its key, but no hooks."""
        if self.config.base_url:
            return self.env | {"ANTHROPIC_BASE_URL": self.config.base_url}
        if self.config.login:
            return dict(self.env)
        state = providers.settings_in(self.operators_folder("CLAUDE_CONFIG_DIR", "~") / ".claude.json")
        usual = (
            os.environ | providers.variables_of(state) | providers.variables_of(self._operators_settings())
        )
        cloud = providers.cloud_of(usual | self._own_variables())
        env = providers.passed_on(usual, cloud) | self.config.environment()
        key = state.get("primaryApiKey")  # Where a Console login keeps its key.
        if key and not (cloud or env.keys() & set(KEYS) or self.login.read() or self._key_helper()):
            env["ANTHROPIC_API_KEY"] = key
        return env


def _in_use(login: Json) -> Json:
    """The file also holds the operator's logins to MCP servers."""
    return {key: value for key, value in login.items() if key == "claudeAiOauth"}


def create(name: str, config: Config, folder: Path) -> Claude:
    return Claude(config, folder)
