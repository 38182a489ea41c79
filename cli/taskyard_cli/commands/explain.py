"""Say what a task waits for, and what clears it."""

import click

from taskyard import AsyncClient
from taskyard.v1.task_service_pb2 import ExplainTaskResponse
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import when
from taskyard_cli.output.printing import fields, in_project, show
from taskyard_cli.parsing.flags import task_id_argument


@click.command(help=__doc__)
@task_id_argument
@with_client
async def explain(client: AsyncClient, task_id: str) -> None:
    answer = await client.explain(task_id)
    show(answer, lambda: _describe(answer))


def _describe(answer: ExplainTaskResponse) -> None:
    rows = [("Task", answer.task_id), *views.state_rows(answer)]
    for blocker in answer.blockers:
        rows += [("Waiting", blocker.message), ("Until", when(blocker.until)), ("Remedy", blocker.remedy)]
    if not answer.blockers:
        rows += [("Summary", answer.summary), ("Remedy", answer.remedy)]
    fields((name, in_project(text)) for name, text in rows)
