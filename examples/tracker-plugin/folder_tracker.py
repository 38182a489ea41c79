"""A tracker that is a folder: each todo/NAME.md becomes a task, and ends in done/ or failed/ with its answer.

taskyard bridge folder ./cards --executor codex --repo . --poll 2s
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from taskyard.errors import not_found
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, Task
from taskyard_integrations.contract import BridgeContext, Declined, Flag, Job, Tracker, TrackerPlugin, Work


@dataclass(frozen=True)
class Card(Job):
    file: Path


class Folder(Tracker[Card]):
    def __init__(self, context: BridgeContext, folder: Path) -> None:
        self._folder, self._poll_seconds = folder.resolve(), context.poll_seconds
        self.source = f"folder:{_digest(self._folder)}"

    async def open(self) -> None:
        if not (self._folder / "todo").is_dir():
            raise not_found(f"{self._folder} has no folder todo: make it, and put the cards there")

    async def wait_for_change(self) -> None:
        await asyncio.sleep(self._poll_seconds)

    async def scan(self) -> list[Card]:
        return [Card(_key(file), file.stem, file) for file in sorted(self._folder.glob("todo/*.md"))]

    async def claim(self, job: Card) -> Work:
        if not (prompt := job.file.read_text("utf-8-sig", errors="replace").strip()):
            raise Declined("The card is empty")
        return Work(prompt)

    async def finish(self, job: Card, task: Task) -> None:
        completed = task.status == TASK_STATUS_COMPLETED
        answer = task.result.output if completed else task.failure.message
        target = self._folder / ("done" if completed else "failed") / job.file.name
        target.parent.mkdir(exist_ok=True)
        # The card leaves todo/ last, so that after a crash this runs again and writes the same file.
        with suppress(FileNotFoundError):
            if _key(job.file) == job.key:
                target.write_bytes(job.file.read_bytes().rstrip() + f"\n\n---\n\n{answer}\n".encode())
                job.file.unlink()


def _key(file: Path) -> str:
    """Saving a card again makes it a new job, and the bridge cancels the task of the old one."""
    return f"{_digest(file)}-{file.stat().st_mtime_ns}"


def _digest(path: Path) -> str:
    return sha256(bytes(path)).hexdigest()[:16]


PLUGIN = TrackerPlugin(
    summary="Run the Markdown cards in a folder.",
    create=Folder,
    flags=[Flag("folder", "DIR", "The folder that holds todo/.", Path)],
)
