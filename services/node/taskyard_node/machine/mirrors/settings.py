"""What the tools' settings come to: a part that every task gets, and logins that stay in the node."""

import base64
import hashlib
import json
import netrc
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from taskyard_common.security.addresses import AllowList, entry_for, is_host

Table = dict[str, Any]
Stamp = tuple[int, int, int] | None

# The file is hidden from tasks if it has any of these, whether or not a mirror uses it.
_CREDENTIAL = re.compile(r"://[^/\s]+@|(?i:passw|token|_auth|secret)")
_COMMENT = re.compile(r"(?s:<!--.*?-->)|(?m:^\s*[#;].*)")
# Mirrors keep their downloads beside the index, not always under it.
_ARCHIVE = re.compile(
    r"(\.whl|-\d[^/]*\.tar\.gz)(\.metadata)?$|/-/.+\.tgz$|\.crate$|/crates/[^/]+/[^/]+/download$"
)
# npm registries answer these with tokens.
_ACCOUNT = re.compile(r"/*(-/|auth/[^-])")
_PAGES_SAMPLED = 20


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int


class Registry(NamedTuple):
    tool: str
    origin: Origin


@dataclass(frozen=True)
class Login:
    tool: str
    origin: Origin
    #: It ends with a slash.
    folder: str
    header: tuple[str, str] = field(repr=False)

    def covers(self, path: str) -> bool:
        plain = unquote(path)
        if re.search(r"/\.\.?(/|$)|[\\;%#?]", plain):  # A server could take it for another path.
            return False
        if f"{plain}/".startswith(self.folder):
            return not _ACCOUNT.match(plain[len(self.folder) :])
        return bool(_ARCHIVE.search(plain))


