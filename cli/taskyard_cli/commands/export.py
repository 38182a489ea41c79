"""Write tasks or events as JSON Lines or CSV.

The oldest comes first. JSON Lines hold every field exactly. CSV holds the main fields, in UTF-8 with a
byte-order mark, and text that a spreadsheet would take for a formula gets a leading apostrophe.
Add up its `own_usage` columns: the `usage` of a pipeline or a best-of task repeats that of its parts.
"""

import sys
from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from taskyard import AsyncClient
from taskyard._support.durable import keep_mode
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.printing import plain
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.parsing.flags import PATH, WrongUsage, option, switch
from taskyard_common.export import Format, header, rows


@click.command(help=__doc__)
@switch("--events", "The project's events, not its tasks. It takes no filters.")
@option(
    "--format form",
    "jsonl|csv",
    "By the file's name if absent, or else jsonl.",
    type=click.Choice(["jsonl", "csv"]),
)
@option("--output -o", "FILE", "Write here, once all has arrived; stdout if absent.", type=PATH)
@with_filter_flags
@with_client
async def export(
    client: AsyncClient, where: TaskFilter, events: bool, form: Format | None, output: Path | None
) -> None:
    if events and where.ByteSize():
        raise WrongUsage("The filters choose tasks, not events: drop them, or drop --events")
    where.node = await node_id(client, where.node)
    form = form or ("csv" if output and output.suffix.lower() == ".csv" else "jsonl")
    texts = _texts(client.events(), Event, form) if events else _texts(client.export(where), Task, form)
    if output is None:
        on_terminal = sys.stdout.isatty()
        async for text in texts:
            sys.stdout.buffer.write((plain(text) if on_terminal else text).encode())
    elif output.exists() and not output.is_file():
        await _save(texts, output)
    else:
        output = output.resolve()
        with TemporaryDirectory(dir=output.parent.resolve(strict=True), prefix=".taskyard-") as folder:
            await _save(texts, draft := Path(folder, output.name))
            keep_mode(draft, output)
            draft.replace(output)


async def _texts(
    messages: AsyncIterator[Task] | AsyncIterator[Event], kind: type[Task] | type[Event], form: Format
) -> AsyncIterator[str]:
    # The header waits for the first answer, so that a refusal prints nothing.
    first: Any = await anext(messages, None)
    yield header(kind, form) + rows([first] if first else [], form)
    async for message in messages:
        yield rows([message], form)


async def _save(texts: AsyncIterator[str], path: Path) -> None:
    with path.open("wb") as file:
        async for text in texts:
            file.write(text.encode())
