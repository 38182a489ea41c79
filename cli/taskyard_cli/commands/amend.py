"""Add instructions to a task, or follow up one that completed or failed its checks.

It says whether they arrive live, at the next turn, at the start or in a follow-up task. A task that has
follow-ups goes on from the newest.
"""

from collections.abc import Sequence

import click

from taskyard import AsyncClient
from taskyard._support.limits import MAX_AMENDMENT_BYTES
from taskyard.attachments import upload_all
from taskyard.v1 import task_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show
from taskyard_cli.parsing.control_flags import attach_option, attachments
from taskyard_cli.parsing.flags import argument, task_id_argument
from taskyard_cli.parsing.inputs import read_text

_DELIVERIES = {
    api.AMEND_DELIVERY_LIVE: "Sent to the running agent of {}, which reads it in its current turn.",
    api.AMEND_DELIVERY_NEXT_TURN: "Queued for the agent of {}, which reads it when its current turn ends.",
    api.AMEND_DELIVERY_AT_START: "Added to the prompt of {}, which is waiting to start.",
    api.AMEND_DELIVERY_FOLLOW_UP: "Started the follow-up {}, from the same commit and conversation.",
    api.AMEND_DELIVERY_NEW_PLAN: "Pipeline {} plans again, and keeps the work that has begun.",
}


@click.command(help=__doc__)
@task_id_argument
@argument("text", "TEXT", "The instructions. - reads standard input.")
@attach_option
@with_client
async def amend(client: AsyncClient, task_id: str, text: str, attach: Sequence[str]) -> None:
    await upload_all(client, files := attachments(attach))
    answer = await client.amend(task_id, read_text("-", MAX_AMENDMENT_BYTES) if text == "-" else text, files)
    lines = [f"Passed over the cancelled follow-up {short(each)}." for each in answer.cancelled_follow_ups]
    if newest := answer.newest_follow_up:
        lines.append(f"Going on from {short(newest)}, the newest follow-up of {short(task_id)}.")
    said = _DELIVERIES.get(answer.delivery, "Amended {}.")
    lines.append(
        ("Added for each candidate of {}." if answer.task.spec.best_of else said).format(
            short(answer.task.id)
        )
    )
    show(answer, "\n".join(lines))
    if answer.task.HasField("question"):
        note(f"Its question is still open: taskyard answer {short(answer.task.id)} TEXT", "yellow")
    if answer.delivery == api.AMEND_DELIVERY_FOLLOW_UP:
        note(f"Next: taskyard wait {short(answer.task.id)}", "dim")
