"""Create, list and configure projects."""

from taskyard import AsyncClient
from taskyard.v1 import project_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import amount
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.flags import (
    Bounded,
    Group,
    WrongUsage,
    argument,
    flag_group,
    list_by_default,
    option,
    parsed,
    switch,
)
from taskyard_cli.parsing.values import parse_budget

group = Group("project", help=__doc__)


def _settings(
    weight: float | None, max_running: int | None, daily_budget: str | None, guard_all: bool | None
) -> api.ProjectSettings:
    budget = parsed("--daily-budget", parse_budget, daily_budget)
    return api.ProjectSettings(
        weight=weight, max_running=max_running, daily_budget=budget, guard_all=guard_all
    )


with_settings = flag_group(
    "settings",
    _settings,
    option("--weight", "N", "Its share of contested slots; 1 at first.", type=float),
    option("--max-running", "N", "The most tasks at once; 0 for no cap.", type=Bounded(0)),
    option("--daily-budget", "AMOUNT", "For each UTC day: 50usd, 2m (tokens), both, or 0 for none."),
    switch("--guard-all/--no-guard-all", "Pass every task through the prompt guard."),
)


@list_by_default(group)
@with_client
async def list_projects(client: AsyncClient) -> None:
    """List the projects that you can read."""
    found = [project async for project in client.pages(api.ListProjectsRequest(), "projects")]
    show(api.ListProjectsResponse(projects=found), lambda: _describe(found))


@group.command()
@argument("name", "NAME", "Lower-case letters, digits and dashes.")
@option("--workspace", "NAME", "The tenant that holds it.", default="")
@with_settings
@with_client
async def create(client: AsyncClient, name: str, settings: api.ProjectSettings, workspace: str) -> None:
    """Make a project."""
    answer = await client.call(api.CreateProjectRequest(name=name, settings=settings, workspace=workspace))
    show(answer.project, f"Created {name}. Use it with --project {name}, or TASKYARD_PROJECT={name}.")


@group.command("set")
@argument("name", "[NAME]", "The current project if absent.", default="")
@with_settings
@with_client
async def set_settings(client: AsyncClient, settings: api.ProjectSettings, name: str) -> None:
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
