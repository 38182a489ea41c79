"""Where the packages and programs on the operator's PATH came from, if from a folder on this machine."""

# ruff: noqa: PTH120

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from taskyard_node.machine.mirrors.settings import Stamp, stamp
from taskyard_node.machine.toolchains.files import home, json_table, names_in, text_of
from taskyard_node.sandbox.bubblewrap.installations import SYSTEM
from taskyard_node.storage.paths import entries, is_within

_SITES = ("site-packages", "dist-packages")


@dataclass
class Installs:
    """All paths are real ones."""

    editable: list[str] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    #: For each folder of PATH, where its links lead.
    programs: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def places(self) -> list[str]:
        linked = {os.path.dirname(target) for each in self.programs.values() for target in each.values()}
        return [*self.editable, *self.copied, *sorted(linked)]


def installs_on(path: Sequence[str]) -> Installs:
    found = Installs(programs={folder: _links(folder, stamp(folder)) for folder in path})
    # pipx and `uv tool` link to programs in environments of their own.
    folders = [
        *path,
        *(os.path.dirname(each) for links in found.programs.values() for each in links.values()),
    ]
    for prefix in dict.fromkeys([*map(os.path.dirname, folders), f"{home()}/.local"]):
        for site in _sites(prefix, stamp(f"{prefix}/lib")):
            editable, copied = _sources(site, stamp(site))
            found.editable += editable
            found.copied += copied
    return found


@lru_cache(256)
def _links(folder: str, _stamp: Stamp) -> dict[str, str]:
    """Those that lead out of the system's folders."""
    links = {entry.name: os.path.realpath(entry.path) for entry in entries(folder) if entry.is_symlink()}
    return {name: target for name, target in links.items() if not is_within(target, SYSTEM)}


@lru_cache(256)
def _sites(prefix: str, _stamp: Stamp) -> list[str]:
    pythons = [name for name in names_in(Path(prefix, "lib")) if name.startswith(("python", "pypy"))]
    return [f"{prefix}/lib/{python}/{site}" for python in pythons for site in _SITES]


@lru_cache(256)
def _sources(site: str, _stamp: Stamp) -> tuple[list[str], list[str]]:
    editable, copied = list[str](), list[str]()
    for entry in entries(site):
        if entry.name.endswith((".pth", ".egg-link")):
            editable += re.findall(r"(?m)^/.*?(?=\s*$)", text_of(entry.path))
        elif entry.name.endswith(".dist-info"):
            origin = json_table(text := text_of(f"{entry.path}/direct_url.json"))
            if "dir_info" in origin:
                is_editable = json_table(text, "dir_info").get("editable")
                (editable if is_editable else copied).append(unquote(urlsplit(str(origin.get("url"))).path))
    return list(map(os.path.realpath, editable)), list(map(os.path.realpath, copied))
