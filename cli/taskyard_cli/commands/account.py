"""Cap an account's running tasks, or end its parking."""

from taskyard import AsyncClient
from taskyard._support.protojson import to_dict
from taskyard.errors import quoted
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import count
from taskyard_cli.output.printing import print_json, show, table, warn
from taskyard_cli.parsing.flags import Bounded, Group, argument, list_by_default
from taskyard_cli.shared_flags import shared

group = Group("account", help=__doc__)

name_argument = argument("name", "ACCOUNT", "An executor's account, or else its name.")


@list_by_default(group)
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


@group.command()
@name_argument
@argument("limit", "N", "The cap; 0 for none.", type=Bounded(0, 2**31))
@with_client
async def cap(client: AsyncClient, name: str, limit: int) -> None:
    """Limit how many tasks run on an account at once."""
    account = await client.update_account(name, max_running=limit)
    offers = [each async for node in client.nodes() for each in node.offer.executors]
    accounts = sorted({each.account or each.name for each in offers if "/" not in each.name})
    if limit and accounts and name.rpartition("/")[2] not in accounts:
        warn(f"No node of this project uses the account {quoted(name)}: they use {', '.join(accounts)}")
    show(account, f"{name} runs at most {count(limit, 'task')} at once." if limit else f"{name} has no cap.")


@group.command()
@name_argument
@with_client
async def resume(client: AsyncClient, name: str) -> None:
    """End an account's parking now."""
    show(await client.update_account(name, resume=True), f"Resumed {name}.")
