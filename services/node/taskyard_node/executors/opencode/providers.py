"""The provider and model that the operator's own OpenCode would use."""

import json
import plistlib
import re
import sqlite3
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from getpass import getuser
from pathlib import Path
from typing import Any

from taskyard_node.agents.config_files import other_provider, parse, read_text, repositorys, table_at
from taskyard_node.agents.settings import merged
from taskyard_node.agents.turn import Json
from taskyard_node.contract import Run

CHOICES = ("model", "small_model", "provider", "enabled_providers", "disabled_providers")
_NAMES = ("opencode.json", "opencode.jsonc")
_MANAGED = Path("/Library/Application Support/opencode" if sys.platform == "darwin" else "/etc/opencode")
_PREFERENCES = Path("/Library/Managed Preferences")
# The built-in agents that the main one hands work to. Each may have a model of its own.
_SUBAGENTS = ("general", "explore", "compaction", "summary", "title")
_MODEL_LINE = re.compile(r"""^model:[ \t]*["']?([^\s"']+)""", re.MULTILINE)


def operators_choices(env: Mapping[str, str]) -> Json:
    """What its config says of models and providers, with {env:NAME} and {file:PATH} filled in."""
    config = merged(*_layers(env))
    chosen = {key: config[key] for key in CHOICES if key in config}
    if model := _main_model(config):
        chosen["model"] = model
    models = {name: table_at(config, "agent", name).get("model") for name in _SUBAGENTS}
    return chosen | {"agent": {name: {"model": model} for name, model in models.items() if model}}


def pinned(settings: Json, env: Mapping[str, str], keys: Sequence[str], logins: Json) -> Json:
    """Settings that leave OpenCode no choice of provider. Left to choose, it may take a free public one."""
    if _main_model(settings):
        return {}
    known = [*table_at(settings, "provider"), *keys, *logins]
    file = _folder(env, "XDG_STATE_HOME", "~/.local/state") / "opencode/model.json"
    # A login to a URL brings an organization's config, whose model counts for more than the last one picked.
    if organization := next((name for name in logins if "://" in name), None):
        raise ValueError(
            f"no model is chosen here, and the config from {organization} may choose one: set `model` to "
            "PROVIDER/MODEL in OpenCode's config or the executor's"
        )
    for recent in parse(read_text(file), file).get("recent", ()):
        if _is_enabled(settings, recent["providerID"]):
            return {"model": f"{recent['providerID']}/{recent['modelID']}"}
    # It prefers a provider that its config names.
    names = [
        name for name in dict.fromkeys(table_at(settings, "provider") or known) if _is_enabled(settings, name)
    ]
    if len(names) != 1:
        fault = f"it could use {' or '.join(names)}" if names else "it has no login or key"
        raise ValueError(
            f"no model is chosen, and {fault}: run `opencode auth login` if need be, and set `model` to "
            "PROVIDER/MODEL in OpenCode's config or the executor's"
        )
    return {"enabled_providers": names}


def choice(settings: Json) -> tuple[str, str]:
    """The provider and the model of pinned settings. The model is empty for the provider's default."""
    provider, _, model = (_main_model(settings) or settings["enabled_providers"][0]).partition("/")
    return provider, model


def in_use(settings: Json) -> list[str]:
    """The providers of the main model and of those that it hands work to."""
    models = [each.get("model") for each in (settings, *table_at(settings, "agent").values())]
    others = (str(each).partition("/")[0] for each in [*models, settings.get("small_model")] if each)
    return list(dict.fromkeys([choice(settings)[0], *others]))


def without_unused(settings: Json) -> Json:
    """A task has no business with the keys of providers that it does not use."""
    used = in_use(settings)
    providers = {name: each for name, each in table_at(settings, "provider").items() if name in used}
    return settings | {"provider": providers}


def filled_in(settings: Json, env: Mapping[str, str]) -> Json:
    folder = _folder(env, "XDG_CONFIG_HOME", "~/.config") / "opencode"
    return _config(json.dumps(settings), "the executor's settings", folder, env)


def managed(env: Mapping[str, str]) -> Json:
    """What an administrator has laid over all other config."""
    layers = [_file(_MANAGED / name, env) for name in _NAMES]
    for folder in (_PREFERENCES / getuser(), _PREFERENCES) if _PREFERENCES.is_dir() else ():
        if (file := folder / "ai.opencode.managed.plist").is_file():
            return merged(*layers, plistlib.loads(file.read_bytes()))
    return merged(*layers)


