"""The last directory that this gateway saw, so that a restored database gives nobody their access back."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog
from google.protobuf.message import DecodeError

from taskyard._support.durable import write_private
from taskyard.home import Home
from taskyard_common.directory import has_gone_back
from taskyard_common.internal.v1.directory_pb2 import Directory, Recall, SeenDirectories
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_gateway.upstream.link import Link

log = structlog.get_logger()

# A scheduler that starts on an empty database founds a new installation, and the restore may come after that.
_MOST_INSTALLATIONS = 16


class DirectoryMemory:
    def __init__(self, home: Home, publish: Callable[[Directory], None]) -> None:
        self._file, self._publish = home.path / "last-access", publish
        self._seen: list[Directory] = []
        self._unsaved, self._saving = asyncio.Event(), threading.Lock()
        with suppress(OSError, DecodeError):
            self._seen = list(SeenDirectories.FromString(self._file.read_bytes()).directories)

    def update(self, link: Link, directory: Directory) -> None:
        if later := next((each for each in self._seen if has_gone_back(each, directory.version)), None):
            log.warning("the database has gone back in time: access that had ended is taken away again")
            # Ahead of this gateway's other calls. The leader answers with a new directory.
            recall = Recall(directory=later)
            link.call(recall.DESCRIPTOR.full_name, recall.SerializeToString(), Caller()).cancel()
        else:
            others = [each for each in self._seen if each.version.founded_at != directory.version.founded_at]
            self._seen = [*others, directory][-_MOST_INSTALLATIONS:]
            self._unsaved.set()
        self._publish(later or directory)

    async def keep_on_disk(self) -> NoReturn:
        try:
            while True:
                await self._unsaved.wait()
                self._unsaved.clear()
                await asyncio.to_thread(self._save)
        finally:
            if self._unsaved.is_set():
                self._save()

    def _save(self) -> None:
        # A pod's home is read-only. There the gateways stay up through a restore.
        with self._saving, suppress(OSError):
            write_private(self._file, SeenDirectories(directories=self._seen).SerializeToString())
