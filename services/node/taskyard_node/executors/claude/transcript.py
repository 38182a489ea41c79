"""Claude Code's record of a conversation. Only it has the provider's words on a retried call."""

import asyncio
import json
import os
from contextlib import suppress

from taskyard._support.limits import KIB
from taskyard_node.agents import files
from taskyard_node.agents.turn import Json, as_text
from taskyard_node.contract import Run

_TAIL_BYTES = 64 * KIB
_LONGEST_MESSAGE = 1000


def pattern(run: Run) -> str:
    return f".claude/projects/*/{run.conversation.id}.jsonl"


async def error_behind(run: Run, retry: Json) -> str:
    """It is written a moment after the event. Empty if it does not come."""
    for _ in range(40):
        if message := await asyncio.to_thread(_find, run, retry):
            return message
        await asyncio.sleep(0.05)
    return ""


def _find(run: Run, retry: Json) -> str:
    home = run.access.home
    for path in home.glob(pattern(run)):
        if (file := files.open_file(home, path.relative_to(home), files.MAX_CONVERSATION_BYTES)) is None:
            continue
        with file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            lines = file.read(_TAIL_BYTES).splitlines()
        for line in reversed(lines):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                entry = json.loads(line)
                if (entry["retryAttempt"], entry["error"]["status"]) == (
                    retry["attempt"],
                    retry["error_status"],
                ):
                    return as_text(entry["error"]["formatted"])[:_LONGEST_MESSAGE]
    return ""
