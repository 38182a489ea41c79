"""A process that starts on a full disk waits for room."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

from taskyard_node.config.node import NodeConfig
from taskyard_node.limits.health import Health
from taskyard_node.main import _usable
from tests.support.exhaustible import fill, small_disk
from tests.support.yard import Yard


def test_a_scheduler_waits_for_room_for_its_database(tmp_path):
    with small_disk(tmp_path / "disk", "16m") as disk, Yard(tmp_path / "yard") as yard:
        scheduler = yard.start_scheduler(database=disk / "taskyard.db")
        scheduler.wait_for("leading")
        scheduler.stop()
        filler = fill(disk)
        scheduler.start(wait=False).wait_for("waiting for room")
        filler.unlink()
        scheduler.wait_for("leading")


async def test_a_node_keeps_its_executors_if_the_disk_was_full_only_during_its_trial(tmp_path):
    trial = AsyncMock(side_effect=["Cannot use the folder (No space left on device)", None])
    health = Health(tmp_path, trial, announce=lambda fault: None)
    resources = SimpleNamespace(
        config=NodeConfig(),
        isolation=SimpleNamespace(problem=trial),
        watchdog=SimpleNamespace(check_disk=AsyncMock(), health=health),
    )
    executors = {"sh": SimpleNamespace(traits=SimpleNamespace(starts_processes=True))}
    assert await _usable(executors, resources) == executors and not health.fault
