"""A CLI's own config files. One that cannot be read is an error, since it may name the provider."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from taskyard._support.limits import MIB
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.agents import files
from taskyard_node.agents.turn import Json
from taskyard_node.contract import AttemptFailed, Run

# An unclosed string or comment matches to the end, which keeps the search linear.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])", re.DOTALL)


def read_text(path: Path) -> str:
    """Empty only if the file is missing or empty."""
    try:
        return path.read_text("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None


def parse(text: str, source: object, *, comments: bool = False) -> Json:
    """A JSON object. With `comments` it may also have trailing commas."""
    if comments:
        text = _LAST_COMMA.sub(lambda found: found[1] or " ", _COMMENT.sub(_blanked, text))
    try:
        table = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise ValueError(f"{source} is not a JSON object")
    return table


def table_at(table: Json, *keys: str) -> Json:
    for key in keys:
        if not isinstance(table := table.get(key, {}), dict):
            raise ValueError(f"`{'.'.join(keys)}` in its config is not an object")
    return table


def repositorys(run: Run, names: Sequence[str], *, comments: bool = False) -> Iterator[tuple[str, Json]]:
    """Those of these files that the workdir has. A resumed agent may have written them, so it gets none."""
    workdir = run.access.cwd.resolve()
    for name in () if run.conversation.id else names:
        if not os.path.lexists(workdir / name):
            continue
        path = PurePath(os.path.realpath(workdir / name))
        data = files.read(workdir, path.relative_to(workdir), MIB) if path.is_relative_to(workdir) else None
        if data is None:
            raise ValueError(f"the repository's {name} is not a file of at most 1 MiB inside it")
        yield name, parse(data.decode("utf-8-sig", "replace"), f"the repository's {name}", comments=comments)


def other_provider(name: str, remedy: str) -> AttemptFailed:
    return AttemptFailed(
        FAILURE_CODE_INVALID_TASK,
        f"The repository's {name} chooses another provider than this executor's, and is not followed: "
        f"use another executor, or {remedy}",
    )


def _blanked(found: re.Match[str]) -> str:
    """A comment keeps its size, so that an error names the right line. An unclosed one stays an error."""
    return found[0] if found[1] or found[2] is not None else re.sub(r"[^\n]", " ", found[0])
