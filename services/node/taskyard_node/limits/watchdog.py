"""Stops an attempt that passes a cap or is about to use up the machine, and says whose fault a failure is."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from taskyard._support.concurrency import until_first_ends
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_HANDED_BACK,
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_NODE_FAULT,
    Failure,
)
from taskyard_node.config.limits import LimitsConfig
from taskyard_node.limits import cgroups, room
from taskyard_node.limits.gauge import Gauge, Reading
from taskyard_node.limits.health import Health
from taskyard_node.limits.meter import Meter
from taskyard_node.limits.room import Resource, Room, amount
from taskyard_node.storage.disk import Disk

_BUSY_SECONDS, _IDLE_SECONDS = 0.1, 1.0
_SCAN_SECONDS = 0.5
# Measuring takes at most about a twentieth of a core, unless the machine is short.
_REST_PER_SECOND_MEASURED = 20
# How long a stopped attempt gets to give back what it held, before the next is stopped.
_RELEASE_SECONDS = 10
# Without a cgroup the kernel's cap is this much higher, so that the watchdog sees the cap passed.
_PROCESS_SLACK = 32
# If the others hold this much of what the largest attempt does, it might fit without them.
_CROWD = 0.5
# So that one which leaks still fails on a node that is never quiet.
_MOST_HAND_BACKS = 3
_REMEMBERED_HAND_BACKS = 1000
# A task that is stopped over the disk gets no checkpoint, and would lose its work each time.
_HELD_BY_PROCESSES = ("memory", "processes")
_AMPLE_DISK = 10 * 10**9
_MAY_BE_SYMPTOMS = (
    tasks.FAILURE_CODE_SETUP_FAILED,
    tasks.FAILURE_CODE_REPOSITORY_ERROR,
    tasks.FAILURE_CODE_EXECUTOR_FAILED,
    tasks.FAILURE_CODE_VERIFY_FAILED,
    tasks.FAILURE_CODE_TRANSIENT,
)


class _Start(NamedTuple):
    disk: Room
    oom_kills: int
    bytes_written: int


class Watchdog:
    def __init__(self, caps: LimitsConfig, folder: Path, disk: Disk, gauge: Gauge, health: Health) -> None:
        self.health = health
        self._caps, self._folder, self._disk, self._gauge = caps, folder, disk, gauge
        self._delegated = cgroups.take_delegated()
        self._meters: dict[Meter, _Start] = {}
        self._rooms: dict[Resource, Room] = {"memory": room.memory(), "processes": room.processes()}
        self._exhausted: dict[Resource, tuple[float, Room]] = {}
        self._stopped: dict[Resource, tuple[float, Meter]] = {}
        # No work is taken until one of these has ended, so each time round one task gets done.
        self._crowd: set[Meter] = set()
        self._handed_back = deque[str](maxlen=_REMEMBERED_HAND_BACKS)
        self._busy = asyncio.Event()
        self._checking_disk = asyncio.Lock()
        self._counted_at = self._scan_at = self._walk_at = 0.0

    @contextmanager
    def metering(self, task_id: str, stop: Callable[[Failure], None]) -> Iterator[Meter]:
        caps, machine = self._caps, self._rooms["processes"]
        most = min(caps.processes or machine.total, machine.total - machine.reserve // 2)
        new_group = partial(cgroups.AttemptGroup, self._delegated, caps.memory, most)
        meter = Meter(task_id, stop, most + _PROCESS_SLACK, new_group if self._delegated else None)
        self._meters[meter] = _Start(self._disk_rooms()[0], room.oom_kills(), room.bytes_written())
        self._busy.set()
        try:
            yield meter
        finally:
            del self._meters[meter]
            if meter in self._crowd:
                self._crowd.clear()
                self.health.crowded("")
            if not self._meters:
                self._busy.clear()
            if meter.group:
                meter.group.remove()

    async def run(self) -> None:
        await until_first_ends(self._watch_processes(), self._watch_disk(), self.health.run())

    async def _watch_processes(self) -> None:
        while True:
            with suppress(OSError):  # A runner that is restarting.
                await self._check_processes()
            await self._pause()

    async def _watch_disk(self) -> None:
        while True:
            await self.check_disk()
            await self._pause()

    async def _pause(self) -> None:
        if self._meters:
            await asyncio.sleep(_BUSY_SECONDS)
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._busy.wait(), _IDLE_SECONDS)

    async def _check_processes(self) -> None:
        reading, began = await self._gauge(()), time.monotonic()
        if self._meters and (began >= self._scan_at or reading.memory.is_short or reading.processes.is_short):
            reading = await self._scan()
            least = 0 if self._caps.memory or self._caps.processes else _SCAN_SECONDS
            self._scan_at = began + min(2, max(least, _REST_PER_SECOND_MEASURED * (time.monotonic() - began)))
        self._take([reading.memory, reading.processes])
        self._relieve(reading.memory)
        self._relieve(reading.processes)

    async def _scan(self) -> Reading:
        reading = await self._gauge([tree.pid for meter in self._meters for tree in meter.trees])
        for meter in self._meters:
            meter.take(reading)
            self._enforce_caps(meter)
        return reading

    async def check_disk(self, finishing: Meter | None = None) -> None:
        """Also for an attempt whose folders are about to go, and would take the evidence along."""
        with suppress(OSError, RuntimeError):  # The second is for a thread that cannot be started.
            await self._check_disk(finishing)

    async def _check_disk(self, finishing: Meter | None) -> None:
        if finishing and self._caps.disk:
            await finishing.measure_files()
        if finishing:
            self._enforce_caps(finishing)
        self._take(rooms := self._disk_rooms())
        if finishing and not any(each.is_short for each in rooms):
            return
        async with self._checking_disk:
            await self._disk.free(lambda: any(each.free < 2 * each.reserve for each in self._disk_rooms()))
            began, is_short = time.monotonic(), any(each.is_short for each in self._disk_rooms())
            if (self._caps.disk or is_short) and (began >= self._walk_at or finishing or self._has_shrunk()):
                for meter in list(self._meters):
                    await meter.measure_files()
                    self._enforce_caps(meter)
                self._walk_at = began + max(0.5, _REST_PER_SECOND_MEASURED * (time.monotonic() - began))
                self._counted_at = self._disk_rooms()[0].free
                for each in self._disk_rooms():
                    self._relieve(each)
            self._take(self._disk_rooms())

    def _has_shrunk(self) -> bool:
        """Whether enough has been written since the last count for another to be worth its time."""
        now = self._rooms["disk"]
        step = now.reserve // 4 if now.is_short else (self._caps.disk or now.total) // 2
        return abs(self._counted_at - now.free) > step

    def _disk_rooms(self) -> list[Room]:
        try:
            return room.disk(self._folder)
        except OSError:  # The health probe will say what is wrong.
            return [Room("disk", 0, 0)]

    def _take(self, rooms: list[Room]) -> None:
        self.health.take(rooms)
        for each in rooms:
            self._rooms[each.resource] = each
            if each.is_exhausted:
                self._exhausted[each.resource] = (time.monotonic(), each)

    def _enforce_caps(self, meter: Meter) -> None:
        caps, group = self._caps, meter.group
        limits: dict[Resource, int | None] = {
            "memory": caps.memory,
            "processes": caps.processes,
            "disk": caps.disk,
        }
        refused = {
            "memory": group and group.ran_out_of_memory(),
            "processes": group and group.ran_out_of_processes(),
        }
        for resource, cap in limits.items():
            if cap and (meter.using[resource] > cap or refused.get(resource)):
                message = (
                    f"It needed more than this node's limit of {_quantity(resource, cap)}: "
                    f"have it use less, or raise `{resource}` under [limits] in the node's config"
                )
                meter.stop(resource, Failure(code=FAILURE_CODE_LIMIT_EXCEEDED, message=message))

    def _relieve(self, short: Room) -> None:
        """Stop the largest attempt. If that is small, the cause lies elsewhere and it is not to blame."""
        resource = short.resource
        at, last = self._stopped.get(resource, (0.0, None))
        is_releasing = last in self._meters and time.monotonic() < at + _RELEASE_SECONDS
        running = [meter for meter in self._meters if not meter.failure and meter.using[resource]]
        if not short.is_short or is_releasing or not running:
            return
        largest = max(running, key=lambda meter: meter.using[resource])
        own = largest.using[resource]
        if crowd := self._crowd_around(largest, running, short):
            self._crowd = crowd
            self._handed_back.append(largest.task_id)
            self.health.crowded(f"Its tasks together have run short of {short}")
            message = f"Its node ran short of {short} with several large tasks, so it goes on later"
            largest.stop(resource, Failure(code=FAILURE_CODE_HANDED_BACK, message=message))
        elif own >= short.reserve:
            message = (
                f"It had {_quantity(resource, own)}, the most of any task on its node, "
                f"which was running out of {short}: have it use less, or run it on a larger node"
            )
            largest.stop(resource, Failure(code=FAILURE_CODE_LIMIT_EXCEEDED, message=message))
        elif short.is_exhausted:
            largest.stop(resource, _fault(f"It ran out of {short}"))
        else:
            return
        self._stopped[resource] = (time.monotonic(), largest)

    def _crowd_around(self, largest: Meter, running: list[Meter], short: Room) -> set[Meter]:
        """The other large attempts, if it is worth another run once one of them has made room."""
        resource = short.resource
        if resource not in _HELD_BY_PROCESSES or self._handed_back.count(largest.task_id) >= _MOST_HAND_BACKS:
            return set()
        others = {each for each in running if each is not largest and each.using[resource] >= short.reserve}
        held = sum(each.using[resource] for each in others)
        return others if held >= largest.using[resource] * _CROWD else set()

    async def judge(self, meter: Meter, failure: Failure | None) -> Failure | None:
        """What an attempt that has ended should report, in place of a mere symptom."""
        if meter.failure:
            return meter.failure
        if failure is None:
            self.health.worked()
        if failure is None or failure.code not in _MAY_BE_SYMPTOMS:
            return failure
        await self.check_disk(meter)
        start, memory = self._meters[meter], self._rooms["memory"]
        if room.oom_kills() > start.oom_kills and meter.peak_memory >= memory.total // 2:
            message = (
                f"The kernel killed it at {_quantity('memory', meter.peak_memory)}, on a node with "
                f"{amount('memory', memory.total)}: have it use less, or run it on a larger node"
            )
            return Failure(code=FAILURE_CODE_LIMIT_EXCEEDED, message=message)
        return meter.failure or await self._node_fault(meter, failure) or failure

    async def _node_fault(self, meter: Meter, failure: Failure) -> Failure | None:
        had, cause, is_full = self._meters[meter].disk, "", meter.met_full_disk
        for at, exhausted in self._exhausted.values():
            if at >= meter.began:
                cause = f"It ran out of {exhausted}"
        has_culprit = any(at >= meter.began for at, _ in self._stopped.values())
        if is_full and not has_culprit and not self.health.fault:
            was_ample = had.total and had.free >= min(_AMPLE_DISK, had.total * 3 // 4)
            # Otherwise another program took the room, and may have given it back by now.
            if was_ample and room.bytes_written() - self._meters[meter].bytes_written >= had.free // 2:
                message = f"It needs more than the node's {had}. {failure.message}"
                return Failure(code=FAILURE_CODE_LIMIT_EXCEEDED, message=message)
            if not (was_ample and cause):
                self.health.rest(f"A task did not fit in its {had}", had)
        if not cause and is_full:
            cause = "Its disk was full"
        cause = cause or await self.health.probe(with_process=failure.code == tasks.FAILURE_CODE_SETUP_FAILED)
        return _fault(f"{cause}. {failure.message}") if cause else None


def _fault(cause: str) -> Failure:
    return Failure(code=FAILURE_CODE_NODE_FAULT, message=f"The node had a fault. {cause}")


def _quantity(resource: Resource, number: int) -> str:
    unit = {"memory": "of memory", "processes": "processes and threads", "disk": "of disk", "files": "files"}
    return f"{amount(resource, number)} {unit[resource]}"
