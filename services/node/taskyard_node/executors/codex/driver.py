"""OpenAI's Codex CLI. Its app server, unlike `codex exec`, takes amendments and reports each model call."""

import asyncio
import os
import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path, PurePath

from pydantic import Field

from taskyard.v1.task_pb2 import FAILURE_CODE_CREDENTIAL_REJECTED
from taskyard_node.agents import files, tool_server
from taskyard_node.agents.agent import Invocation
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.cli import Cli
from taskyard_node.agents.config_files import read_text, table_at
from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.loadout.loadout import Loadout
from taskyard_node.agents.loadout.terms import Terms
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.logins.renewer import Renewal
from taskyard_node.agents.settings import CliConfig, merged
from taskyard_node.agents.task_options import asked
from taskyard_node.agents.turn import Json, Turn
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.executors.codex import keys, toml_text
from taskyard_node.executors.codex.events import NO_TOKEN_SERVICE, Thread
from taskyard_node.executors.codex.loadout import gather

# Of the operator's own config, a task gets the choice of model and nothing that runs a program.
_INHERITED = re.compile(
    r"model(_providers?|_reasoning_\w+|_verbosity|_context_window)?|(openai|chatgpt)_base_url"
)
_OWN_SANDBOX = "taskyard"
_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
_LOCAL_PROVIDERS = {"ollama": "http://localhost:11434", "lmstudio": "http://localhost:1234"}
_QUIET: Json = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": dict.fromkeys(("plugins", "apps", "shell_snapshot", "unbounded_connection_retries"), False),
}


class Config(CliConfig):
    reports_cost = False

    command: list[str] = Field(default=["codex"], min_length=1)


