"""Finds an executor's module by its kind. A module is imported only if the config uses it."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from taskyard.errors import invalid
from taskyard_node.contract import Executor, InProcessExecutor

if TYPE_CHECKING:
    from taskyard_node.config.node import NodeConfig

KINDS = ("echo", "python", "cmd", "codex", "claude", "opencode", "acp", "openai", "webhook")
AGENT_PROGRAMS = ("codex", "claude", "opencode")


def module_for(kind: str) -> ModuleType:
    try:
        return import_module(f"taskyard_node.executors.{kind}")
    except ModuleNotFoundError as error:
        raise invalid(
            f"Executors of kind {kind} need the package {error.name}: run `pip install 'taskyard[{kind}]'`"
        ) from None


def create_executors(config: "NodeConfig", state_dir: Path) -> dict[str, Executor | InProcessExecutor]:
    executors = {}
    for name, settings in config.executors.items():
        folder = state_dir / "executors" / name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        executors[name] = module_for(settings.kind).create(name, settings, folder)
    return executors
