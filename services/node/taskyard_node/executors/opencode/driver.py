"""OpenCode, through `opencode run`."""

import asyncio
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files as package_files
from pathlib import Path, PurePath

from pydantic import Field, model_validator

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_TRANSIENT,
    Usage,
)
from taskyard_node.agents import files, tool_server
from taskyard_node.agents.agent import Invocation
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.cli import Cli
from taskyard_node.agents.config_files import parse, read_text, table_at
from taskyard_node.agents.failures import ConversationRefused, classify, model_failure, retry_after
from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.loadout.loadout import Loadout
from taskyard_node.agents.loadout.terms import Terms
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.logins.renewer import Renewal
from taskyard_node.agents.settings import CliConfig, merged
from taskyard_node.agents.task_options import attachment_folders
from taskyard_node.agents.turn import Json, Turn, as_text
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.executors.opencode import catalog, keys, providers
from taskyard_node.executors.opencode.loadout import gather
from taskyard_node.executors.opencode.options import accept_model, arguments, model_of, with_declared_model
from taskyard_node.task_io.pipes import Tail, communicate

_PROVIDERS = {
    "ANTHROPIC_API_KEY": "anthropic",
    "OPENAI_API_KEY": "openai",
    "OPENROUTER_API_KEY": "openrouter",
}
_CONFIG = PurePath(".config/opencode")
_EXPORT = PurePath(".opencode-session.json")
_SECONDS_TO_MOVE = 120
_NO_SHELL = "OpenCode has no sandbox, so it has no shell on this node; own_sandbox = false gives it one"


class Config(CliConfig):
    command: list[str] = Field(default=["opencode"], min_length=1)

    @model_validator(mode="after")
    def _endpoint_has_a_model(self) -> "Config":
        if self.base_url and not self.model:
            raise ValueError("base_url needs a model")
        return self


