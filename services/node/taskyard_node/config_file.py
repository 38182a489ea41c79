"""Reads and validates the node's config file."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from taskyard._support.protojson import suggestion
from taskyard.errors import invalid, quoted
from taskyard.home import Home, read_toml
from taskyard_common.settings import Settings
from taskyard_node.config.node import NodeConfig
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import ExecutorConfig
from taskyard_node.environment.rules import Rules
from taskyard_node.executors.registry import AGENT_PROGRAMS, installed_kinds, load_kind

Model = TypeVar("Model", bound=BaseModel)

_EXECUTOR_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def load_config(settings: Settings) -> NodeConfig:
    """The config in the file that the setting node_config names, or else the default."""
    if path := settings.node_config:
        path = path.absolute()
        table = read_toml(path)
    else:
        here = Path.cwd()
        table = {"repos": [str(here), f"{here}/*"] if here.parent != here else []}
    if settings.node_isolation:
        table.setdefault("isolation", settings.node_isolation)
    if table.get("isolation") == "container":
        table.setdefault("slots", 1)  # A runner's tasks are wholly apart only in turn.
    table.setdefault("allow_hosts", settings.node_allow_hosts)
    table.setdefault("executors", _default_executors())

    source = str(path or "The default node config")
    table["executors"] = {
        name: _executor(name, each, source, settings) for name, each in _tables(table, "executors", source)
    }
    table["repositories"] = {
        pattern: _validate(RepositoryConfig, each, source, f'repositories."{pattern}".')
        for pattern, each in _tables(table, "repositories", source)
    }
    for pattern, each in table["repositories"].items():
        _validate(Rules, each.overrides(), source, f'repositories."{pattern}".')
    config = _validate(NodeConfig, table, source)
    base = path.parent if path else Path.cwd()
    repos = [_anchored(pattern, base) for pattern in config.repos]
    tables = {_anchored(pattern, base): each for pattern, each in config.repositories.items()}
    return config.model_copy(update={"repos": repos, "repositories": tables})


def state_folder(home: Home, settings: Settings) -> Path:
    return (settings.node_state_dir or home.path / "node").resolve()


def _default_executors() -> dict[str, Any]:
    return {kind: {"kind": kind} for kind in ("echo", *filter(shutil.which, AGENT_PROGRAMS), "webhook")}


def _anchored(pattern: str, base: Path) -> str:
    if pattern.startswith("~"):
        return os.path.expanduser(pattern)  # noqa: PTH111  # Path's raises for an unknown user.
    return str((base / pattern).resolve()) if pattern.split("/")[0] in (".", "..") else pattern


def _tables(table: dict[str, Any], key: str, source: str) -> Iterable[tuple[str, dict[str, Any]]]:
    inner = table.get(key, {})
    if not isinstance(inner, dict) or not all(isinstance(each, dict) for each in inner.values()):
        raise invalid(f"{source}: {key} must hold named tables; start each with [{key}.NAME]")
    return inner.items()


def _executor(name: str, table: dict[str, Any], source: str, settings: Settings) -> ExecutorConfig:
    if not _EXECUTOR_NAME.fullmatch(name):
        raise invalid(
            f"{source}: {quoted(name)} cannot name an executor; "
            "use up to 64 letters, digits, dots, dashes and underscores"
        )
    kind, kinds = table.get("kind"), installed_kinds()
    if not kinds:
        raise invalid(
            "No kind of executor is installed, not even a built-in one: reinstall Taskyard with pip"
        )
    if not isinstance(kind, str) or kind not in kinds:
        fault = "is missing" if kind is None else f"{quoted(str(kind))} is unknown"
        raise invalid(f"{source}: executors.{name}.kind {fault}; {suggestion(str(kind or name), kinds)}")
    model = load_kind(kind).config
    if "personal_files" in model.model_fields:
        table.setdefault("personal_files", settings.node_personal_files)
    return _validate(model, table, source, f"executors.{name}.")


def _validate(model: type[Model], table: dict[str, Any], source: str, prefix: str = "") -> Model:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the spelling is the better news.
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = prefix + ".".join(str(part) for part in fault["loc"][:2])
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        word = str(fault["loc"][0])
        advice = suggestion(word, [field.alias or name for name, field in model.model_fields.items()])
        if prefix and word in NodeConfig.model_fields:
            advice = "move it above the first [table]"
        raise invalid(f"{source}: {quoted(key)} is not a setting; {advice}")
    if fault["type"] == "missing":
        raise invalid(f"{source}: {key} is missing; add it")
    advice = (
        'write it as ["first", "second"]'
        if fault["type"] in ("list_type", "tuple_type")
        else "fix that value"
    )
    raise invalid(f"{source}: {key.rstrip('.')} is wrong ({fault['msg']}); {advice}")
