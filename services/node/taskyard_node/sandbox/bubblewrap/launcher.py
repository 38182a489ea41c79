"""The default mode: each process gets namespaces of its own from bubblewrap."""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from taskyard_node.contract import Access
from taskyard_node.machine import mirrors
from taskyard_node.sandbox import root_seal
from taskyard_node.sandbox.bubblewrap.code_scan import private_in_code
from taskyard_node.sandbox.bubblewrap.etc import USER, sync_etc
from taskyard_node.sandbox.bubblewrap.namespaces import Namespaces
from taskyard_node.sandbox.bubblewrap.view import View, tool_locations
from taskyard_node.sandbox.network.egress import allow_more_descriptors, proxy_variables, serve_egress
from taskyard_node.sandbox.network.logins import MirrorLogins
from taskyard_node.sandbox.process import (
    SUPERVISOR_COMMAND,
    Launch,
    Launcher,
    SupervisorLost,
    local_supervisor,
)

_OR_HOST = 'or set isolation = "host" to run tasks unconfined'
_FLAGS = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"),
)
# How soon a newly installed tool or a change in /etc is seen.
_REFRESH_SECONDS = 30
# Root without capabilities confuses programs: tar tries to chown, and nested sandboxes cannot map it.
_INSTEAD_OF_ROOT = 1000
_TO_SEAL = tuple(word for name in root_seal.CAPABILITIES for word in ("--cap-add", name))


class Bubblewrap:
    def __init__(self, state_dir: Path, hidden: Sequence[Path], namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        self._hidden = self._private = [os.path.realpath(path) for path in (state_dir, *hidden)]
        self._etc = str(state_dir / "sandbox-etc")
        self._uid, self._gid = os.getuid() or _INSTEAD_OF_ROOT, os.getgid() or _INSTEAD_OF_ROOT
        self._views: dict[Hashable, View] = {}
        self._refreshed = float("-inf")
        self._refreshing = asyncio.Lock()
        allow_more_descriptors()

    @asynccontextmanager
    async def open(self, access: Access, logins: MirrorLogins | None) -> AsyncIterator[Launcher]:
        if not (access.layers or access.shared_network):
            yield partial(self._launch, logins=logins)
            return
        bwrap = _find_bwrap()
        async with AsyncExitStack() as stack:
            with _explained():
                async with AsyncExitStack() as opening:
                    control, enter = await opening.enter_async_context(
                        self._namespaces.open(bwrap, access.layers)
                    )
                    port = await opening.enter_async_context(serve_egress(control, access, logins))
                    stack.push_async_callback(opening.pop_all().aclose)
            yield partial(self._launch, enter=enter, proxy_port=port)

    @asynccontextmanager
    async def _launch(
        self,
        argv: Sequence[str],
        access: Access,
        enter: Sequence[str] = (),
        proxy_port: int = 0,
        logins: MirrorLogins | None = None,
    ) -> AsyncIterator[Launch]:
        scan = private_in_code()
        if not (scan.done() or access.is_probe):
            await asyncio.to_thread(scan.result)
        private = tuple(scan.result() if scan.done() else ())
        files = (await self._view(tool_locations(access), private)).arguments(argv[0], access)
        own = ("--uid", str(self._uid), "--gid", str(self._gid), *(() if enter else ("--unshare-net",)))
        rights, mode = ((), "sandbox") if os.getuid() else (_TO_SEAL, "root's sandbox")
        command = [*enter, _find_bwrap(), *_FLAGS, *rights, *own, *files, "--", *SUPERVISOR_COMMAND, mode]
        with _explained():
            async with AsyncExitStack() as stack:
                # The task's variables go to the supervisor: LD_PRELOAD must not reach bubblewrap itself.
                control, pid = await stack.enter_async_context(local_supervisor(command, {}))
                port = proxy_port or await stack.enter_async_context(serve_egress(control, access, logins))
                yield Launch(
                    control, pid, {"USER": USER, "LOGNAME": USER, **proxy_variables(port, access.env)}
                )

    async def _view(self, env: Mapping[str, str], private: tuple[str, ...]) -> View:
        async with self._refreshing:
            if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
                self._hidden = [*self._private, *mirrors.current().private]
                await asyncio.to_thread(sync_etc, self._etc, self._hidden, self._uid, self._gid)
                self._views.clear()
                self._refreshed = time.monotonic()
            key = (tuple(env.items()), private)
            if key not in self._views:
                self._views[key] = await asyncio.to_thread(View, env, self._hidden, self._etc, private)
            return self._views[key]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except SupervisorLost as error:
        raise SupervisorLost(f"The sandbox cannot start ({error}): {_remedy(str(error))}") from None


def _find_bwrap() -> str:
    if sys.platform != "linux":
        raise SupervisorLost(f"The sandbox needs Linux: run the node in a Linux machine, {_OR_HOST}")
    if found := shutil.which("bwrap"):
        return found
    raise SupervisorLost(f"bubblewrap is not installed: install it (`apt install bubblewrap`), {_OR_HOST}")


def _remedy(complaint: str) -> str:
    if "Unknown option" in complaint:
        return f"install bubblewrap 0.5 or newer, {_OR_HOST}"
    if "source" in complaint:
        return "check that the path exists, and that the node's user owns it or may read it"
    apparmor = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if apparmor.exists() and apparmor.read_text().strip() == "1":
        return (
            "give bwrap an AppArmor profile that allows user namespaces "
            f"(see docs/how-to/add-a-node.md), {_OR_HOST}"
        )
    return (
        "allow unprivileged user namespaces (`sysctl user.max_user_namespaces`), "
        f'use isolation = "container" in Docker or Kubernetes, {_OR_HOST}'
    )
