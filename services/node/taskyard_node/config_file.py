"""Reads and validates the node's config file."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from taskyard._support.protojson import suggestion
from taskyard.errors import invalid, quoted
from taskyard.home import Home, read_toml
from taskyard_node.config.node import IsolationMode, NodeConfig
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.environment.rules import Rules
from taskyard_node.executors.registry import AGENT_PROGRAMS, KINDS, module_for
from taskyard_node.executors.settings import ExecutorConfig

Model = TypeVar("Model", bound=BaseModel)

_EXECUTOR_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def load_config(path: Path | None, home: Home | None = None) -> NodeConfig:
    """The config in this file, or in the one that the setting node_config names, or else the default."""
    home = home or Home()
    if chosen := path or home.get("node_config"):
        path = Path(chosen).expanduser().absolute()
        table = read_toml(path)
    else:
        here = Path.cwd()
        table = {"repos": [str(here), f"{here}/*"] if here.parent != here else []}
    if isolation := home.get("node_isolation"):
        if isolation not in get_args(IsolationMode):
            raise invalid(f"The setting node_isolation is {isolation!r}: use sandbox, container or host")
        table.setdefault("isolation", isolation)
    if hosts := home.get("node_allow_hosts"):
        table.setdefault("allow_hosts", hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts)
    table.setdefault("executors", _default_executors())

    source = str(path or "The default node config")
    table["executors"] = {
        name: _executor(name, settings, source) for name, settings in _tables(table, "executors", source)
    }
    table["repositories"] = {
        pattern: _validate(RepositoryConfig, settings, source, f'repositories."{pattern}".')
        for pattern, settings in _tables(table, "repositories", source)
    }
    for pattern, settings in table["repositories"].items():
        _validate(Rules, settings.overrides(), source, f'repositories."{pattern}".')
    config = _validate(NodeConfig, table, source)
    base = path.parent if path else Path.cwd()
    repos = [_anchored(pattern, base) for pattern in config.repos]
    tables = {_anchored(pattern, base): each for pattern, each in config.repositories.items()}
    return config.model_copy(update={"repos": repos, "repositories": tables})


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


def _executor(name: str, settings: dict[str, Any], source: str) -> ExecutorConfig:
    if not _EXECUTOR_NAME.fullmatch(name):
        raise invalid(
            f"{source}: {quoted(name)} cannot name an executor; "
            "use up to 64 letters, digits, dots, dashes and underscores"
        )
    kind = settings.get("kind")
    if kind not in KINDS:
        fault = "is missing" if kind is None else f"{quoted(str(kind))} is unknown"
        raise invalid(f"{source}: executors.{name}.kind {fault}; {suggestion(str(kind or name), KINDS)}")
    model: type[ExecutorConfig] = module_for(kind).Config
    return _validate(model, settings, source, f"executors.{name}.")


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
