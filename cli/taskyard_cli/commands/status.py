"""Count the project's tasks and nodes.

It also shows today's usage, and the accounts that are parked or capped.
"""

import click

from taskyard import AsyncClient
from taskyard.v1.fleet_service_pb2 import GetStatusResponse
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import amount, count
from taskyard_cli.output.printing import fields, show


@click.command(help=__doc__)
@with_client
async def status(client: AsyncClient) -> None:
    answer = await client.status()
    show(answer, lambda: _describe(answer))


def _describe(answer: GetStatusResponse) -> None:
    tasks = answer.tasks
    held = f" ({answer.awaiting_approval:,} for approval)" if answer.awaiting_approval else ""
    dead = f" ({answer.dead_letter:,} in `taskyard deadletter`)" if answer.dead_letter else ""
    accounts = (
        f"{each.name}: {views.account_state(each)}, running {views.account_load(each)}"
        for each in answer.accounts
    )
    fields(
        [
            ("Project", answer.project),
            ("Pending", f"{tasks.pending:,}{held}"),
            ("Processing", f"{tasks.processing:,}"),
            ("Needs input", f"{answer.needs_input:,}" * bool(answer.needs_input)),
            ("Completed", f"{tasks.completed:,}"),
            ("Failed", f"{tasks.failed:,}{dead}"),
            ("Cancelled", f"{tasks.cancelled:,}"),
            ("Nodes", f"{answer.nodes_online:,} online, {count(answer.slots, 'slot')}"),
            ("Queued", ", ".join(f"{n:,} for {name}" for name, n in sorted(answer.runnable.items()))),
            ("Used today", amount(answer.usage_today)),
            ("Accounts", "\n".join(accounts)),
            ("Version", answer.version),
        ]
    )
