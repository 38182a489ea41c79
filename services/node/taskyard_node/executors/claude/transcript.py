"""Claude Code's record of a conversation. Only it has the provider's words on a retried call."""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from taskyard._support.limits import KIB
from taskyard_node.agents import files
from taskyard_node.agents.turn import Json, as_text
from taskyard_node.contract import Run

_TAIL_BYTES = 64 * KIB
_LONGEST_MESSAGE = 1000


def pattern(run: Run) -> str:
    return f".claude/projects/*/{run.conversation.id}.jsonl"


async def error_behind(run: Run, retry: Json) -> str:
    """Empty if it does not come."""
    return await _once_written(run, partial(_error_in, retry=retry))


async def catch_up(run: Run, message_id: str) -> None:
    await _once_written(run, lambda tail: message_id * (message_id.encode() in tail))


async def _once_written(run: Run, find: Callable[[bytes], str]) -> str:
    """An entry is written a moment after its event."""
    for _ in range(40):
        if found := find(await asyncio.to_thread(_tail, run)):
            return found
        await asyncio.sleep(0.05)
    return ""


def _tail(run: Run) -> bytes:
    home = run.access.home
    for path in home.glob(pattern(run)):
        if file := files.open_file(home, path.relative_to(home), files.MAX_CONVERSATION_BYTES):
            with file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                return file.read(_TAIL_BYTES)
    return b""


def _error_in(tail: bytes, retry: Json) -> str:
    for line in reversed(tail.splitlines()):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            entry = json.loads(line)
            if (entry["retryAttempt"], entry["error"]["status"]) == (retry["attempt"], retry["error_status"]):
                return as_text(entry["error"]["formatted"])[:_LONGEST_MESSAGE]
    return ""
