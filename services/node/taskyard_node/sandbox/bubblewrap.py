"""The default mode: each process gets namespaces of its own from bubblewrap."""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from taskyard.addresses import AllowList
from taskyard_node.contract import Access
from taskyard_node.sandbox.etc import USER, mirror_etc
from taskyard_node.sandbox.network import allow_more_descriptors, way_out
from taskyard_node.sandbox.process import KEEPER_COMMAND, KeeperLost, Launch, local_keeper
from taskyard_node.sandbox.view import View, tool_locations

_OR_HOST = 'or set isolation = "host" to run tasks unconfined'
_FLAGS = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net", "--unshare-uts"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"),
)
# How soon a newly installed tool or a change in /etc is seen.
_REFRESH_SECONDS = 30
# Root without capabilities confuses programs: tar tries to chown, and nested sandboxes cannot map it.
_INSTEAD_OF_ROOT = 1000


class Bubblewrap:
    def __init__(self, state_dir: Path, hidden: Sequence[Path]) -> None:
        self._hidden = [os.path.realpath(path) for path in (state_dir, *hidden)]
        self._etc = str(state_dir / "sandbox-etc")
        self._uid, self._gid = os.getuid() or _INSTEAD_OF_ROOT, os.getgid() or _INSTEAD_OF_ROOT
        self._views: dict[tuple[tuple[str, str], ...], View] = {}
        self._refreshed = float("-inf")
        self._refreshing = asyncio.Lock()
        allow_more_descriptors()

    @asynccontextmanager
    async def launch(self, argv: Sequence[str], access: Access) -> AsyncIterator[Launch]:
        allowed = AllowList(access.allow_hosts)
        bwrap = _find_bwrap()
        files = (await self._view(tool_locations(access))).arguments(argv[0], access)
        user = ("--uid", str(self._uid), "--gid", str(self._gid))
        command = [bwrap, *_FLAGS, *user, *files, "--", *KEEPER_COMMAND, "sandbox"]
        try:
            # The task's variables go to the keeper, inside: LD_PRELOAD must not reach bubblewrap itself.
            async with local_keeper(command, {}) as control, way_out(control, allowed, access.env) as proxy:
                yield Launch(control, {"USER": USER, "LOGNAME": USER, **proxy})
        except KeeperLost as error:
            raise KeeperLost(f"The sandbox cannot start ({error}): {_remedy(str(error))}") from None

    async def _view(self, env: Mapping[str, str]) -> View:
        async with self._refreshing:
            if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
                await asyncio.to_thread(mirror_etc, self._etc, self._hidden, self._uid, self._gid)
                self._views.clear()
                self._refreshed = time.monotonic()
            key = tuple(env.items())
            if key not in self._views:
                self._views[key] = await asyncio.to_thread(View, env, self._hidden, self._etc)
            return self._views[key]


def _find_bwrap() -> str:
    if sys.platform != "linux":
        raise KeeperLost(f"The sandbox needs Linux: run the node in a Linux machine, {_OR_HOST}")
    if found := shutil.which("bwrap"):
        return found
    raise KeeperLost(f"bubblewrap is not installed: install it (`apt install bubblewrap`), {_OR_HOST}")


def _remedy(complaint: str) -> str:
    if "Unknown option" in complaint:
        return f"install bubblewrap 0.5 or newer, {_OR_HOST}"
    if "source" in complaint:
        return "check that the path exists, and that the node's user owns it or may read it"
    apparmor = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if apparmor.exists() and apparmor.read_text().strip() == "1":
        return (
            f"give bwrap an AppArmor profile that allows user namespaces (see docs/isolation.md), {_OR_HOST}"
        )
    return (
        "allow unprivileged user namespaces (`sysctl user.max_user_namespaces`), "
        f'use isolation = "container" in Docker or Kubernetes, {_OR_HOST}'
    )
