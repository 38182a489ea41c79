"""Puts a node together and runs it."""

import asyncio
import errno
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard.errors import failed_precondition, invalid
from taskyard.v1.node_service_pb2 import ExecutorOffer, NodeOffer
from taskyard.v1.task_service_pb2 import AmendDelivery
from taskyard_common.features import CHECK_AHEAD, FEATURES, NARROW_NETWORK, OPEN_NETWORK
from taskyard_common.service.probes import answering_probes
from taskyard_common.service.running import run_service
from taskyard_common.settings import ServiceHome, Settings
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.config.node import NodeConfig
from taskyard_node.config_file import load_config, state_folder
from taskyard_node.connection.certificate import keep_renewed
from taskyard_node.connection.gateways import GatewayPool
from taskyard_node.connection.logs import LogShipper
from taskyard_node.connection.prefetch import PrefetchWindow
from taskyard_node.connection.reports import Reports
from taskyard_node.contract import AnyExecutor, Traits
from taskyard_node.daemon.control_stream import ControlStream
from taskyard_node.daemon.node import Node
from taskyard_node.daemon.repositories import watch_repositories
from taskyard_node.daemon.shutdown import run_until_stopped
from taskyard_node.daemon.telemetry import observe
from taskyard_node.environment.manager import Environments
from taskyard_node.executors.land import with_landing
from taskyard_node.executors.registry import create_executors
from taskyard_node.hidden_paths import hidden_paths
from taskyard_node.limits.health import Health
from taskyard_node.limits.watchdog import Watchdog
from taskyard_node.sandbox import Isolation, loopback_only, walls
from taskyard_node.storage.disk import Disk
from taskyard_node.storage.folders import remove_tree
from taskyard_node.storage.state import StateFolder
from taskyard_node.task_io.secrets import Secrets, passed_secrets
from taskyard_node.workdir import Workdirs

log = structlog.get_logger()

Executors = Mapping[str, AnyExecutor]


def main(
    config: Path | None = None,
    state_dir: Path | None = None,
    gateways: Sequence[str] = (),
    once: bool = False,
) -> int:
    flags = {"node_config": config, "node_state_dir": state_dir, "address": ",".join(gateways) or gateways}
    return run_service("node", partial(_serve, once), flags=flags)


async def _serve(once: bool, home: ServiceHome, stopping: asyncio.Event) -> None:
    settings = home.settings
    config = with_landing(load_config(settings))
    if once:
        config = config.model_copy(update={"slots": 1})
    token = _token(settings)
    gateways = GatewayPool(settings.address, home, token)
    try:
        state = StateFolder(state_folder(home, settings))
        executors: Executors = create_executors(config.executors, state.path)
        resources = _resources(config, home, state, gateways, token, executors)
        await resources.isolation.sweep()
        await resources.workdirs.sweep()
        resources.environments.store.sweep()
        for left in state.attempts.iterdir():
            await asyncio.to_thread(remove_tree if left.is_dir() else Path.unlink, left)
        executors = await _usable(executors, resources)

        node = Node(resources, executors, once)
        observe(home, resources, node)
        stream = ControlStream(gateways, node, _offer(config, state.node_id, executors))
        try:
            async with (
                answering_probes(home, lambda: stream.connected),
                resources.isolation.namespaces.prewarming(),
            ):
                life = run_until_stopped(resources, node, stream, stopping)
                await until_first_ends(
                    stream.run(),
                    resources.logs.run(),
                    resources.disk.run(),
                    resources.watchdog.run(),
                    node.sweep(),
                    watch_repositories(config.repos, stream.tell_repositories),
                    node.deliveries.run(),
                    keep_renewed(settings, gateways),
                    life,
                )
        finally:
            await node.abandon()
            await asyncio.gather(resources.workdirs.pool.close(), resources.environments.store.close())
    finally:
        await gateways.close()
    log.info("stopped")


def _token(settings: Settings) -> str:
    token = settings.node_token or settings.token
    if not re.fullmatch(r"[!-~]+", token):
        raise invalid(
            "The node has no usable token: run `taskyard init` here, or give --join "
            "a code from `taskyard nodes invite`, or set TASKYARD_NODE_TOKEN"
        )
    return token