class OpenCode(Cli):
    usual_variables = (*_PROVIDERS, *keys.URLS.values())
    how_to_log_in = "run `opencode auth login` as the node's user, or set the provider's API key"

    def __init__(self, config: Config, folder: Path) -> None:
        super().__init__(config)
        file = config.login or self.operators_folder("XDG_DATA_HOME", "~/.local/share") / "opencode/auth.json"
        self._login_file = file.expanduser()
        self.login = Login({keys.LOGIN: file}, folder, self.renewal)

    def uses_login(self) -> bool:
        return not self.config.base_url

    def model_choice(self) -> tuple[str, str]:
        if self.config.base_url:
            return "", self.config.model
        return providers.choice(self._model_settings())

    def announces_model(self, run: Run) -> bool:
        return "--pure" not in self.config.args  # It turns off all plugins, the node's too.

    def model_url(self) -> str | None:
        settings = self._model_settings()
        provider = providers.choice(settings)[0]
        url = table_at(settings, "provider", provider, "options").get("baseURL")
        url = url or self.env.get(keys.URLS.get(provider, ""))
        return None if not url or "{" in url else str(url)  # As in {env:NAME}.

    def withhold(self, cover: Cover, run: Run | None) -> None:
        login = self.login if self.uses_login() else None
        keys.withhold(cover, self._model_settings(), self._with_operators_keys(), login)

    def renewal(self, home: Path) -> Renewal:
        """It renews a token only on its way to the model, so it is given one small question."""
        settings = {key: value for key, value in self._model_settings().items() if key in providers.CHOICES}
        files = _config_files(settings | {"permission": "deny", "share": "disabled"})
        args = ["run", "--pure", "--title=Taskyard"]
        return Renewal(*self.unconfined_command(args, self._variables(home)), files=files)

    def gather(self, terms: Terms) -> Loadout:
        personal = self.operators_folder("XDG_CONFIG_HOME", "~/.config") / "opencode"
        return gather(terms, personal, providers.choice(self._model_settings())[0])

    def launch(self, run: Run) -> Invocation:
        if not (self.config.model or "model" in self.config.settings):
            providers.refuse_another(run, self._model_settings())
        home = run.access.home
        plugin = package_files("taskyard_node.executors.opencode").joinpath("plugin.js").read_text("utf-8")
        files.write(home, _CONFIG / "plugins/taskyard.js", plugin)
        for name, text in _config_files(self.cover(run).over_settings(self._settings(run))).items():
            if PurePath(name) not in self.loadout(run).files:
                files.write(home, PurePath(name), text)
        # Without --dir, an inherited $PWD counts for more than the real folder.
        args = ["run", "--format=json", f"--dir={run.access.inside(run.access.cwd)}"]
        args.append(f"--session={run.conversation.id}" if run.conversation.id else "--title=Taskyard")
        if command := self.loadout(run).called:
            args.append(f"--command={command}")
        if not self.keeps_own_sandbox(run):
            args.append("--auto")
        args += (*self.config.args, *arguments(run, self._model_settings()))
        return Invocation(args, self._variables(run.access.inside(home)))

    async def converse(self, turn: Turn, channel: Channel, prompt: str) -> int:
        conversation, reason, failure = turn.run.conversation, "", None
        resuming = bool(conversation.id)
        charged: set[str] = set()
        own_model, has_model = model_of(turn.run, self._model_settings())[1], False
        if self.keeps_own_sandbox(turn.run):
            turn.notes.append(_NO_SHELL)
            await turn.notice(_NO_SHELL)
        command = self.loadout(turn.run).called
        channel.write(prompt.removeprefix(f"/{command}").lstrip() if command else prompt)
        channel.end_input()
        while (event := await channel.receive()) is not None:
            conversation.id = conversation.id or event.get("sessionID", "")
            part = event.get("part", {})
            match event.get("type"):
                case "text":
                    await turn.log_message(part["text"])
                case "tool_use":
                    await _log_tool(turn, part)
                case "step_finish" | "usage":
                    reason = part["reason"] if event["type"] == "step_finish" else reason
                    if part["id"] not in charged:
                        charged.add(part["id"])
                        turn.charge(_usage(part))
                case "model" if not has_model and own_model in ("", event["name"]):
                    has_model = True  # The others are those of subagents and commands.
                    accept_model(turn, event)
                case "notice":
                    await turn.notice(as_text(event["text"]))
                case "retry":
                    await self.allow_retry(turn, _retried(event), event["attempt"], event["seconds"])
                case "error":
                    failure = _failure(event["error"])
        status = await channel.exit_status()
        if resuming and not charged and re.search(r"session not found", channel.errors.text, re.IGNORECASE):
            raise ConversationRefused
        if failure:
            raise failure
        if status or not reason:
            raise await channel.died()
        if reason != "stop":
            raise self.failed(f"stopped before it finished; its last step ended with {reason!r}")
        return status

    async def save_conversation(self, run: Run, into: Path) -> bool:
        # Its database is the task's, so it is read in the sandbox. An export to a pipe gets cut short.
        to_file = ["/bin/sh", "-c", 'exec "$@" > "$0"', str(run.access.inside(run.access.home / _EXPORT))]
        exported = self.resumable(run) and await self._run(run, ["export", run.conversation.id], to_file)
        return exported and await self.save_file(run, str(_EXPORT), into)

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        await asyncio.to_thread(files.copy_in, saved, run.access.home, _EXPORT)
        await self._run(run, ["import", str(run.access.inside(run.access.home / _EXPORT))])

    async def _run(self, run: Run, args: list[str], wrapper: Sequence[str] = ()) -> bool:
        launch = Invocation([*args, "--pure"], self.launch(run).env)
        errors = Tail()

        async def keep(text: str) -> None:
            errors.add(text)

        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_MOVE), self.spawn(run, launch, wrapper) as process:
                if await communicate(process, "", keep, keep) == 0:
                    return True
        await Turn(run, self.config).notice(f"OpenCode could not {args[0]} the conversation: {errors.text}")
        return False

    def _variables(self, home: Path) -> dict[str, str]:
        """Keys go in its config file and not here, where its shell would inherit them."""
        env = {name: value for name, value in self.env.items() if name not in _PROVIDERS}
        return env | {
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_DATA_HOME": str(home / ".local/share"),
            "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
        }

    def _with_operators_keys(self) -> dict[str, str]:
        is_own = self.config.base_url or self.config.login
        return self.env if is_own else os.environ | self.env

    def _model_settings(self) -> Json:
        config = self.config
        if config.base_url:
            options = {"baseURL": config.base_url, "apiKey": self.env.get("OPENAI_API_KEY", "")}
            endpoint = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {config.model: {}}}
            own = {
                "model": f"taskyard/{config.model}",
                "enabled_providers": ["taskyard"],
                "provider": {"taskyard": endpoint},
            }
            return merged(own, config.settings)
        env = os.environ | config.environment()
        if not (config.model or "model" in config.settings):
            providers.refuse_console_config(env)
        given = self._with_operators_keys()
        keyed = [name for name, each in catalog.entries(env).items() if any(map(given.get, each.variables))]
        settings = merged(
            providers.operators_choices(env), {"model": config.model} if config.model else {}, config.settings
        )
        logins = parse(read_text(self._login_file), self._login_file)
        settings |= providers.pinned(settings, env, keyed, logins)
        with_keys = {
            name: {"options": {"apiKey": self.env[variable]}}
            for variable, name in _PROVIDERS.items()
            if variable in self.env and name not in logins  # As in OpenCode, a login counts for more.
        }
        settings = providers.without_unused(merged({"provider": with_keys}, settings))
        self.keep_secret(settings)
        return settings

    def _settings(self, run: Run) -> Json:
        own: Json = {
            "share": "disabled",
            "snapshot": False,  # The node commits the work itself.
            # These two run programs that a repository chooses, such as its own node_modules/.bin.
            "formatter": False,
            "lsp": False,
        }
        if self.keeps_own_sandbox(run):
            allowed = {
                f"{path}/*": "allow"
                for path in (run.access.tmp, *run.access.writable, *attachment_folders(run))
            }
            outside = {"*": "deny"} | allowed
            own["permission"] = {"external_directory": outside, "bash": "deny", "webfetch": "deny"}
        return merged(
            own,
            self.loadout(run).settings,
            with_declared_model(run, self._model_settings()),
            tool_server.opencode_settings(run),
        )


