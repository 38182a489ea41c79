"""Whether a setup could reach the registries that the operator's tools use. It only resolves their names."""

import asyncio
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress

from taskyard.errors import Code, TaskyardError
from taskyard_common.security.addresses import AllowList, entry_for
from taskyard_node.machine import mirrors
from taskyard_node.machine.mirrors.settings import Origin, Registry, origin_of
from taskyard_node.sandbox.network.egress import how_to_allow
from taskyard_node.sandbox.network.routes import Routes
from taskyard_node.sandbox.variables import inherited

# Only a tool knows its own default. Each comes with the pattern that finds it in the answer.
_QUESTIONS = {
    "npm": (("npm", "config", "get", "registry"), r"(\S+)"),
    "pip": (("python3", "-m", "pip", "install", "--help"), r"Package Index \(default (\S+)\)"),
    "Go": (("go", "env", "GOPROXY"), r"([^,|\s]+)"),
}
_TIMEOUT_SECONDS = 15


async def registries() -> list[Registry]:
    asked = await asyncio.gather(*map(_ask, _QUESTIONS))
    return list(dict.fromkeys([*mirrors.current().registries, *filter(None, asked)]))


async def faults(found: Sequence[Registry], allow_hosts: Sequence[str] | None) -> list[str]:
    """Each with its remedy. `allow_hosts` is None outside the sandbox, where nothing is blocked."""
    settings = mirrors.current()
    listed = ["0.0.0.0/0", "::/0"] if allow_hosts is None else allow_hosts
    routes = Routes(AllowList([*listed, *settings.hosts]), inherited())
    blocked: dict[str, str] = {}
    others = list(settings.problems)

    async def check(tool: str, origin: Origin) -> None:
        try:
            await routes.find(*origin)
        except TaskyardError as error:
            if error.code is Code.PERMISSION_DENIED:
                blocked[entry_for(origin.host, origin.port)] = tool
            else:
                others.append(
                    f"{tool}'s registry {origin.host} does not resolve: check its name, or set a proxy"
                )

    await asyncio.gather(*(check(*each) for each in found))
    if not blocked:
        return others
    named = ", ".join(f"{blocked[entry]}'s registry {entry}" for entry in sorted(blocked))
    return [f"The sandbox blocks {named} (not public here): {how_to_allow(*sorted(blocked))}", *others]


async def _ask(tool: str) -> Registry | None:
    (program, *arguments), pattern = _QUESTIONS[tool]
    if not (found := shutil.which(program)):
        return None
    # Away from any project, whose own settings could choose what runs.
    process = await asyncio.create_subprocess_exec(
        found,
        *arguments,
        cwd="/",
        env={**os.environ, "COLUMNS": "999", "npm_config_update_notifier": "false"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        with suppress(TimeoutError, ValueError):
            printed = (await asyncio.wait_for(process.communicate(), _TIMEOUT_SECONDS))[0].decode(
                errors="replace"
            )
            if (url := re.search(pattern, " ".join(printed.split()))) and (origin := origin_of(url[1])):
                return Registry(tool, origin)
    finally:
        if process.returncode is None:
            process.kill()
    return None
