"""Tell planners of nodes that start on demand."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard_cli.connection import with_client
from taskyard_cli.flags import list_by_default, option
from taskyard_cli.output import show, table
from taskyard_cli.values import split_commas

app = typer.Typer(help=__doc__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The pool's name.")]
Texts = list[str] | None


@list_by_default(app)
@with_client
async def list_pools(client: AsyncClient) -> None:
    """List the pools that serve the project."""
    pools = [pool async for pool in client.pages(api.ListPoolsRequest(), "pools")]
    headings = ["name", "executors", "capabilities", "repos", "projects"]
    empty = "No pools. Declare one with `taskyard pool declare`."
    show(api.ListPoolsResponse(pools=pools), lambda: table(headings, map(_row, pools), empty))


@app.command()
@with_client
async def declare(
    client: AsyncClient,
    name: Name,
    executor: Annotated[
        list[str], option("NAME", "An agent that its nodes offer. Repeatable.", "--executor -e")
    ],
    capability: Annotated[Texts, option("NAME", "A capability that they have. Repeatable.")] = None,
    repo: Annotated[
        Texts, option("PATTERN", "Repositories that they touch; any if absent. Repeatable.")
    ] = None,
    serves: Annotated[
        Texts, option("PROJECT", "A project that they serve; all if absent. Repeatable.")
    ] = None,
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


@app.command()
@with_client
async def delete(client: AsyncClient, name: Name) -> None:
    """Forget a pool. Subtasks that were planned for it still wait for its nodes."""
    show(await client.call(api.DeletePoolRequest(name=name)), f"Deleted {name}.")


def _row(pool: api.Pool) -> list[str]:
    listed = [", ".join(each) for each in (pool.executors, pool.capabilities, pool.repos, pool.projects)]
    return [pool.name, listed[0], listed[1], listed[2] or "any", listed[3] or "all"]
