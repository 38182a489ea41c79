"""Create, list and configure projects."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.v1 import project_service_pb2 as api
from taskyard_cli.connection import with_client
from taskyard_cli.display import amount
from taskyard_cli.flags import WrongUsage, flag_group, list_by_default, option, parsed
from taskyard_cli.output import show, table
from taskyard_cli.values import parse_budget

app = typer.Typer(help=__doc__)


def _settings(
    weight: Annotated[float | None, option("N", "Its share of contested slots; 1 at first.")] = None,
    max_running: Annotated[int | None, option("N", "The most tasks at once; 0 for no cap.", low=0)] = None,
    daily_budget: Annotated[
        str | None, option("AMOUNT", "For each UTC day: 50usd, 2m (tokens), both, or 0 for none.")
    ] = None,
    guard_all: Annotated[bool | None, typer.Option(help="Pass every task through the prompt guard.")] = None,
) -> api.ProjectSettings:
    budget = parsed("--daily-budget", parse_budget, daily_budget)
    return api.ProjectSettings(
        weight=weight, max_running=max_running, daily_budget=budget, guard_all=guard_all
    )


with_settings = flag_group("settings", _settings)


@list_by_default(app)
@with_client
async def list_projects(client: AsyncClient) -> None:
    """List the projects that you can read."""
    found = [project async for project in client.pages(api.ListProjectsRequest(), "projects")]
    show(api.ListProjectsResponse(projects=found), lambda: _describe(found))


@app.command()
@with_settings
@with_client
async def create(
    client: AsyncClient,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Lower-case letters, digits and dashes.")],
    settings: api.ProjectSettings,
    workspace: Annotated[str, option("NAME", "The tenant that holds it.")] = "",
) -> None:
    """Make a project."""
    answer = await client.call(api.CreateProjectRequest(name=name, settings=settings, workspace=workspace))
    show(answer.project, f"Created {name}. Use it with --project {name}, or TASKYARD_PROJECT={name}.")


@app.command("set")
@with_settings
@with_client
async def set_settings(
    client: AsyncClient,
    settings: api.ProjectSettings,
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="The current project if absent.")] = "",
) -> None:
    """Change the settings that are given."""
    if not settings.ListFields():
        raise WrongUsage("Give a setting: --weight, --max-running, --daily-budget or --guard-all")
    project = (await client.call(api.UpdateProjectRequest(project=name, settings=settings))).project
    show(project, lambda: _describe([project]))


def _describe(projects: list[api.Project]) -> None:
    table(["name", "workspace", "weight", "max running", "daily budget", "guard"], map(_row, projects))


def _row(project: api.Project) -> list[object]:
    settings = project.settings
    return [
        project.name,
        project.workspace,
        f"{settings.weight or 1:g}",
        settings.max_running or "no cap",
        amount(settings.daily_budget) or "none",
        "all" if settings.guard_all else "automatic",
    ]
