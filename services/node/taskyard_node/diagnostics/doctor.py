"""Checks that a node could work on this machine. Each fault comes with its remedy."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from taskyard import AsyncClient
from taskyard.errors import Code, TaskyardError, quoted
from taskyard.home import Home, read_toml
from taskyard.v1.node_service_pb2 import AppendLogsRequest
from taskyard_common.settings import Settings, load_settings
from taskyard_node.agents.agent import Agent
from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.settings import ModelConfig
from taskyard_node.config.node import NodeConfig
from taskyard_node.config_file import load_config, state_folder
from taskyard_node.contract import AnyExecutor, ExecutorConfig
from taskyard_node.diagnostics import registries
from taskyard_node.executors.registry import AGENT_PROGRAMS, create_executor
from taskyard_node.hidden_paths import hidden_paths
from taskyard_node.sandbox import Isolation, loopback_only, walls
from taskyard_node.sandbox.network.egress import how_to_allow
from taskyard_node.storage.disk import Disk
from taskyard_node.workdir import Workdirs

Status = Literal["ok", "warning", "broken"]
Verdict = tuple[Status, str]
Check = Coroutine[Any, Any, Verdict]

# The first with `merge-tree --write-tree`, which merges a task's dependencies.
_OLDEST_GIT = (2, 38)
_TIMEOUT_SECONDS = 30
_PATH_OR_URL = re.compile(r"/|[^/]*[:*]")


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    message: str


async def diagnose(
    home: Home, config_file: Path | None = None, state_dir: Path | None = None, project: str | None = None
) -> list[Finding]:
    checks, confined, found = {"git": _git()}, set(), set()
    try:
        settings = load_settings(home, "node", {"node_config": config_file, "node_state_dir": state_dir})
        config, state = load_config(settings), state_folder(home, settings)
    except TaskyardError as error:
        checks["node config"] = _known("broken", error.message)
    else:
        executors, executor_checks = _create_executors(config, state, settings.node_config)
        checks["node config"] = _config(config, settings.node_config)
        checks["isolation"] = _isolation(config, home, settings, executors.values())
        checks["limits"] = _limits(config, state)
        if config.repos:
            checks["registries"] = _registries(config)
        checks |= executor_checks
        confined = {f"executor {name}" for name, each in executors.items() if each.traits.starts_processes}
        if not _names_executors(settings.node_config):
            found = {f"executor {name}" for name in AGENT_PROGRAMS}
    checks["connection"] = _connection(home, project)
    findings = await asyncio.gather(*(_finding(name, check) for name, check in checks.items()))
    findings = _excused([each for each in findings if each.message], found)
    if all(each.status != "broken" for each in findings if each.name == "isolation"):
        return findings
    return [
        Finding(each.name, "warning", "Off until isolation works")
        if each.name in confined and each.status == "ok"
        else each
        for each in findings
        if each.name != "limits"
    ]


def _names_executors(source: Path | None) -> bool:
    return bool(source and "executors" in read_toml(source))


def _excused(findings: list[Finding], found: set[str]) -> list[Finding]:
    """An agent that merely is on PATH may be one that nobody uses. One that works is enough."""
    if all(each.status == "broken" for each in findings if each.name in found):
        return findings
    return [
        replace(each, status="warning") if each.name in found and each.status == "broken" else each
        for each in findings
    ]


async def _finding(name: str, check: Check) -> Finding:
    try:
        return Finding(name, *await asyncio.wait_for(check, _TIMEOUT_SECONDS))
    except TimeoutError:
        return Finding(
            name, "broken", f"No answer in {_TIMEOUT_SECONDS} s: check that it is running and not stuck"
        )
    except (TaskyardError, OSError) as error:
        return Finding(name, "broken", _explain(error))


def _explain(error: TaskyardError | OSError) -> str:
    if isinstance(error, TaskyardError):
        return error.message
    return f"Cannot use {error.filename} ({error.strerror}): check that path"


async def _known(status: Status, message: str) -> Verdict:
    return status, message


async def _git() -> Verdict:
    if not (git := shutil.which("git")):
        return "broken", "git is not on PATH: install it (`apt install git`, `brew install git`)"
    process = await asyncio.create_subprocess_exec(git, "--version", stdout=asyncio.subprocess.PIPE)
    printed = (await process.communicate())[0].decode(errors="replace").strip()
    if not (version := re.search(r"(\d+)\.(\d+)", printed)):
        return "broken", f"{git} does not tell its version: reinstall git"
    if (int(version[1]), int(version[2])) < _OLDEST_GIT:
        return "broken", f"{printed} is too old: install {_OLDEST_GIT[0]}.{_OLDEST_GIT[1]} or newer"
    return "ok", printed


async def _config(config: NodeConfig, source: Path | None) -> Verdict:
    if not source and not config.executors.keys() & AGENT_PROGRAMS:
        return "warning", f"No agent is on PATH: install one of {', '.join(AGENT_PROGRAMS)}, or give --config"
    for pattern, settings in config.repositories.items():
        keys = [file for login in settings.logins() for file in (login.token_file, login.ssh_key)]
        for file in filter(None, (*keys, settings.ca_file, settings.known_hosts)):
            file.open("rb").close()
        for login in settings.logins():
            if (login.token_file or login.token_env) and not login.token():
                place = login.token_file or f"${login.token_env}"
                return "broken", f"The token for {quoted(pattern, 200)} is missing: put it in {place}"
    for pattern in (*config.repos, *config.repositories):
        if not _PATH_OR_URL.match(pattern):
            return (
                "warning",
                f"{quoted(pattern, 200)} fits no repository: give a URL, or start it with /, ~/ or ./",
            )
    if absent := _absent(config, (path for each in config.repositories.values() for path in each.mounts)):
        return "warning", f"{absent} does not exist: make it, or take it out of mounts"
    repos = ", ".join(config.repos) or "none"
    return "ok", f"{source or 'The default'} (slots: {config.slots}; repositories: {repos})"


def _absent(config: NodeConfig, paths: Iterable[Path]) -> Path | None:
    """The first that the sandbox cannot show. The other modes mount nothing."""
    missing = (path for path in paths if not path.expanduser().exists())
    return next(missing, None) if config.isolation == "sandbox" else None


async def _isolation(
    config: NodeConfig, home: Home, settings: Settings, executors: Iterable[AnyExecutor]
) -> Verdict:
    if config.isolation == "host":
        return (
            "warning",
            'Tasks run unconfined, with this user\'s files and keys: set isolation = "sandbox" on Linux',
        )
    state = state_folder(home, settings)
    workdirs = Workdirs(Disk(state / "workdirs"), config.repos, config.repositories)
    hidden = hidden_paths(home, settings, workdirs, executors)
    # A running node's sandbox files are left alone. A runner can reach only the real state folder.
    with tempfile.TemporaryDirectory() as scratch:
        folder = state if config.isolation == "container" else Path(scratch)
        isolation = Isolation(config.isolation, folder, hidden, runner_socket=settings.node_runner_socket)
        problem = await isolation.problem()
    return ("broken", problem) if problem else ("ok", f"The {config.isolation} mode ran a process")


async def _limits(config: NodeConfig, state: Path) -> Verdict:
    """What the mode cannot enforce here. The message is empty if there is nothing."""
    if config.isolation == "container":
        is_walled = walls.landlock_version() >= walls.LANDLOCK_FOR_FILES
        shared = "/tmp and their ports" if is_walled else "all their files, for this kernel has no Landlock 3"
        together = f". Tasks that run together share {shared}: set slots = 1" if config.slots > 1 else ""
        loose = "" if loopback_only.is_possible() else f". No narrow network binds it. {loopback_only.NEEDS}"
        return "warning", f"In the container mode a task can reach private addresses{together}{loose}"
    if config.isolation != "sandbox":
        return "warning", (
            f"In the {config.isolation} mode a task can change other tasks' checkouts, the prepared "
            "environments and their caches, and so what a check rests on. It can reach private addresses, "
            "and tasks with services take turns"
        )
    copied = "environments are copied for each task, which takes time and disk"
    if not shutil.which("nsenter"):
        return "warning", f"Without nsenter no task can have services, and {copied}: install util-linux"
    # The state folder's own disk decides, and a running node's files are left alone.
    near = next(folder for folder in (state, *state.parents) if folder.exists())
    with suppress(OSError), tempfile.TemporaryDirectory(prefix="probe-", dir=near) as scratch:
        if not await Isolation("sandbox", Path(scratch)).has_overlays():
            return "warning", (
                f"Overlays cannot be mounted in {state}, so {copied}: use Linux 5.11 or newer, "
                "and a state folder on a local disk"
            )
    return "ok", ""


async def _registries(config: NodeConfig) -> Verdict:
    found = await registries.registries()
    if faults := await registries.faults(
        found, config.allow_hosts if config.isolation == "sandbox" else None
    ):
        return "warning", ". ".join(faults)
    hosts = ", ".join(dict.fromkeys(each.origin.host for each in found))
    return "ok", hosts and f"Tasks may connect to {hosts}"


def _create_executors(
    config: NodeConfig, state: Path, source: Path | None
) -> tuple[dict[str, AnyExecutor], dict[str, Check]]:
    """Those that can be created, and a check for each. A broken one does not hide the others."""
    executors, checks = {}, {}
    for name, settings in config.executors.items():
        try:
            state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            state.mkdir(mode=0o700, exist_ok=True)
            executors[name] = create_executor(name, settings, state)
            checks[f"executor {name}"] = _executor(config, name, executors[name], source)
        except (TaskyardError, OSError) as error:
            checks[f"executor {name}"] = _known("broken", _explain(error))
    return executors, checks


async def _executor(config: NodeConfig, name: str, executor: AnyExecutor, source: Path | None) -> Verdict:
    settings = config.executors[name]
    permissions = settings.permissions()
    problem = await executor.diagnose()
    is_sandboxed = config.isolation == "sandbox"
    if not problem and is_sandboxed and (entry := await executor.blocked_model(config.allow_hosts)):
        # A table for one executor would turn off all the others that a node finds by itself.
        if _names_executors(source):
            fix = f"set allow_hosts = {json.dumps([*permissions.hosts, entry])} under [executors.{name}]"
        else:
            fix = how_to_allow(*config.allow_hosts, entry)
        problem = f"The sandbox blocks its model at {entry}: {fix}"
    if problem:
        return "broken", problem
    if absent := _absent(config, permissions.writable):
        return "broken", f"{absent} does not exist: make it, or take it out of writable"
    if absent := _absent(config, permissions.readable):
        return "warning", f"{absent} does not exist: make it, or take it out of readable"
    ready = f"Ready ({settings.kind}{_model(settings, executor)})"
    cover = executor.cover() if isinstance(executor, Agent) else Cover()
    if cover.exposure:
        return "warning", f"{ready}, but tasks can read its key or token: {cover.exposure}"
    return ("warning", f"{ready}, but {cover.drawback}") if cover.drawback else ("ok", ready)


def _model(settings: ExecutorConfig, executor: AnyExecutor) -> str:
    """Where a task's code goes."""
    if isinstance(executor, Agent):
        (provider, model), url = executor.model_choice(), executor.model_url()
    elif isinstance(settings, ModelConfig) and settings.kind == "openai":
        url = settings.model_dump()["base_url"] or os.environ.get("OPENAI_BASE_URL")
        provider, model = "" if url else "OpenAI", settings.model
    else:
        return ""
    host = urlsplit(url or "").netloc.rpartition("@")[2]  # The rest of a URL may hold a key.
    place = " at ".join(filter(None, (provider, host))) or "the agent's choice"
    return f"; provider: {place}; model: {model or 'its default'}"


