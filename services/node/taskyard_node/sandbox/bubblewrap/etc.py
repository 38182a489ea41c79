"""The /etc that a sandbox sees: a copy of what every user of the machine may read.

Covering the private files instead would not hold: a cover falls off when its file is replaced, as
/etc/shadow is at each change of a password.
"""

# ruff: noqa: PTH103, PTH105, PTH108, PTH115, PTH123, PTH211

import os
import shlex
import shutil
import stat
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from taskyard_node.sandbox.process import PYTHON
from taskyard_node.storage.paths import entries

HOME_LINK = "/run/home"
USER = "taskyard"
#: Added to the copy's path, it names a file of empty settings for Maven.
NO_SETTINGS = "-settings.xml"
TUNNEL = Path(__file__).resolve().with_name("tunnel.py")
# Readable by all on many machines, yet apt to hold tokens.
_LEFT_OUT = frozenset(
    {"environment", "npmrc", "pip.conf", "netrc", "kubernetes", "rancher", "secrets", "taskyard"}
    | {"apt", "yum.repos.d", "systemd", "default", "sysconfig", "docker", "cloud"}
)
_SSH_CONFIG = Path("/etc/ssh/ssh_config")
_REWRITTEN = ("/etc/passwd", "/etc/group", str(_SSH_CONFIG))
_LARGEST = 8 * 2**20


def is_public(status: os.stat_result) -> bool:
    needed = 0o005 if stat.S_ISDIR(status.st_mode) else 0o004
    return status.st_mode & needed == needed


def sync_etc(copy: str, hidden: Container[str], uid: int, gid: int) -> None:
    """Bring the copy up to date, in place, since sandboxes may be using it."""
    sync_folder("/etc", copy, hidden)
    shell = (
        "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
    )  # Agents write their commands for bash.
    _write(f"{copy}/passwd", f"root:x:0:0::/root:/bin/sh\n{USER}:x:{uid}:{gid}::{HOME_LINK}:{shell}\n")
    _write(f"{copy}/group", f"root:x:0:\n{USER}:x:{gid}:\n")
    _write(copy + NO_SETTINGS, "<settings/>\n")
    if Path(copy, "ssh").is_dir() and not Path(copy, "ssh").is_symlink():
        _write(f"{copy}/ssh/ssh_config", _ssh_config())


def _ssh_config() -> str:
    """ssh knows no proxy variable. The machine's own lines come first, and so count for more."""
    own = ""
    with suppress(OSError):
        own = _SSH_CONFIG.read_text(errors="replace") if is_public(_SSH_CONFIG.stat()) else ""
    tunnel = shlex.join([str(PYTHON), "-I", "-S", str(TUNNEL)]).replace("%", "%%")
    return f"{own}\nMatch host *,!localhost,!127.0.0.1,!::1\n  ProxyCommand {tunnel} '%h' %p\n"


def sync_folder(source: str, copy: str, hidden: Container[str]) -> None:
    os.makedirs(copy, exist_ok=True)
    stale = {entry.name: entry for entry in entries(copy)}
    for entry in entries(source):
        if entry.path in _REWRITTEN:
            stale.pop(entry.name, None)
        elif entry.path not in hidden and entry.name not in _LEFT_OUT:
            with suppress(FileNotFoundError, PermissionError):
                if _sync_entry(entry, f"{copy}/{entry.name}", stale.get(entry.name), hidden):
                    stale.pop(entry.name, None)
    for entry in stale.values():
        _remove(entry)


def _sync_entry(
    entry: os.DirEntry[str], copy: str, old: os.DirEntry[str] | None, hidden: Container[str]
) -> bool:
    status = entry.stat(follow_symlinks=False)
    if not is_public(status):
        return False
    before = old.stat(follow_symlinks=False) if old else None
    if old and before and stat.S_IFMT(before.st_mode) != stat.S_IFMT(status.st_mode):
        _remove(old)
    if stat.S_ISDIR(status.st_mode):
        if os.path.lexists(f"{entry.path}/..data"):  # A volume that Kubernetes filled, perhaps from a Secret.
            return False
        sync_folder(entry.path, copy, hidden)
    elif not (entry.is_symlink() or entry.is_file()) or status.st_size > _LARGEST:
        return False
    elif not before or (before.st_mtime_ns, before.st_size) != (status.st_mtime_ns, status.st_size):
        fresh = f"{copy}.{os.getpid()}" if before else copy
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), fresh)
        else:
            shutil.copy(entry.path, fresh)
        os.utime(fresh, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        os.replace(fresh, copy)
    return True


def _remove(entry: os.DirEntry[str]) -> None:
    with suppress(FileNotFoundError):
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path)
        else:
            os.unlink(entry.path)


def _write(path: str, text: str) -> None:
    with open(fresh := f"{path}.{os.getpid()}", "w") as file:
        file.write(text)
    os.replace(fresh, path)
