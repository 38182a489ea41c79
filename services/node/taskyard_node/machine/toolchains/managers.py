"""Where each version manager keeps its tools, and which versions it gives by default."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from taskyard_node.machine.toolchains import pins
from taskyard_node.machine.toolchains.files import folder, home, json_table, names_in, text_of
from taskyard_node.machine.toolchains.pins import READERS, Requests, tool_name

_MOST_ALIASES = 5


class Manager(ABC):
    #: The folder on PATH whose programs pick a version each time that they run.
    shims: Path | None = None
    #: Whether those work under another HOME.
    are_shims_portable = False
    #: The version files that it reads by itself.
    reads: tuple[str, ...] = ()

    def __init__(self, root: Path) -> None:
        self.root = root

    @abstractmethod
    def installed(self, tool: str) -> Mapping[str, Path]:
        """Each version's folder."""

    def defaults(self) -> Requests:
        return {}

    def override(self, tool: str) -> list[str]:
        """The versions that a variable demands, whatever the files say."""
        return []

    def alias(self, request: str) -> str:
        return request

    def extras(self) -> list[Path]:
        """Further folders of programs that its shims stand for."""
        return []


def _children(path: Path) -> dict[str, Path]:
    return {name: path / name for name in names_in(path)}


class Rbenv(Manager):
    """And those that are built like it, such as pyenv."""

    are_shims_portable = True

    def __init__(self, name: str, tool: str) -> None:
        super().__init__(folder(f"{name.upper()}_ROOT", home() / f".{name}"))
        self.shims, self.reads = self.root / "shims", (f".{tool}-version",)
        self.tool, self.variable = tool, f"{name.upper()}_VERSION"

    def installed(self, tool: str) -> Mapping[str, Path]:
        return _children(self.root / "versions") if tool == self.tool else {}

    def defaults(self) -> Requests:
        return {self.tool: " ".join(pins.lines(text_of(self.root / "version"))).split() or ["system"]}

    def override(self, tool: str) -> list[str]:
        return list(filter(None, os.environ.get(self.variable, "").split(":"))) if tool == self.tool else []


class Asdf(Manager):
    reads: tuple[str, ...] = (".tool-versions",)
    prefix = "ASDF"

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.shims = root / "shims"
        self._tools = {tool_name(name): path for name, path in _children(root / "installs").items()}

    def installed(self, tool: str) -> Mapping[str, Path]:
        return _children(self._tools[tool]) if tool in self._tools else {}

    def defaults(self) -> Requests:
        return pins.tool_versions(text_of(home() / ".tool-versions"))

    def override(self, tool: str) -> list[str]:
        name = self._tools[tool].name if tool in self._tools else tool
        return os.environ.get(f"{self.prefix}_{name.upper().replace('-', '_')}_VERSION", "").split()


class Mise(Asdf):
    reads = tuple(name for name in READERS if "mise" in name or name == ".tool-versions")
    prefix = "MISE"

    def defaults(self) -> Requests:
        own = folder("MISE_CONFIG_DIR", folder("XDG_CONFIG_HOME", home() / ".config") / "mise")
        files = [Path("/etc/mise/config.toml"), *_children(own / "conf.d").values()]
        files.append(folder("MISE_GLOBAL_CONFIG_FILE", own / "config.toml"))
        found = {tool: versions for file in files for tool, versions in pins.mise(text_of(file)).items()}
        return found | super().defaults()


class Volta(Manager):
    reads = ("package.json",)

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.shims = root / "bin"

    def installed(self, tool: str) -> Mapping[str, Path]:
        return _children(self.root / "tools/image" / tool) if tool in ("node", "npm", "pnpm", "yarn") else {}

    def defaults(self) -> Requests:
        platform = json_table(text := text_of(self.root / "tools/user/platform.json"))
        node = json_table(text, "node")
        found = {"npm": node.get("npm"), "pnpm": platform.get("pnpm"), "yarn": platform.get("yarn")}
        return {tool: [each] for tool, each in (found | {"node": node.get("runtime")}).items() if each}

    def extras(self) -> list[Path]:
        packages = self.root / "tools/image/packages"
        return sorted([*packages.glob("[!@]*/bin"), *packages.glob("@*/*/bin")])


