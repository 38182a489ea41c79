"""The files that a sandbox sees, as arguments to bubblewrap. What is not named here is absent."""

# ruff: noqa: PTH114, PTH115, PTH110, PTH112, PTH113, PTH120

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence

import psutil

from taskyard_node.contract import Access
from taskyard_node.sandbox.bubblewrap.etc import HOME_LINK, NO_SETTINGS, TUNNEL
from taskyard_node.sandbox.bubblewrap.installations import SYSTEM, Installations
from taskyard_node.sandbox.bubblewrap.private_files import private_files
from taskyard_node.sandbox.process import PYTHON, SUPERVISOR_FILES
from taskyard_node.sandbox.variables import CERTIFICATE_VARIABLES, operator_home, writable_paths
from taskyard_node.storage.paths import entries, is_within, lineage, trace

_READ, _WRITE, _COVER, _EMPTY = "--ro-bind-try", "--bind", "cover", "empty"
_SCRATCH = ("/tmp", "/var/tmp")
# Runtimes size their thread pools and heaps from these.
_LIMITS = ("/sys/devices/system/cpu", "/sys/fs/cgroup")
_KEYS = (".ssh", ".gnupg", ".aws", ".kube", ".docker", ".netrc", ".git-credentials", ".config/gh")


class View:
    """What all sandboxes with one PATH have in common. Making one reads the disk for some milliseconds."""

    def __init__(
        self, env: Mapping[str, str], hidden: Sequence[str], etc: str, private_in_code: Sequence[str]
    ) -> None:
        self._etc = etc
        self._hidden = {*hidden, *(os.path.realpath(operator_home() / name) for name in _KEYS)}
        self._hidden.update(_kubernetes_volumes())
        tools = Installations(self._hidden)
        for folder in env["PATH"].split(os.pathsep):
            tools.add_search_folder(folder)
        for name in (*CERTIFICATE_VARIABLES, "COREPACK_HOME"):
            for path in env.get(name, "").split(os.pathsep):
                tools.add(path)
        self._empty = {}
        if rustup := env.get("RUSTUP_HOME"):
            self._empty[os.path.realpath(rustup)] = _EMPTY  # rustup makes folders there at every call.
            tools.add(f"{rustup}/toolchains")
            tools.add(f"{rustup}/settings.toml")
        for name in ("JAVA_HOME", "GOROOT"):
            if env.get(name):
                tools.add_search_folder(f"{env[name]}/bin")
        own = Installations((), tools.paths)
        for part in (
            PYTHON,
            *SUPERVISOR_FILES,
            TUNNEL,
            sysconfig.get_path("stdlib"),
            f"{sys.base_prefix}/lib",
        ):
            own.add(str(part))
        self._shown = {*tools.paths, *own.paths, *_LIMITS}
        self._links = tools.links | own.links
        for real, links in map(trace, filter(os.path.exists, SYSTEM)):
            self._shown.add(real)
            self._links |= links
        self._links = {
            path: target
            for path, target in self._links.items()
            if not (is_within(os.path.dirname(path), SYSTEM) or self._is_copied(path))
        }
        self._secrets = tools.secrets | own.secrets
        self._private = private_files(
            tools.on_the_way | own.on_the_way, tools.program_folders, private_in_code
        )

    def arguments(self, program: str, access: Access) -> list[str]:
        writable = [str(path) for path in writable_paths(access) if path not in access.mount_points]
        untrusted = _untrusted(access)
        tools = Installations(untrusted, self._shown)
        for found in filter(None, [shutil.which(program, path=access.env["PATH"]), *access.programs]):
            tools.add_program(str(found))
        shown = {path for path in self._shown | tools.paths if not is_within(path, untrusted)}
        mounts = self._empty | {
            path: _READ
            for path in shown
            if not self._is_copied(path) and not self._is_shown(os.path.dirname(path), shown)
        }
        links = {**self._links, **tools.links, HOME_LINK: str(access.inside(access.home))}
        given = set()
        for how, paths in ((_READ, map(str, access.readable)), (_WRITE, writable)):
            for real, on_the_way in map(trace, map(os.path.abspath, paths)):
                # A task may have put a link where a folder was, to have its target shown to the next process.
                if not any(is_within(link, untrusted) for link in on_the_way):
                    links |= on_the_way
                    given.add(real)
                    if not (how == _READ and self._is_copied(real) and os.path.isfile(real)):
                        mounts[real] = how
        # A task that works on Taskyard, or on its executor's program, does not get to run in their place.
        spared = {os.path.realpath(each) for each in (*SUPERVISOR_FILES, TUNNEL, *access.spared)}
        for root, is_code in access.checkouts.items():
            _stand_in(root, is_code, spared, str(access.inside(access.cwd)), mounts, links)
        private = {path for path in self._private - tools.on_the_way if not is_within(path, given)}
        for path in sorted(self._hidden | self._secrets | tools.secrets | private):
            nearest = next((step for step in lineage(path) if step in mounts), "/")
            is_shown = mounts.get(nearest) in (_READ, _WRITE) and os.path.exists(path)
            is_own = path in untrusted if path in self._hidden else is_within(path, untrusted)
            if is_shown and not is_own and os.path.realpath(path) == path:
                mounts[path] = _COVER
        moved = [
            word for own, shown in access.mount_points.items() for word in (_WRITE, str(own), str(shown))
        ]
        return [*moved, *self._render(mounts, links)]

    def _is_shown(self, path: str, shown: set[str]) -> bool:
        nearest = next((step for step in lineage(path) if step in shown or step in self._hidden), None)
        return nearest in shown

    def _is_copied(self, path: str) -> bool:
        return path.startswith("/etc/") and os.path.lexists(self._etc + path.removeprefix("/etc"))

    def _render_etc(self, path: str, additions: set[str]) -> Iterator[str]:
        """One mount, unless something must be added: a read-only folder has no room for a mount point."""
        copy = self._etc + path.removeprefix("/etc")
        if os.path.islink(copy):
            yield from ("--symlink", os.readlink(copy), path)
        elif path in additions:
            for entry in entries(copy):
                yield from self._render_etc(f"{path}/{entry.name}", additions)
        else:
            yield from (_READ, copy, path)

    def _render(self, mounts: dict[str, str], links: dict[str, str]) -> Iterator[str]:
        links = {path: target for path, target in links.items() if not self._is_copied(path)}
        additions = {step for path in (*mounts, *links) for step in lineage(os.path.dirname(path))}
        yield from self._render_etc("/etc", additions)
        yield from ("--proc", "/proc", "--dev", "/dev")
        sealed = ["/"]
        for scratch in _SCRATCH:
            yield from ("--perms", "1777", "--tmpfs", scratch)
        # The folders above a mount in /tmp must not take writes that would then vanish.
        above = {step for path in mounts for step in lineage(path) if os.path.dirname(step) in _SCRATCH}
        for path in sorted(above - mounts.keys()):
            yield from ("--tmpfs", path)
            sealed.append(path)
        for path, how in sorted(mounts.items()):
            if how in (_READ, _WRITE):
                yield from (how, path, path)
            elif how == _EMPTY:
                yield from ("--tmpfs", path)
            elif os.path.isdir(path):
                yield from ("--tmpfs", path)
                sealed.append(path)
            elif path.endswith("/settings.xml"):  # Maven stops at one that it cannot read.
                yield from ("--ro-bind", self._etc + NO_SETTINGS, path)
            else:
                yield from ("--ro-bind", os.devnull, path)
        for path, target in links.items():
            nearest = next((mounts[step] for step in lineage(path) if step in mounts), _COVER)
            if nearest in (_COVER, _EMPTY) and not is_within(path, ("/proc", "/dev")):
                yield from ("--symlink", target, path)
        for path in sealed:
            yield from ("--remount-ro", path)


