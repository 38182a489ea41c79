"""List what needs you: questions, picks, approvals and unmerged work.

That is your own, and if you may approve, also every approval and what a schedule or a bot has submitted.
Work leaves the inbox when it is merged, followed up or dismissed.
"""

import click

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1 import review_service_pb2 as api
from taskyard.v1.task_pb2 import PULL_REQUEST_STATE_OPEN
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.pagination import first, limit_option
from taskyard_cli.output.formatting import age, short
from taskyard_cli.output.printing import cut, note, one_line, show, table
from taskyard_cli.parsing.flags import switch
from taskyard_cli.tasks.listing import title

_COMMANDS = {
    api.INBOX_REASON_QUESTION: ["answer ID TEXT"],
    api.INBOX_REASON_PICK: ["compare ID"],
    api.INBOX_REASON_APPROVAL: ["approve ID"],
    api.INBOX_REASON_CHECKS_CHANGED: ["diff ID", "merge ID", "dismiss ID"],
    api.INBOX_REASON_UNMERGED: ["diff ID", "merge ID", "dismiss ID"],
}


@click.command(help=__doc__)
@limit_option
@switch("--everyone", "Also list what needs other people.")
@with_client
async def inbox(client: AsyncClient, limit: int, everyone: bool) -> None:
    items = await first(client, api.ListInboxRequest(everyone=everyone), "items", limit)
    empty = "Nothing needs anyone." if everyone else "Nothing needs you. --everyone shows what needs others."
    columns = ["id", "reason", "owner", "age", "about"]
    show(api.ListInboxResponse(items=items), lambda: table(columns, map(_row, items), empty))
    if commands := dict.fromkeys(each for item in items for each in _COMMANDS.get(item.reason, ())):
        note("Next: " + ", ".join(f"taskyard {each}" for each in commands), "dim")


def _row(item: api.InboxItem) -> list[str]:
    task, reason = item.task, word(item, "reason")
    if task.pull_request.state == PULL_REQUEST_STATE_OPEN and task.HasField("finished_at"):
        reason += f" (PR #{task.pull_request.number})"
    asks = item.reason == api.INBOX_REASON_QUESTION
    about = cut(one_line(task.question.text), 120) if asks else title(task)
    return [short(task.id), reason, item.owner, age(task.created_at), about]