def _resources(
    config: NodeConfig,
    home: ServiceHome,
    state: StateFolder,
    gateways: GatewayPool,
    token: str,
    executors: Executors,
) -> NodeResources:
    disk = Disk(state.path / "workdirs", config.disk_budget)
    workdirs = Workdirs(disk, config.repos, config.repositories)
    secrets = Secrets([token, *workdirs.secrets])
    for executor in executors.values():
        secrets.learn(executor.secrets())
    for each in config.executors.values():
        secrets.learn(passed_secrets(each.permissions().variables))
    hidden = hidden_paths(home, home.settings, workdirs, executors.values())
    isolation = Isolation(
        config.isolation, state.path, hidden, runner_socket=home.settings.node_runner_socket
    )
    secrets.learn(isolation.secrets)
    workdirs.pool.share = isolation.share
    reports = Reports(state)
    health = Health(state.attempts, isolation.problem, reports.set_fault)
    return NodeResources(
        config,
        state,
        gateways,
        reports,
        PrefetchWindow(reports, config.slots),
        LogShipper(gateways),
        secrets,
        isolation,
        workdirs,
        Environments(config, disk, isolation),
        disk,
        Watchdog(config.limits, state.path, disk, isolation.gauge(), health),
    )


async def _usable(executors: Executors, resources: NodeResources) -> Executors:
    confined = [name for name, each in executors.items() if each.traits.starts_processes]
    watchdog, config = resources.watchdog, resources.config
    if (
        config.isolation == "container"
        and config.slots > 1
        and walls.landlock_version() < walls.LANDLOCK_FOR_FILES
    ):
        log.warning("tasks can read each other", cause="This kernel has no Landlock 3: set slots = 1")
    if config.isolation == "container" and not loopback_only.is_possible():
        log.warning("tasks can go round their narrow network", cause=loopback_only.NEEDS)
    problem = await resources.isolation.problem() if confined else None
    await watchdog.check_disk()
    # A trial that failed for lack of room is repeated until it passes.
    if watchdog.health.fault or os.strerror(errno.ENOSPC) in (problem or ""):
        await watchdog.health.probe(with_process=bool(confined))
        return executors
    if not problem:
        return executors
    if len(confined) == len(executors):
        raise failed_precondition(f"None of this node's executors can run. {problem}")
    log.warning("executors are off", executors=confined, problem=problem)
    return {name: executor for name, executor in executors.items() if name not in confined}


def _features(config: NodeConfig) -> list[str]:
    """Only the sandbox can hold a task to a narrow network, and keep checks off each other's ports."""
    lacks = dict.fromkeys((NARROW_NETWORK, CHECK_AHEAD), config.isolation != "sandbox")
    lacks[OPEN_NETWORK] = config.open_network == "never"
    return sorted(name for name in FEATURES if not lacks.get(name))


def _offer(config: NodeConfig, node_id: str, executors: Executors) -> NodeOffer:
    offer = NodeOffer(
        id=node_id,
        name=config.name,
        machine=config.machine,
        kind=f"taskyard-node/{version('taskyard')}",
        capabilities=config.capabilities,
        slots=config.slots,
        cost=config.cost,
        repos=config.repos,
        isolation=config.isolation,
        checks=config.checks,
        free_form_checks=config.runs_any_check,
        features=_features(config),
    )
    for name, executor in executors.items():
        settings = config.executors[name]
        account = settings.account or name.replace("/", "-")  # The built-in names have one; no account may.
        amend = _amend_delivery(executor.traits)
        offered = ExecutorOffer(name=name, kind=settings.kind, account=account, amend=amend)
        offered.models[:], offered.efforts[:] = settings.allowed_models(), settings.allowed_efforts()
        offer.executors.append(offered)
    return offer


def _amend_delivery(traits: Traits) -> AmendDelivery.ValueType:
    """This also tells the scheduler which executors are agents."""
    if not traits.is_agent:
        return AmendDelivery.AMEND_DELIVERY_UNSPECIFIED
    is_live = traits.amendments == "live"
    return AmendDelivery.AMEND_DELIVERY_LIVE if is_live else AmendDelivery.AMEND_DELIVERY_NEXT_TURN