def refuse_console_config(env: Mapping[str, str]) -> None:
    """An organization in OpenCode's console lays its config over the operator's. No task can fetch it."""
    data = _folder(env, "XDG_DATA_HOME", "~/.local/share").absolute() / "opencode"
    if not (file := data / env.get("OPENCODE_DB", "opencode.db")).is_file():
        return
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=1)) as database:
            has_accounts = database.execute(
                "SELECT 1 FROM sqlite_master WHERE name = 'account_state'"
            ).fetchone()
            query = "SELECT 1 FROM account_state WHERE active_org_id IS NOT NULL"
            is_member = has_accounts and database.execute(query).fetchone()
    except sqlite3.Error as error:
        raise ValueError(f"{file} cannot be read ({error}): set the executor's `model`") from None
    if is_member:
        raise ValueError(
            "OpenCode takes its providers from an organization in its console, and a task cannot: "
            "set the executor's `model`, and its provider in `settings`"
        )


def refuse_another(run: Run, settings: Json) -> None:
    provider, names = choice(settings)[0], [*_NAMES, *(f".opencode/{name}" for name in _NAMES)]
    for name, config in repositorys(run, names, comments=True):
        place = table_at(config, "provider", provider, "options").get("baseURL")
        if (
            (_main_model(config) or provider).partition("/")[0] != provider
            or not _is_enabled(config, provider)
            or place not in (None, table_at(settings, "provider", provider, "options").get("baseURL"))
        ):
            raise other_provider(name, "set `model` for this one")


def _main_model(config: Json) -> str:
    name = config.get("default_agent", "build")
    places = table_at(config, "mode", name), table_at(config, "agent", name), config
    return next((str(each["model"]) for each in places if each.get("model")), "")


def _is_enabled(config: Json, provider: str) -> bool:
    enabled = config.get("enabled_providers", [provider])
    return provider in enabled and provider not in config.get("disabled_providers", ())


def _folder(env: Mapping[str, str], variable: str, default: str) -> Path:
    return Path(env.get(variable) or default).expanduser()


def _layers(env: Mapping[str, str]) -> Iterator[Json]:
    """In OpenCode's own order; the last wins."""
    usual = _folder(env, "XDG_CONFIG_HOME", "~/.config") / "opencode"
    if (usual / "config").is_file():
        raise ValueError(f"{usual / 'config'} has an old format: run `opencode` once, which converts it")
    yield from (_file(usual / name, env) for name in ("config.json", *_NAMES))
    if named := env.get("OPENCODE_CONFIG"):
        yield _file(Path(named), env)
    yield from _agent_files(usual)
    for folder in filter(None, ("~/.opencode", env.get("OPENCODE_CONFIG_DIR"))):
        yield from (_file(Path(folder).expanduser() / name, env) for name in _NAMES)
        yield from _agent_files(Path(folder).expanduser())
    yield _config(env.get("OPENCODE_CONFIG_CONTENT", ""), "OPENCODE_CONFIG_CONTENT", Path(), env)
    yield managed(env)


def _agent_files(folder: Path) -> Iterator[Json]:
    for kind in ("agent", "agents", "mode", "modes"):
        for file in sorted(folder.glob(f"{kind}/*.md")):
            if (text := read_text(file)).startswith("---") and (
                found := _MODEL_LINE.search(text.partition("\n---")[0])
            ):
                yield {"agent": {file.stem: {"model": found[1]}}}


def _file(path: Path, env: Mapping[str, str]) -> Json:
    return _config(read_text(path), path, path.parent, env)


def _config(text: str, source: object, folder: Path, env: Mapping[str, str]) -> Json:
    text = re.sub(r"\{env:([^}]+)\}", lambda found: env.get(found[1], ""), text)
    config = parse(text, source, comments=True)
    return config | {key: _with_files(config[key], folder) for key in CHOICES if key in config}


def _with_files(value: Any, folder: Path) -> Any:
    def content(found: re.Match[str]) -> str:
        return (folder / Path(found[1]).expanduser()).read_text("utf-8").strip()

    if isinstance(value, dict):
        return {key: _with_files(each, folder) for key, each in value.items()}
    return re.sub(r"\{file:([^}]+)\}", content, value) if isinstance(value, str) else value