class Codex(Cli):
    amendments = "live"
    usual_variables = (*_KEYS, "OPENAI_BASE_URL")
    how_to_log_in = "run `codex login` as the node's user, or set OPENAI_API_KEY"

    def __init__(self, config: Config, folder: Path) -> None:
        super().__init__(config)
        self._folder = self.operators_folder("CODEX_HOME", "~/.codex")
        self.login = Login(
            {keys.LOGIN: config.login or self._folder / "auth.json"}, folder, self.renewal, _in_use
        )

    def uses_login(self) -> bool:
        return bool(self.config.login or not (self.config.base_url or self._api_key()))

    def profile(self, run: Run) -> str:
        return _OWN_SANDBOX if self.keeps_own_sandbox(run) else ":danger-full-access"

    def model_choice(self) -> tuple[str, str]:
        settings = self._model_settings()
        provider = settings.get("model_provider", "openai")
        return "" if provider == "taskyard" else provider, settings.get("model", "")

    def announces_model(self, run: Run) -> bool:
        return True

    def model_url(self) -> str | None:
        settings = self._model_settings()
        built_in = {"openai": settings.get("openai_base_url")} | _LOCAL_PROVIDERS
        return _provider(settings).get("base_url") or built_in.get(settings.get("model_provider", "openai"))

    def withhold(self, cover: Cover, run: Run | None) -> None:
        login = self.login if self.uses_login() else None
        keys.withhold(cover, self._model_settings(), self.env, self._api_key(), login)

    def renewal(self, home: Path) -> Renewal:
        own = {"CODEX_HOME": str(self.login.files[keys.LOGIN].parent), "CODEX_SQLITE_HOME": str(home)}
        settings = _QUIET | {"cli_auth_credentials_store": "file"}
        if backend := self._model_settings().get("chatgpt_base_url"):
            settings["chatgpt_base_url"] = backend
        args = [
            "app-server",
            *(f"--config={key}={toml_text.inline(value)}" for key, value in settings.items()),
        ]
        return Renewal(*self.unconfined_command(args, self._variables() | own), "codex", in_place=True)

    def lacks_login(self) -> bool:
        provider = _provider(settings := self._model_settings())
        needs_one = provider.get("requires_openai_auth", settings.get("model_provider", "openai") == "openai")
        return needs_one and not (self._api_key() or self.login.read())

    def gather(self, terms: Terms) -> Loadout:
        return gather(terms, self._folder)

    def launch(self, run: Run) -> Invocation:
        if self.lacks_login():
            raise AttemptFailed(FAILURE_CODE_CREDENTIAL_REJECTED, "Codex has no login")
        model = self._model_settings()
        env = self._variables()
        hidden = ["RUST_LOG"]
        if variable := _provider(model).get("env_key"):
            env[variable] = self.env.get(variable) or os.environ.get(variable, "")
            hidden.append(variable)
            self.keep_secret({"key": env[variable]})
        self.keep_secret(_provider(model))
        places = {":slash_tmp": "read"} | {str(path): "write" for path in run.access.writable}
        places |= {str(file): "deny" for file in self.real_logins()}
        own = {
            "approval_policy": "never",
            "default_permissions": self.profile(run),
            "permissions": {_OWN_SANDBOX: {"extends": ":workspace", "filesystem": places}},
            "allow_login_shell": False,  # /etc/profile would reset the PATH to the project's toolchain.
            "shell_environment_policy": {"exclude": hidden},
            "cli_auth_credentials_store": "ephemeral" if self._api_key() else "file",
        }
        settings = merged(self.loadout(run).settings, model, _QUIET, own, self.config.settings)
        settings = merged(settings, tool_server.codex_settings(run))
        settings = self.cover(run).over_settings(settings | {"model_providers": model["model_providers"]})
        choice = zip(("model", "model_reasoning_effort"), asked(run), strict=True)
        settings |= {key: value for key, value in choice if value}
        text = toml_text.document(settings)
        written = files.write(run.access.home, PurePath(".codex/config.toml"), text)
        # Its log is the only place where Codex says how long it was told to wait.
        env |= {
            "CODEX_HOME": str(run.access.inside(written.parent)),
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": NO_TOKEN_SERVICE,
            "NO_COLOR": "1",
            "RUST_LOG": "off,codex_core::responses_retry=warn",
        }
        return Invocation(["app-server", *self.config.args], env)

    async def converse(self, turn: Turn, channel: Channel, prompt: str) -> int:
        thread = Thread(self, turn, channel)
        await thread.open(self.cover(turn.run).instead_of(self._api_key()), self.profile(turn.run))
        await thread.take_turn(prompt)
        return await channel.finish()

    async def save_conversation(self, run: Run, into: Path) -> bool:
        pattern = f".codex/sessions/*/*/*/rollout-*-{run.conversation.id}.jsonl"
        return await self.save_file(run, pattern, into)

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        if self.resumable(run):
            name = f"{datetime.now(UTC):%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{run.conversation.id}.jsonl"
            await asyncio.to_thread(files.copy_in, saved, run.access.home, PurePath(".codex/sessions", name))

    def _variables(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if name not in self.usual_variables}

    def _api_key(self) -> str | None:
        """As in Codex itself, a login counts for more than an OPENAI_API_KEY that happens to be set."""
        given = self.config.environment().get("OPENAI_API_KEY")
        usual = None if self.login.read() else self.env.get("OPENAI_API_KEY")
        return self.env.get("CODEX_API_KEY") or given or usual

    def _operators_settings(self) -> Json:
        file = self._folder / "config.toml"
        try:
            operators = tomllib.loads(read_text(file))
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{file} is not valid TOML: {error}") from error
        if profile := operators.get("profile"):
            if profile not in table_at(operators, "profiles"):
                raise ValueError(f"{file} chooses the profile {profile}, which it does not define")
            operators = merged(operators, table_at(operators, "profiles", profile))
        return {key: value for key, value in operators.items() if _INHERITED.fullmatch(key)}

    def _model_settings(self) -> Json:
        own: Json = {"model": self.config.model} if self.config.model else {}
        inherited = {} if self.config.base_url else self._operators_settings()
        # An OPENAI_BASE_URL that happens to be set does not displace what the operator's config chose.
        is_chosen = inherited.get("model_provider", "openai") != "openai" or "openai_base_url" in inherited
        variables = self.config.environment() if is_chosen else self.env
        if base_url := self.config.base_url or variables.get("OPENAI_BASE_URL"):
            provider = {
                "name": "Taskyard",
                "base_url": base_url,
                "wire_api": "responses",
                "requires_openai_auth": bool(self._api_key() or self.config.login),
                "request_max_retries": 0,
            }
            own |= {"model_provider": "taskyard", "model_providers": {"taskyard": provider}}
        settings = merged(inherited, own, self.config.settings)
        # A task has no business with the keys of providers that it does not use.
        chosen = {settings["model_provider"]: _provider(settings)} if _provider(settings) else {}
        return settings | {"model_providers": chosen}


def _in_use(login: Json) -> Json:
    """A ChatGPT login may have keys beside its tokens, and those do not expire."""
    if login.get("auth_mode") != "chatgpt":
        return login
    return {key: value for key, value in login.items() if key in ("auth_mode", "tokens", "last_refresh")}


def _provider(settings: Json) -> Json:
    """Empty for the providers that are built into Codex."""
    return dict(settings.get("model_providers", {}).get(settings.get("model_provider"), {}))


def create(name: str, config: Config, folder: Path) -> Codex:
    return Codex(config, folder)