def origin_of(url: str) -> Origin | None:
    parts = urlsplit(url)
    scheme = parts.scheme.rpartition("+")[2]
    if scheme not in ("http", "https") or not is_host(parts.hostname or ""):
        return None
    return Origin(scheme, parts.hostname or "", parts.port or (443 if scheme == "https" else 80))


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class Mirrors:
    """Each tool's reader fills it in from the node's `variables` and the operator's files."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self.home = Path(variables.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111
        self.config_home = Path(variables.get("XDG_CONFIG_HOME") or self.home / ".config")
        # These hold no credential.
        self.env: dict[str, str] = {}
        #: By path from HOME. A variable would outrank the repository's own settings, as a file does not.
        self.files: dict[str, str] = {}
        #: Those of `env` that are the URL of a mirror with a login, for a tool that cannot log in to a proxy.
        self.url_variables: dict[str, str] = {}
        self.readable: list[Path] = []
        self.registries: list[Registry] = []
        self.authorities: list[Path] = []
        #: The hosts whose certificates the operator has said not to check.
        self.unverified: set[str] = set()
        self.problems: list[str] = []
        # These stay in the node.
        self.logins: list[Login] = []
        self.secrets: set[str] = set()
        self.private: set[str] = set()
        self.stamps: dict[str, Stamp] = {}
        self.last_read = "its variables"

    @cached_property
    def hosts(self) -> list[str]:
        """As entries of allow_hosts."""
        return list(dict.fromkeys(entry_for(each.origin.host, each.origin.port) for each in self.registries))

    @cached_property
    def fingerprint(self) -> str:
        """A new password leaves it as it is."""
        shown = [(str(path), self.stamps[str(path)]) for path in self.readable]
        places = [(each.origin, each.folder) for each in self.logins]
        return hashlib.sha256(repr((self.env, self.files, shown, places)).encode()).hexdigest()

    def text(self, path: Path | str) -> str:
        """Empty for a file that is absent."""
        self.stamps[str(path)] = stamp(str(path))
        try:
            text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return ""
        self.last_read = str(path)
        if _CREDENTIAL.search(_COMMENT.sub("", text)):
            self.private.add(os.path.realpath(path))
        return text

    def toml(self, path: Path | str) -> Table:
        return tomllib.loads(self.text(path))

    def system_folders(self) -> list[Path]:
        return [Path(each) for each in (self.variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]

    def source(self, tool: str, location: str, header: str = "", *, folder: str = "") -> str:
        """Take note of a URL or a local path that packages come from. Returns it without its credentials.

        `header` is an Authorization from elsewhere in the tool's settings, and `folder` a pattern for an end
        of the path that the login is not limited to.
        """
        parts = urlsplit(location)
        if parts.scheme.rpartition("+")[2] == "file":
            self._show_index(unquote(parts.path))
        elif location.startswith(("/", "~")):
            return self._show_index(location)
        bare = re.sub(r"(?<=://)[^/]*@", "", location, count=1)
        if origin := origin_of(bare):
            AllowList([entry_for(origin.host, origin.port)])  # A fault here must not fail every task.
            self.registries.append(Registry(tool, origin))
            if parts.password or (parts.username and not header):
                header = self.basic(unquote(parts.username or ""), unquote(parts.password or ""))
            if header := header or self._from_netrc(origin.host):
                self.log_in(tool, re.sub(f"{folder}/*$", "", bare), ("Authorization", header))
        return bare

    def log_in(self, tool: str, url: str, header: tuple[str, str]) -> None:
        if not re.fullmatch(r"[\w-]+: [ -~]+", ": ".join(header), re.ASCII):
            raise ValueError("a token has a character that no header may")
        if origin := origin_of(url):
            self.logins.append(Login(tool, origin, unquote(urlsplit(url).path).rstrip("/") + "/", header))
            self.secrets.add(header[1].rpartition(" ")[2])

    def basic(self, user: str, password: str) -> str:
        self.secrets.add(password or user)
        return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    def show(self, location: str) -> str:
        path = Path(re.sub(r"^~(?=/|$)", lambda _: str(self.home), location))
        if path.is_absolute() and not self.home.is_relative_to(path):
            self.stamps[str(path)] = stamp(str(path))
            self.readable.append(path)
        return str(path)

    def trust(self, location: str) -> str:
        self.authorities.append(Path(path := self.show(location)))
        return path

    def _show_index(self, location: str) -> str:
        """With the folders that its first pages link to, since an index often keeps its files elsewhere."""
        folder = Path(self.show(location))
        for page in islice(folder.glob("*/index.html"), _PAGES_SAMPLED):
            with suppress(OSError):
                links = re.findall(r'href="(?:file://)?([^":#]+)/', page.read_text(errors="replace"))
                for place in sorted({os.path.normpath(page.parent / unquote(link)) for link in links}):
                    if Path(place) not in self.readable and not Path(place).is_relative_to(folder):
                        self.show(place)
        return str(folder)

    def _from_netrc(self, host: str) -> str:
        if not self.text(path := self.variables.get("NETRC") or self.home / ".netrc"):
            return ""
        try:
            # Not its `default` entry, which is for no host in particular.
            entry = netrc.netrc(str(path)).hosts.get(host)
        except netrc.NetrcParseError:
            self.problems.append(f"{path} cannot be read: check its form")
            return ""
        return self.basic(entry[0], entry[2]) if entry else ""


def only(table: Mapping[str, Any], keys: str) -> Table:
    """Settings are passed on by name, so that no unknown one can carry a credential."""
    return {key: table[key] for key in keys.split() if key in table}


def variable_name(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def to_toml(table: Table) -> str:
    def value(each: object) -> str:
        if isinstance(each, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(inner)}" for key, inner in each.items()) + "}"
        if isinstance(each, list):
            return f"[{', '.join(map(value, each))}]"
        return json.dumps(each, default=str, ensure_ascii=False)

    def section(path: str, inner: Table) -> str:
        tables = {key: each for key, each in inner.items() if isinstance(each, dict)}
        lines = [f"{json.dumps(key)} = {value(each)}\n" for key, each in inner.items() if key not in tables]
        head = f"[{path[:-1]}]\n" if path and lines else ""
        return "".join([head, *lines, *(section(f"{path}{json.dumps(k)}.", v) for k, v in tables.items())])

    return section("", table)