class Nvm(Manager):
    reads: tuple[str, ...] = (".nvmrc",)

    def installed(self, tool: str) -> Mapping[str, Path]:
        return _children(self.root / "versions/node") if tool == "node" else {}

    def defaults(self) -> Requests:
        return {"node": ["default"]}

    def alias(self, request: str) -> str:
        aliases = _children(self.root / "alias")
        for _ in range(_MOST_ALIASES):
            if request in aliases:
                request = text_of(aliases[request]).strip() or request
        return request


class Fnm(Nvm):
    reads = (".nvmrc", ".node-version")

    def installed(self, tool: str) -> Mapping[str, Path]:
        if tool != "node":
            return {}
        versions = _children(self.root / "node-versions")
        return _children(self.root / "aliases") | {
            name: each / "installation" for name, each in versions.items()
        }


class Sdkman(Manager):
    reads = (".sdkmanrc",)

    def installed(self, tool: str) -> Mapping[str, Path]:
        candidates = _children(self.root / "candidates")
        return _children(candidates[tool]) if tool in candidates else {}

    def defaults(self) -> Requests:
        return {tool: ["current"] for tool in ("java", "maven", "gradle")}


class Uv(Manager):
    reads = (".python-version",)

    def installed(self, tool: str) -> Mapping[str, Path]:
        found = {}
        for name, path in _children(self.root).items() if tool == "python" else ():
            if parts := re.match(r"(?:cpython|(pypy))-(\d+\.\d+\.\w+)(\+freethreaded)?-", name):
                found[f"{parts[1] or ''}{parts[2]}{'t' if parts[3] else ''}"] = path
        return found


class GoDownloads(Manager):
    """What `go` has fetched by itself, and what golang.org/dl has."""

    def installed(self, tool: str) -> Mapping[str, Path]:
        if tool != "go":
            return {}
        cache = folder(
            "GOMODCACHE", Path(os.environ.get("GOPATH", "").partition(":")[0] or home() / "go") / "pkg/mod"
        )
        places = _children(self.root) | _children(cache / "golang.org")
        pattern = re.compile(r"(?:toolchain@v[\d.]+-)?go(1[\d.]*\w)(\.\w+-\w+)?")
        return {found[1]: path for name, path in places.items() if (found := pattern.fullmatch(name))}


def managers() -> Iterator[Manager]:
    data = folder("XDG_DATA_HOME", home() / ".local/share")
    yield Mise(folder("MISE_DATA_DIR", data / "mise"))
    yield Asdf(folder("ASDF_DATA_DIR", home() / ".asdf"))
    yield Volta(folder("VOLTA_HOME", home() / ".volta"))
    for name, tool in (
        ("pyenv", "python"),
        ("rbenv", "ruby"),
        ("nodenv", "node"),
        ("goenv", "go"),
        ("jenv", "java"),
    ):
        yield Rbenv(name, tool)
    yield Nvm(folder("NVM_DIR", home() / ".nvm"))
    for default in (data / "fnm", home() / ".fnm", home() / "Library/Application Support/fnm"):
        yield Fnm(folder("FNM_DIR", default))
    yield Sdkman(folder("SDKMAN_DIR", home() / ".sdkman"))
    yield Uv(folder("UV_PYTHON_INSTALL_DIR", data / "uv/python"))
    yield GoDownloads(home() / "sdk")


def programs_in(installation: Path) -> Path:
    """An archive is often unpacked as it came, with a folder around its programs or with no bin."""
    inner = list(_children(installation).values())
    for place in (
        installation,
        installation / "go",
        installation / "Contents/Home",
        *inner[: len(inner) == 1],
    ):
        if (place / "bin").is_dir():
            return place / "bin"
    return inner[0] if len(inner) == 1 and inner[0].is_dir() else installation
