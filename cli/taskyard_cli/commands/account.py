"""Cap an account's running tasks, or end its parking."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard._support.protojson import to_dict
from taskyard.errors import quoted
from taskyard_cli import views
from taskyard_cli.connection import with_client
from taskyard_cli.display import count
from taskyard_cli.flags import list_by_default, shared
from taskyard_cli.output import print_json, show, table, warn

app = typer.Typer(help=__doc__)

Name = Annotated[str, typer.Argument(metavar="ACCOUNT", help="An executor's account, or else its name.")]


@list_by_default(app)
@with_client
async def list_accounts(client: AsyncClient) -> None:
    """List the accounts that are parked, probing or capped."""
    accounts = (await client.status()).accounts
    if shared.json:
        print_json({"accounts": [to_dict(each) for each in accounts]})
        return
    rows = (
        [each.name, views.account_state(each), views.account_load(each), each.message] for each in accounts
    )
    table(["account", "state", "running", "message"], rows, "No account is parked or capped.")


@app.command()
@with_client
async def cap(
    client: AsyncClient,
    name: Name,
    limit: Annotated[int, typer.Argument(metavar="N", min=0, max=2**31, help="The cap; 0 for none.")],
) -> None:
    """Limit how many tasks run on an account at once."""
    account = await client.update_account(name, max_running=limit)
    offers = [each async for node in client.nodes() for each in node.offer.executors]
    accounts = sorted({each.account or each.name for each in offers if "/" not in each.name})
    if limit and accounts and name.rpartition("/")[2] not in accounts:
        warn(f"No node of this project uses the account {quoted(name)}: they use {', '.join(accounts)}")
    show(account, f"{name} runs at most {count(limit, 'task')} at once." if limit else f"{name} has no cap.")


@app.command()
@with_client
async def resume(client: AsyncClient, name: Name) -> None:
    """End an account's parking now."""
    show(await client.update_account(name, resume=True), f"Resumed {name}.")
