"""Keeps logs and artifacts from taking the last of a SQLite database's disk."""

import asyncio
import shutil
import sqlite3
from pathlib import Path

from taskyard._support.limits import MIB

_LARGEST_RESERVE = 256 * MIB
_PAGES_PER_STEP = 256
_READER_SECONDS = 0.05
_READER_WAITS = 200


def fits(writer: sqlite3.Connection, path: Path, size: int, is_modest: bool) -> bool:
    """The bytes go into the write-ahead log, and then with all that waits there into the file."""
    page, pages, unused = (_pragma(writer, name) for name in ("page_size", "page_count", "freelist_count"))
    disk = shutil.disk_usage(path)
    growth = max(0, pages * page - path.stat().st_size) + max(0, size - unused * page)
    reserve = min(disk.total // 8, _LARGEST_RESERVE) // (2 if is_modest else 1)
    return not disk.total or disk.free - growth - size >= reserve


async def shrink(writer: sqlite3.Connection) -> None:
    """In steps, between which the leader commits. A file made without auto_vacuum only reuses its pages."""
    patience = _READER_WAITS
    while _pragma(writer, "auto_vacuum") and _pragma(writer, "freelist_count"):
        _, written, copied = writer.execute("PRAGMA wal_checkpoint").fetchall()[0]
        if copied == written:
            writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
        elif (patience := patience - 1) < 0:
            return
        # While a reader holds the checkpoint back, each step would only lengthen the log.
        await asyncio.sleep(0 if copied == written else _READER_SECONDS)
    writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _pragma(writer: sqlite3.Connection, name: str) -> int:
    return int(writer.execute(f"PRAGMA {name}").fetchall()[0][0])
