"""Queue a task, or a file of them, and print the ids.

It warns if no node can run a task.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from taskyard import AsyncClient
from taskyard.errors import TaskyardError, invalid
from taskyard.v1.task_pb2 import Task, TaskSpec
from taskyard.v1.task_service_pb2 import SubmitTasksResponse
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import describe_executors
from taskyard_cli.output.printing import show
from taskyard_cli.parsing.flags import WrongUsage, option, switch
from taskyard_cli.parsing.task_flags import prompt_argument, set_prompt, with_task_flags
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.pull_requests import warn_without_bridge
from taskyard_cli.tasks.submission import (
    lacks_executor,
    resolve_local_references,
    submit_one,
    warn_if_unschedulable,
)

if TYPE_CHECKING:
    from taskyard_cli.batch.load import Batch


@click.command(help=__doc__)
@prompt_argument
@option("--file -f", "FILE", "A batch in YAML, JSON, JSON Lines or CSV. The flags are its defaults.")
@switch("--dry-run", "Print the fields that are set, or with --json all, and submit nothing.")
@with_task_flags
def submit(spec: TaskSpec, prompt: str | None, file: str | None, dry_run: bool) -> None:
    batch = None
    if file is None:
        set_prompt(spec, prompt)
    elif prompt is not None:
        raise WrongUsage("Give a prompt or -f, not both: a prompt in a file is read with `submit - < FILE`")
    else:
        from taskyard_cli.batch.load import load_batch

        batch = load_batch(file, spec)
    if dry_run:
        from taskyard._support.protojson import to_json

        for each in batch.specs if batch else [spec]:
            print(to_json(each, zeros=shared.json))
    else:
        _send(spec=spec, batch=batch)


@with_client
async def _send(client: AsyncClient, spec: TaskSpec, batch: "Batch | None") -> None:
    if batch:
        tasks = await _submit_batch(client, batch)
        ids = [task.id for task in tasks]
        show(SubmitTasksResponse(task_ids=ids, created_at=tasks[0].created_at), "\n".join(ids))
    else:
        tasks = [await submit_one(client, spec)]
        show(tasks[0], tasks[0].id)
    # The tasks are stored, so nothing that goes wrong now may look like a failure to submit.
    client.retry_for = 0
    with suppress(TaskyardError):
        await warn_if_unschedulable(client, tasks)
        await warn_without_bridge(client, tasks)


async def _submit_batch(client: AsyncClient, batch: "Batch") -> list[Task]:
    by_start: dict[tuple[str, str], list[int]] = {}
    for index, spec in enumerate(batch.specs):
        if lacks_executor(spec):
            advice = f"add one, or give --executor for all; {await describe_executors(client)}"
            raise batch.locate(index, invalid(f"The task has no executor: {advice}"))
        by_start.setdefault((spec.repo, spec.ref), []).append(index)
    for indexes in by_start.values():
        try:
            await resolve_local_references(client, [batch.specs[index] for index in indexes])
        except TaskyardError as error:
            raise batch.locate(indexes[0], error) from None
    try:
        return await client.submit_many(batch.specs)
    except TaskyardError as error:
        if "index" in error.metadata:
            raise batch.locate(int(error.metadata["index"]), error) from None
        raise
