"""Take work from a task board, OpenPR or GitHub."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from taskyard import AsyncClient
from taskyard._support.times import seconds
from taskyard.home import DEFAULT_ADDRESS, Home
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli import values
from taskyard_cli.connection import connect
from taskyard_cli.flags import WrongUsage, option, parsed
from taskyard_cli.task_flags import with_task_flags

if TYPE_CHECKING:
    from taskyard_integrations.bridge.tracker import Tracker

app = typer.Typer(help=f"{__doc__} The task flags apply to each task, and the tracker gives only its prompt.")

MaxOpen = Annotated[int, option("N", "The most tasks to have unfinished at once; 100 if absent.", low=1)]
Poll = Annotated[str, option("DURATION", "The time between looks at the tracker; 30s if absent.")]
RequestTimeout = Annotated[str, option("DURATION", "For each request to the tracker; 30s if absent.")]

_COLUMNS = ("todo", "backlog")


@app.command(help="Run the cards of a dsh-task-board.")
@with_task_flags
def board(
    spec: TaskSpec,
    url: Annotated[
        str, option("URL", "DSH's address; http://127.0.0.1:3080 if absent.")
    ] = "http://127.0.0.1:3080",
    column: Annotated[list[str] | None, option("NAME", "Take only todo, or only backlog.")] = None,
    max_open: MaxOpen = 100,
    poll: Poll = "30s",
    request_timeout: RequestTimeout = "30s",
) -> int:
    from taskyard_integrations.board.tracker import Board

    columns = values.split_commas(column) or _COLUMNS
    if not set(columns) <= set(_COLUMNS):
        raise WrongUsage("--column: choose todo or backlog")
    times = _seconds("--poll", poll), _seconds("--request-timeout", request_timeout)

    def tracker(client: AsyncClient) -> Board:
        return Board(url, f"{Home().get('address', DEFAULT_ADDRESS)}/{client.project}", columns, *times)

    return _serve(tracker, spec, max_open)


@app.command(help="Run the AI tasks of an OpenPR bot.")
@with_task_flags
def openpr(
    spec: TaskSpec,
    url: Annotated[str, option("URL", "The address of OpenPR's API.")],
    openpr_project: Annotated[str, option("ID", "The project's id in OpenPR.")],
    bot: Annotated[str, option("ID", "The bot's user id.")],
    listen: Annotated[
        str, option("HOST:PORT", "For dispatches; 127.0.0.1:7430 if absent.")
    ] = "127.0.0.1:7430",
    token_file: Annotated[Path | None, option("FILE", "The bot's token; $OPENPR_TOKEN if absent.")] = None,
    secret_file: Annotated[
        Path | None, option("FILE", "The webhook's secret; $OPENPR_WEBHOOK_SECRET if absent.")
    ] = None,
    max_open: MaxOpen = 100,
    poll: Poll = "30s",
    request_timeout: RequestTimeout = "30s",
) -> int:
    from taskyard_integrations.bridge.web import Secret
    from taskyard_integrations.openpr.tracker import OpenPr, Settings

    settings = Settings(
        url=url,
        project=openpr_project,
        bot=bot,
        token=Secret("OPENPR_TOKEN", "--token-file", token_file),
        secret=Secret("OPENPR_WEBHOOK_SECRET", "--secret-file", secret_file),
        listen=listen,
        poll=_seconds("--poll", poll),
        timeout=_seconds("--request-timeout", request_timeout),
    )
    return _serve(lambda client: OpenPr(client, settings), spec, max_open)


@app.command(help="Turn labelled GitHub issues into pull requests.")
@with_task_flags
def github(
    spec: TaskSpec,
    repository: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The repository on GitHub.")],
    url: Annotated[str, option("URL", "A GitHub Enterprise Server.")] = "https://github.com",
    token_file: Annotated[Path | None, option("FILE", "The token; $GITHUB_TOKEN if absent.")] = None,
    issue_label: Annotated[str, option("NAME", "It asks for a task; taskyard if absent.")] = "taskyard",
    pipeline_label: Annotated[
        str, option("NAME", "It asks for a pipeline; the issue label and :pipeline if absent.")
    ] = "",
    push_url: Annotated[str, option("URL", "Where to push, if not the repository's HTTPS URL.")] = "",
    allow_workflows: Annotated[
        bool, typer.Option("--allow-workflows", help="Also push commits that change .github/workflows.")
    ] = False,
    write_pause: Annotated[str, option("DURATION", "The time between writes; 1s if absent.")] = "1s",
    max_open: MaxOpen = 100,
    poll: Poll = "30s",
    request_timeout: RequestTimeout = "30s",
) -> int:
    from taskyard_integrations.bridge.web import Secret
    from taskyard_integrations.github.tracker import GitHub, Settings

    settings = Settings(
        url=url,
        repository=repository,
        token=Secret("GITHUB_TOKEN", "--token-file", token_file),
        label=issue_label,
        pipeline_label=pipeline_label or f"{issue_label}:pipeline",
        push_url=push_url,
        allow_workflows=allow_workflows,
        poll=_seconds("--poll", poll),
        timeout=_seconds("--request-timeout", request_timeout),
        write_pause=_seconds("--write-pause", write_pause),
    )
    return _serve(lambda client: GitHub(client, settings, spec), spec, max_open)


def _seconds(flag: str, text: str) -> float:
    if (length := seconds(parsed(flag, values.parse_duration, text))) <= 0:
        raise WrongUsage(f"{flag}: give a time above zero")
    return length


def _serve(tracker: Callable[[AsyncClient], "Tracker[Any]"], spec: TaskSpec, max_open: int) -> int:
    from taskyard_integrations.bridge.service import serve

    if not spec.executor:
        raise WrongUsage("Choose an executor with --executor: `taskyard nodes` lists them")
    if spec.idempotency_key:
        raise WrongUsage("A bridge gives each task a key of its own: leave --key out")
    client = connect()
    return 1 if serve(client, lambda: tracker(client), spec, max_open) else 0
