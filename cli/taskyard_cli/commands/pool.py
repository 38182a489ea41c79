"""Tell planners of nodes that start on demand."""

from collections.abc import Sequence

from taskyard import AsyncClient
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.flags import Group, argument, list_by_default, option
from taskyard_cli.parsing.values import split_commas

group = Group("pool", help=__doc__)

name_argument = argument("name", "NAME", "The pool's name.")


@list_by_default(group)
@with_client
async def list_pools(client: AsyncClient) -> None:
    """List the pools that serve the project."""
    pools = [pool async for pool in client.pages(api.ListPoolsRequest(), "pools")]
    headings = ["name", "executors", "capabilities", "repos", "projects"]
    empty = "No pools. Declare one with `taskyard pool declare`."
    show(api.ListPoolsResponse(pools=pools), lambda: table(headings, map(_row, pools), empty))


@group.command()
@name_argument
@option("--executor -e", "NAME", "An agent that its nodes offer. Repeatable.", multiple=True, required=True)
@option("--capability", "NAME", "A capability that they have. Repeatable.", multiple=True)
@option("--repo", "PATTERN", "Repositories that they touch; any if absent. Repeatable.", multiple=True)
@option("--serves", "PROJECT", "A project that they serve; all if absent. Repeatable.", multiple=True)
@with_client
async def declare(
    client: AsyncClient,
    name: str,
    executor: Sequence[str],
    capability: Sequence[str],
    repo: Sequence[str],
    serves: Sequence[str],
) -> None:
    """Declare a pool, or replace the one with this name."""
    pool = api.Pool(
        name=name,
        executors=split_commas(executor),
        capabilities=split_commas(capability),
        repos=repo,
        projects=split_commas(serves),
    )
    show((await client.call(api.DeclarePoolRequest(pool=pool))).pool, f"Declared {name}.")


@group.command()
@name_argument
@with_client
async def delete(client: AsyncClient, name: str) -> None:
    """Forget a pool. Subtasks that were planned for it still wait for its nodes."""
    show(await client.call(api.DeletePoolRequest(name=name)), f"Deleted {name}.")


def _row(pool: api.Pool) -> list[str]:
    listed = [", ".join(each) for each in (pool.executors, pool.capabilities, pool.repos, pool.projects)]
    return [pool.name, listed[0], listed[1], listed[2] or "any", listed[3] or "all"]
