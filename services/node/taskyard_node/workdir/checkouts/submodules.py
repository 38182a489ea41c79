"""Where a commit's submodules come from."""

import posixpath
import re
from pathlib import Path

from taskyard._git.command import is_url
from taskyard_node.workdir.checkouts.working_tree import WorkingTree


async def submodule_locations(tree: WorkingTree, origin: str) -> dict[str, list[str]]:
    """For each submodule's path, the places that may have it, nearest first."""
    entries = await tree.git.fields(
        "config", "-z", "--blob", f"{tree.base}:.gitmodules", "--list", ok=(0, 128)
    )
    settings = dict(entry.partition("\n")[::2] for entry in entries)
    parent = tree.clone.remote.location if tree.clone.remote else ""
    locations: dict[str, list[str]] = {}
    for key, path in settings.items():
        if not (key.endswith(".path") and path in tree.gitlinks):
            continue
        url = settings.get(key.removesuffix("path") + "url", "")
        locations[path] = [_absolute(url, origin or parent)]
        if parent and not is_url(parent) and Path(parent, path, ".git").exists():
            locations[path].insert(0, str(Path(parent, path)))
    return locations


def _absolute(url: str, parent: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    server = re.match(r"\w+://[^/]*|[^/]*:|", parent)
    assert server
    return server[0] + posixpath.normpath(posixpath.join(parent[server.end() :], url))
