"""Loads kinds of executor from their entry points. A kind is imported only if the config uses it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from taskyard.errors import TaskyardError, invalid
from taskyard_node.contract import AnyExecutor, ExecutorConfig, InProcessExecutor, Traits
from taskyard_node.executors import land

GROUP = "taskyard.executors"
#: The kinds that a node with no config offers, if a program of the same name is on PATH.
AGENT_PROGRAMS = ("codex", "claude", "opencode")

_OWN_PACKAGE = "taskyard"


@dataclass(frozen=True)
class Kind:
    config: type[ExecutorConfig]
    create: Callable[[str, ExecutorConfig, Path], object]
    #: Names the kind and its package, for errors.
    label: str


@cache
def installed_kinds() -> Mapping[str, list[EntryPoint]]:
    """Each name with all the entry points that claim it."""
    kinds: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        kinds.setdefault(entry.name, []).append(entry)
    return dict(sorted(kinds.items()))


def load_kind(name: str) -> Kind:
    """`name` is one of installed_kinds()."""
    entries = installed_kinds()[name]
    packages = [entry.dist.name if entry.dist else entry.value for entry in entries]
    claimants = [*packages, _OWN_PACKAGE] if name == land.KIND else packages
    if len(claimants) > 1:
        raise invalid(
            f"The executor kind {name} is claimed by the packages {' and '.join(sorted(claimants))}: "
            "uninstall a plug-in, or rename its entry point"
        )
    label = f"executor kind {name} of the package {packages[0]}"
    try:
        module = entries[0].load()
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and packages == [_OWN_PACKAGE]:
            remedy = f"run `pip install 'taskyard[{name}]'`"
            raise invalid(f"Executors of kind {name} need the package {error.name}: {remedy}") from None
        raise invalid(f"Cannot load the {label} ({_cause(error)}): fix or reinstall that package") from None
    config, create = getattr(module, "Config", None), getattr(module, "create", None)
    if not (isinstance(config, type) and issubclass(config, ExecutorConfig)):
        raise invalid(f"The {label} needs `Config`, a subclass of ExecutorConfig, in {entries[0].value}")
    if not callable(create):
        raise invalid(f"The {label} needs `create(name, config, folder)` in {entries[0].value}")
    return Kind(config, create, label)


def create_executor(name: str, config: ExecutorConfig, state_dir: Path) -> AnyExecutor:
    folder = state_dir / "executors" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if config.kind == land.KIND:
        return land.LandExecutor()
    kind = load_kind(config.kind)
    try:
        executor = kind.create(name, config, folder)
    except TaskyardError:
        raise
    except Exception as error:
        raise invalid(f"The {kind.label} cannot create {name} ({_cause(error)})") from None
    if not isinstance(executor, AnyExecutor):
        made = type(executor).__name__
        raise invalid(f"The {kind.label} created a {made}: subclass Executor or InProcessExecutor")
    if not isinstance(traits := executor.traits, Traits):
        raise invalid(f"The {kind.label} has `traits` that are not a Traits")
    if isinstance(executor, InProcessExecutor) and (traits.is_agent or traits.starts_processes):
        raise invalid(
            f"The {kind.label} is an InProcessExecutor, which has no turns and no sandbox: "
            "declare is_agent and starts_processes false, or subclass Executor"
        )
    if not all(map(callable, (executor.secrets, executor.private_files))):
        raise invalid(f"The {kind.label} must define `secrets` and `private_files` as methods")
    return executor


def create_executors(configs: Mapping[str, ExecutorConfig], state_dir: Path) -> dict[str, AnyExecutor]:
    return {name: create_executor(name, config, state_dir) for name, config in configs.items()}


def _cause(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
