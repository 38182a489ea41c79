"""A conversation kept by Taskyard, for endpoints and agents that cannot carry their own to another node."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path, PurePath

from taskyard._support.limits import MIB
from taskyard_node.agents import files
from taskyard_node.contract import Run
from taskyard_node.questions import prose
from taskyard_node.task_io.inputs import to_json

_FILE = PurePath(".taskyard-conversation.jsonl")
_MAX_BYTES = 32 * MIB

Message = dict[str, str]


def load(run: Run) -> list[Message]:
    """Empty if the file is missing or damaged."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        lines = (files.read(run.access.home, _FILE, _MAX_BYTES) or b"").splitlines()
        return [
            {"role": str(each["role"]), "content": str(each["content"])} for each in map(json.loads, lines)
        ]
    return []


def store(run: Run, messages: list[Message]) -> None:
    files.write(run.access.home, _FILE, "".join(json.dumps(message) + "\n" for message in messages))


async def save(run: Run, into: Path) -> bool:
    return await asyncio.to_thread(files.copy_out, run.access.home, str(_FILE), into)


async def restore(run: Run, saved: Path) -> None:
    await asyncio.to_thread(files.copy_in, saved, run.access.home, _FILE)


def from_the_start(run: Run, prompt: str) -> str:
    """The prompt, after all of the task that it takes as known."""
    spec = run.assignment.spec
    payload = to_json(spec.payload) if spec.payload.fields else ""
    task = [spec.prompt, payload, *run.assignment.amendments, spec.output_schema]
    task += (prose.answers([each]) for each in run.assignment.answered if each.answer.text not in prompt)
    return "\n\n".join([*(part for part in task if part not in prompt), prompt])
