"""Finds the parts of the operator's installed programs that a sandbox needs in order to run them.

An installation is never shown whole, because credentials live beside the programs (~/.cargo/credentials.toml,
PREFIX/etc/npmrc). Only the folders that hold code are.
"""

# ruff: noqa: PTH110, PTH113, PTH120, PTH123

import os
import re
from collections.abc import Container

from taskyard_node.sandbox.variables import operator_home
from taskyard_node.storage.paths import entries, is_within, lineage, trace

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_CODE = ("bin", "lib", "lib64", "libexec", "include")
# What else belongs to an installation, by a file or folder that tells its kind.
_KINDS = {
    "pyvenv.cfg": ("pyvenv.cfg", "share"),
    "conda-meta": ("conda-meta", "share", "ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"),
    "shims": ("shims", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d"),
    "include": ("share",),
    "pkg/tool": ("pkg", "src", "go.env", "VERSION"),
    "lib/modules": ("conf", "jmods", "release"),
    "bin/m2.conf": ("boot", "conf"),
    "package.json": ("package.json", "node_modules", "dist", "index.js"),
    "Cellar": ("Cellar", "opt", "share"),
}
CREDENTIALS = re.compile(r"\.(env(\..*)?|npmrc|netrc|pypirc|git|git-credentials|ssh|aws)|credentials(\..*)?")
_SHEBANG = re.compile(rb"#!\s*(/\S+)")


class Installations:
    """Collects `paths` to show, `links` that lead to them, and `secrets` among them to cover.

    Nothing under `avoid` is shown or followed. That includes all that a task can write.
    """

    def __init__(self, avoid: Container[str], known: Container[str] = ()) -> None:
        self.paths: set[str] = set()
        self.links: dict[str, str] = {}
        self.secrets: set[str] = set()
        # The folders that hold what was reached, also among the system's.
        self.on_the_way: set[str] = set()
        self.program_folders: set[str] = set()
        self._avoid = avoid
        self._known = known
        self._seen: set[str] = set()
        self._home = os.path.realpath(operator_home())
        self._too_wide = {"/", "/tmp", "/var", "/run", "/etc", "/opt", *lineage(self._home)}
        self._too_wide |= {f"{self._home}/{name}" for name in (".local", ".local/share", ".config")}

    def add(self, path: str) -> None:
        """Show one file or folder."""
        real = self._reach(path)
        if real and real not in self._too_wide and not is_within(real, SYSTEM) and real not in self.paths:
            self.paths.add(real)
            self.secrets.update(entry.path for entry in entries(real) if CREDENTIALS.fullmatch(entry.name))

    def add_search_folder(self, folder: str) -> None:
        """Show a folder of PATH, with all that its programs lead to."""
        real = self._reach(folder)
        if not real or real in self._seen:
            return
        self._seen.add(real)
        self.program_folders.add(real)
        self.add(real)
        self._add_installation(real)
        is_system = is_within(real, SYSTEM)
        for entry in entries(real):
            if entry.is_symlink() or not is_system:
                self.add_program(entry.path)

    def add_program(self, path: str) -> None:
        if path in self._seen or not os.path.isfile(path) or not os.access(path, os.X_OK):
            return
        self._seen.add(path)
        if not (real := self._reach(path)):
            return
        self.program_folders.add(os.path.dirname(real))
        # A link on the way may be an installation of its own, as a venv's python is.
        for step in (*filter(os.path.isfile, trace(path)[1]), real):
            if not is_within(step, SYSTEM):
                self._add_installation(os.path.dirname(step))
        if not is_within(real, SYSTEM):
            if not is_within(real, self.paths):
                self.add(real)
            if interpreter := _interpreter(real):
                self.add_program(interpreter)

    def _add_installation(self, folder: str) -> None:
        if is_within(folder, SYSTEM) or is_within(folder, self._known) or f"{folder}/.." in self._seen:
            return
        self._seen.add(f"{folder}/..")
        prefix, name = os.path.split(folder)
        if "/node_modules/" in f"{folder}/":
            self.add(f"{folder}/".partition("/node_modules/")[0] + "/node_modules")
        elif name in _PROGRAM_FOLDERS and prefix not in (self._home, "/"):
            kinds = [parts for sign, parts in _KINDS.items() if os.path.exists(f"{prefix}/{sign}")]
            for part in {*_CODE}.union(*kinds):
                self.add(f"{prefix}/{part}")
            for entry in entries(f"{prefix}/bin"):
                if entry.name.startswith("python") and entry.is_symlink():
                    self.add_program(entry.path)
        elif folder.startswith("/opt/"):
            self.add(folder)

    def _reach(self, path: str) -> str | None:
        """The real path, after noting the links that lead there. None if it is absent or to be avoided."""
        if not path.startswith("/") or not os.path.exists(path):
            return None
        real, links = trace(path)
        if any(is_within(step, self._avoid) for step in (real, *links)):
            return None
        self.links |= links
        self.on_the_way.update(*map(lineage, (real, *links)))
        return real


def _interpreter(program: str) -> str | None:
    try:
        with open(program, "rb", buffering=0) as file:
            match = _SHEBANG.match(file.read(256))
    except OSError:
        return None
    return os.fsdecode(match[1]) if match else None
