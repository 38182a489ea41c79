"""Makes a task run its own code where the operator's tools lead to the operator's checkout.

They do after `pip install -e` or `npm link`, or with a folder of the checkout on PATH.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from taskyard_node.contract import Access
from taskyard_node.environment.prepare.own_code.checkouts import OperatorCheckout, checkout_around
from taskyard_node.environment.prepare.own_code.installs import installs_on
from taskyard_node.environment.source.snapshot import Snapshot
from taskyard_node.machine.toolchains.shell import is_environment

_HOOK = Path(__file__).with_name("hook.py")
_FOLDER = ".taskyard"


class OwnCode:
    """`local` is the submitter's checkout, and `path` the operator's PATH."""

    def __init__(
        self, snapshot: Snapshot, local: Path | None, mounts: Sequence[Path], path: Sequence[str]
    ) -> None:
        self._snapshot, self._path = snapshot, path
        self._installs = installs_on(path)
        self._found: dict[str, OperatorCheckout] = {}
        local = local and local.resolve()
        places = [*map(os.path.realpath, [*map(str, mounts), *path]), *self._installs.places]
        if local and any(local.is_relative_to(mount.resolve()) for mount in mounts):
            places.append(str(local))
        for place in dict.fromkeys(places):
            if not self._inner(place) and (found := checkout_around(place, snapshot, local)):
                self._found[found.root] = found

    @property
    def checkouts(self) -> dict[str, Callable[[str], bool]]:
        return {root: each.is_code for root, each in self._found.items()}

    def search_path(self, access: Access) -> list[str]:
        """PATH, with the task's own folders and programs in place of the checkout's."""
        if not self._found:
            return list(self._path)
        work, path = access.inside(access.cwd), []
        for number, entry in enumerate(self._path):
            if (inner := self._inner(os.path.realpath(entry))) and not is_environment(entry):
                path.append(str(work / inner))
                continue
            linked = {name: self._inner(target) for name, target in self._installs.programs[entry].items()}
            if own := {name: inner for name, inner in linked.items() if inner}:
                (folder := access.tmp / _FOLDER / f"bin{number}").mkdir(parents=True)
                for name, inner in own.items():
                    (folder / name).symlink_to(work / inner)
                path.append(str(access.inside(folder)))
            path.append(entry)
        return path

    def python_variables(self, access: Access, env: Mapping[str, str]) -> dict[str, str]:
        work, folders = access.inside(access.cwd), env.get("PYTHONPATH", "").split(os.pathsep)
        if any(map(self._inner, self._installs.editable)):
            (folder := access.tmp / _FOLDER / "python").mkdir(parents=True)
            (folder / "sitecustomize.py").write_bytes(_HOOK.read_bytes())
            (folder / "places.json").write_text(
                json.dumps({"work": str(work), "checkouts": list(self._found)})
            )
            folders.insert(0, str(access.inside(folder)))
        # A plain install has a copy of the code, so the task's has to come first.
        for inner in filter(None, map(self._inner, self._installs.copied)):
            source = os.path.normpath(f"{inner}/src")
            has_source = any(
                path.startswith(f"{source}/") and path.endswith(".py") for path in self._snapshot.entries
            )
            folders.append(str(work / (source if has_source else inner)))
        return {"PYTHONPATH": os.pathsep.join(filter(None, folders))} if any(folders) else {}

    def _inner(self, path: str) -> str | None:
        """The path from its checkout's root, if it is the project's code."""
        for root, checkout in self._found.items():
            if path == root:
                return "."
            if path.startswith(f"{root}/") and checkout.is_code(inner := path[len(root) + 1 :]):
                return inner
        return None