async def _connection(home: Home, project: str | None) -> Verdict:
    settings = load_settings(home, "node")
    address = ",".join(settings.address)
    if not (token := settings.token or settings.node_token):
        return (
            "broken",
            "There is no token yet: run `taskyard up`, or set TASKYARD_ADDRESS and TASKYARD_TOKEN",
        )
    try:
        async with AsyncClient(token=token, project=project, home=home, retry_for=0) as client:
            status = await client.status()
    except TaskyardError as error:
        if error.code is not Code.PERMISSION_DENIED or project:
            raise
        status = None  # As for a node's token.
    if not await _may_run_a_node(home, settings.node_token or token):
        # With no node token, this may be a machine that only submits.
        return "broken" if settings.node_token else "warning", (
            f"{address} answers, but would refuse a node from here: set TASKYARD_NODE_TOKEN "
            "to a token from `taskyard token create --permission node`"
        )
    if status is None:
        return "ok", f"{address} knows the token, which may not read the project"
    if not status.nodes_online:
        return "warning", f"{address} answers, but no node serves {status.project}: start `taskyard node`"
    return "ok", f"{address} answers (project: {status.project}; nodes online: {status.nodes_online})"


async def _may_run_a_node(home: Home, token: str) -> bool:
    try:
        async with AsyncClient(token=token, home=home, retry_for=0) as client:
            await client.call(AppendLogsRequest())  # Only a node may call it, and this one stores nothing.
    except TaskyardError as error:
        if error.code not in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
            raise
        return False
    return True