def _config_files(settings: Json) -> dict[str, str]:
    # Otherwise each run downloads an SDK that nothing here uses, under a lock that outlives a killed run.
    installed = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    return {
        f"{_CONFIG}/package-lock.json": json.dumps(installed),
        f"{_CONFIG}/node_modules/.keep": "",
        f"{_CONFIG}/opencode.json": json.dumps(settings),
    }


async def _log_tool(turn: Turn, part: Json) -> None:
    state = part["state"]
    failed = state["status"] == "error" or bool(state.get("metadata", {}).get("exit"))
    await turn.log_tool_call(part["callID"], part["tool"], state.get("input"))
    await turn.log_tool_result(part["callID"], state.get("error") or state.get("output"), failed=failed)


def _usage(step: Json) -> Usage:
    tokens, cache = step["tokens"], step["tokens"]["cache"]
    usage = Usage(
        input_tokens=tokens["input"] + cache["read"] + cache["write"],
        cached_input_tokens=cache["read"],
        output_tokens=tokens["output"] + tokens["reasoning"],
        cost_usd=step["cost"],
    )
    if not usage.cost_usd:  # OpenCode gives zero for a model whose prices it does not know.
        usage.unpriced_tokens = usage.input_tokens + usage.output_tokens
    return usage


def _retried(event: Json) -> AttemptFailed:
    message, status = as_text(event["message"]), event["status"]
    is_unknown = classify(message, status) == FAILURE_CODE_EXECUTOR_FAILED
    code = FAILURE_CODE_TRANSIENT if is_unknown else None  # OpenCode retries nothing else.
    return model_failure(message, status=status, code=code, wait=event["seconds"])


def _failure(error: Json) -> AttemptFailed:
    data = error.get("data", {})
    return model_failure(
        as_text(data.get("message") or error["name"]),
        status=data.get("statusCode"),
        code=FAILURE_CODE_CREDENTIAL_REJECTED if error["name"] == "ProviderAuthError" else None,
        wait=retry_after(data.get("responseHeaders") or {}),
    )


def create(name: str, config: Config, folder: Path) -> OpenCode:
    return OpenCode(config, folder)
