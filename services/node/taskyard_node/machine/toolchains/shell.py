"""The operator's PATH with real folders for the managers' shims, which mostly fail under another HOME."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from taskyard.errors import quoted
from taskyard_node.machine.toolchains import versions
from taskyard_node.machine.toolchains.files import text_of
from taskyard_node.machine.toolchains.managers import Manager, Rbenv, Uv, managers, programs_in
from taskyard_node.machine.toolchains.pins import Pin

PROGRAMS = {"python": "python3", "maven": "mvn", "rust": "rustc"}
_HOMES = {"java": "JAVA_HOME", "go": "GOROOT"}
_BEFORE_NODE = ("npm", "pnpm", "yarn")
# Where an installation tells its version, from the folder above its programs.
_VERSION_FILES = {
    "node": ("include/node/node_version.h", r"#define NODE_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)"),
    "java": ("release", r'JAVA_VERSION="(?:1\.)?([\d.]+)'),
    "go": ("VERSION", r"^go([\d.]+)"),
}


def is_environment(folder: str) -> bool:
    """Whether it has the programs of a virtual or conda environment."""
    return any(os.path.exists(f"{folder}/../{sign}") for sign in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


class Shell:
    """With no `pins` it is the shell outside any repository, and shims that can work are left to do so."""

    def __init__(self, pins: Sequence[Pin] | None = None) -> None:
        #: What a manager's `use` command would put before PATH.
        self.first: list[str] = []
        self.env: dict[str, str] = {}
        self.notes: list[str] = []
        # A relative entry would let a repository's files stand in for git or the agent.
        self.path = list(dict.fromkeys(os.path.normpath(p) for p in os.get_exec_path() if p.startswith("/")))
        self.managers = list(managers())
        self._active = [each for entry in self.path for each in self.managers if str(each.shims) == entry]
        self._behind: dict[Manager, list[str]] = {each: [] for each in self._active}
        self._missing: list[tuple[Pin, str]] = []
        if pins is None:
            self._active = [each for each in self._active if not each.are_shims_portable]
        defaults = {each: each.defaults() for each in self._active}
        tools = [*(pin.tool for pin in pins or ()), *(tool for each in defaults.values() for tool in each)]
        for tool in sorted(dict.fromkeys(tools), key=lambda tool: tool not in _BEFORE_NODE):
            owners = [each for each in self._active if each.installed(tool)]
            if not self._pin(tool, [pin for pin in pins or () if pin.tool == tool], owners):
                for manager in owners:
                    self._use(tool, manager.override(tool) or defaults[manager].get(tool, []), [manager])
        for manager in self._active:
            at, kept = self.path.index(str(manager.shims)), manager.are_shims_portable
            self.path[at : at + (not kept)] = [*self._behind[manager], *map(str, manager.extras())]
        for pin, request in self._missing:
            self._note_missing(pin, request)

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=os.pathsep.join([*self.first, *self.path]))

    def version(self, tool: str) -> str:
        """Of the one on PATH, if its files tell."""
        if not (found := self.which(tool)) or tool not in _VERSION_FILES:
            return ""
        name, pattern = _VERSION_FILES[tool]
        return ".".join(re.findall(pattern, text_of(Path(found).resolve().parent.parent / name)))

    def add_fallbacks(self, programs: Sequence[str]) -> None:
        """For a node that no login shell started, and for a project that needs another Python."""
        for manager in self.managers:
            if isinstance(manager, Uv) and "python3" in programs:
                found = manager.installed("python")
                newest_first = sorted(found, key=versions.numbers, reverse=True)
                self.path += [str(found[name] / "bin") for name in newest_first]
            elif not manager.shims:
                for tool, (request,) in manager.defaults().items():
                    program = PROGRAMS.get(tool, tool)
                    if program in programs and not self.which(program):
                        self._use(tool, [request], [manager])

    def _pin(self, tool: str, pins: list[Pin], owners: list[Manager]) -> bool:
        if not pins or tool == "rust" or any(each.override(tool) for each in owners):
            return False
        # The manager that the shell would ask goes by its own files.
        pin = next((pin for pin in pins if owners and pin.file in owners[0].reads), pins[0])
        now = os.path.realpath(self.which(PROGRAMS.get(tool, tool)) or "/")
        others = sorted(
            self.managers, key=lambda each: (not now.startswith(f"{each.root}/"), pin.file not in each.reads)
        )
        return self._use(tool, pin.versions, [*owners, *others], pin)

    def _use(self, tool: str, requests: list[str], among: list[Manager], pin: Pin | None = None) -> bool:
        used: list[tuple[Manager, Path]] = []
        for request in requests:
            if request == "system":
                break
            found = _find(tool, request, among, exact=True)
            if not found and pin:
                self._missing.append((pin, request))
                found = _find(tool, request, among, exact=False)
            used += [found] if found else []
        for manager, installation in used:
            self._add(tool, manager, programs_in(installation))
        if pin and (pin.outside or any(each is pin for each, _ in self._missing)):
            self._steer_shims(tool, used, "system" in requests)
        return bool(used) or "system" in requests

    def _steer_shims(self, tool: str, used: list[tuple[Manager, Path]], is_system: bool) -> None:
        """Left alone, they would stop at a version that is missing, and not see an untracked file."""
        for manager in self._active:
            if isinstance(manager, Rbenv) and manager.tool == tool:
                names = [path.name for owner, path in used if owner is manager] + ["system"] * is_system
                self.env[manager.variable] = ":".join(names or manager.defaults()[tool])

    def _add(self, tool: str, manager: Manager, programs: Path) -> None:
        if tool in _HOMES:
            self.env.setdefault(_HOMES[tool], str(programs.parent))
        if tool == "rust" and (programs.parent / "toolchains").is_dir():
            self.env["RUSTUP_HOME"] = str(programs.parent)
        if manager in self._behind:
            self._behind[manager].append(str(programs))
        elif (
            tool == "python"
            and (active := self.which("python3"))
            and is_environment(str(Path(active).parent))
        ):
            self.path.insert(self.path.index(str(Path(active).parent)) + 1, str(programs))
        else:
            self.first.append(str(programs))

    def _note_missing(self, pin: Pin, request: str) -> None:
        tool, line = pin.tool, ".".join(map(str, versions.numbers(request)[:2]))
        found = self.which(PROGRAMS.get(tool, tool))
        if versions.best(tool, request, [self.version(tool)]):
            return
        if tool == "python" and (same_line := self.which(f"python{line}")) and _is_no_shim(same_line):
            if request == line:
                return
            found = same_line
        self.notes.append(not_installed(pin, request, found))


def not_installed(pin: Pin, request: str, instead: str | None) -> str:
    # An untracked file may be a link to anything, so only what looks like a version is repeated.
    is_plain = re.fullmatch(r"[\w.+*/ <>=^~|@:-]{1,40}", request, re.ASCII)
    version = quoted(request) if is_plain else "in some version"
    return (
        f"{pin.outside or pin.file} asks for {pin.tool[:40]} {version}, which no version manager here has: "
        + (f"tasks get {instead} until you install it" if instead else "install it")
    )


def _is_no_shim(program: str) -> bool:
    return Path(program).parent.name != "shims"


def _find(tool: str, request: str, among: list[Manager], exact: bool) -> tuple[Manager, Path] | None:
    pick = versions.best if exact else versions.closest
    for manager in among:
        if (installed := manager.installed(tool)) and (name := pick(tool, manager.alias(request), installed)):
            return manager, installed[name]
    return None