def tool_locations(access: Access) -> dict[str, str]:
    """The variables that a View is made from, without the places whose contents a task decides."""
    untrusted = _untrusted(access)

    def is_trusted(path: str) -> bool:
        real, links = trace(path)
        return not any(is_within(step, untrusted) for step in (real, *links))

    return {
        name: os.pathsep.join(filter(is_trusted, access.env[name].split(os.pathsep)))
        for name in ("PATH", "RUSTUP_HOME", "JAVA_HOME", "GOROOT", "COREPACK_HOME", *CERTIFICATE_VARIABLES)
        if name in access.env
    }


def _stand_in(
    root: str,
    is_code: Callable[[str], bool],
    spared: set[str],
    work: str,
    mounts: dict[str, str],
    links: dict[str, str],
) -> None:
    """Show the task's code at the path of the operator's checkout, beside what else was shown there."""
    before = dict(mounts)
    kept = set()
    for table in (mounts, links):
        for path in [path for path in table if path.startswith(f"{root}/")]:
            if is_code(path[len(root) + 1 :]) and not is_within(path, spared):
                del table[path]
            else:
                kept.add(path)
    ways = {step for path in kept for step in lineage(os.path.dirname(path))}
    mounts[root], waiting = _COVER, [root]
    while waiting:
        for entry in entries(waiting.pop()):
            path, inner = entry.path, entry.path[len(root) + 1 :]
            how = next((before[step] for step in lineage(path) if step in before), None)
            if path in kept:
                continue
            if is_code(inner) and path in ways:
                waiting.append(path)
            elif is_code(inner):
                links[path] = f"{work}/{inner}"
            elif how in (_READ, _WRITE) and entry.is_symlink():
                links[path] = os.readlink(path)
            elif how in (_READ, _WRITE):
                mounts[path] = how


def _untrusted(access: Access) -> set[str]:
    return {os.path.realpath(path) for path in writable_paths(access)} | {
        *map(str, access.mount_points.values())
    }


def _kubernetes_volumes() -> list[str]:
    # Only tmpfs mounts, which hold Secrets: a stat on a dead network mount would hang.
    mounts = [mount.mountpoint for mount in psutil.disk_partitions(all=True) if mount.fstype == "tmpfs"]
    return [path for path in mounts if os.path.lexists(f"{path}/..data")]
