"""The provider and model that the operator's own OpenCode would use."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from taskyard_node.agents.config_files import other_provider, parse, read_text, repositorys, table_at
from taskyard_node.agents.settings import merged
from taskyard_node.agents.turn import Json
from taskyard_node.contract import Run

CHOICES = ("model", "small_model", "provider", "enabled_providers", "disabled_providers")
_NAMES = ("opencode.json", "opencode.jsonc")
_MANAGED = Path("/Library/Application Support/opencode" if sys.platform == "darwin" else "/etc/opencode")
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
    for recent in parse(read_text(file), file).get("recent", ()):
        if _is_enabled(settings, recent["providerID"]):
            return {"model": f"{recent['providerID']}/{recent['modelID']}"}
    # It prefers a provider that its config names.
    names = [
        name for name in dict.fromkeys(table_at(settings, "provider") or known) if _is_enabled(settings, name)
    ]
    # A login to a URL brings an organization's config, which is not known here.
    if len(names) != 1 or any("://" in name for name in logins):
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


def without_unused(settings: Json) -> Json:
    """A task has no business with the keys of providers that it does not use."""
    models = [each.get("model") for each in (settings, *table_at(settings, "agent").values())]
    used = {
        choice(settings)[0],
        *(str(each).partition("/")[0] for each in [*models, settings.get("small_model")]),
    }
    providers = {name: each for name, each in table_at(settings, "provider").items() if name in used}
    return settings | {"provider": providers}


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
    yield from (_file(_MANAGED / name, env) for name in _NAMES)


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
