"""Where a commit's submodules come from."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from taskyard._git.command import is_url
from taskyard_node.workdir.checkouts.working_tree import WorkingTree


async def submodule_locations(
    tree: WorkingTree, origin: str, began: Sequence[str] = ()
) -> dict[str, list[str]]:
    """For each submodule's path, the places that may have it, nearest first.

    `began` are commits that no task made. Only their URLs count, or a task could have the node carry its data
    to a host of its choosing.
    """
    settings = known = await _settings(tree, tree.base)
    if began and tree.base not in began:
        known = {key: value for commit in began for key, value in (await _settings(tree, commit)).items()}
    parent = tree.clone.remote.location if tree.clone.remote else ""
    locations: dict[str, list[str]] = {}
    for key, path in settings.items():
        if not (key.endswith(".path") and path in tree.gitlinks):
            continue
        url = settings.get(url_key := key.removesuffix("path") + "url", "")
        if url not in known.values() and not (url := known.get(url_key, "")):
            continue
        locations[path] = [_absolute(url, origin or parent)]
        if parent and not is_url(parent) and Path(parent, path, ".git").exists():
            locations[path].insert(0, str(Path(parent, path)))
    return locations


async def _settings(tree: WorkingTree, commit: str) -> dict[str, str]:
    entries = await tree.git.fields("config", "-z", "--blob", f"{commit}:.gitmodules", "--list", ok=(0, 128))
    return dict(entry.partition("\n")[::2] for entry in entries)


def _absolute(url: str, parent: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    server = re.match(r"\w+://[^/]*|[^/]*:|", parent)
    assert server
    return server[0] + posixpath.normpath(posixpath.join(parent[server.end() :], url))
