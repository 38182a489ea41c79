"""Take work from a task board, OpenPR or GitHub."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from taskyard import AsyncClient
from taskyard._support.times import seconds
from taskyard.home import DEFAULT_ADDRESS, Home
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import connect
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import PATH, Bounded, Group, WrongUsage, argument, option, parsed, switch
from taskyard_cli.parsing.task_flags import with_task_flags

if TYPE_CHECKING:
    from taskyard_integrations.contract import Tracker

group = Group(
    "bridge", help=f"{__doc__} The task flags apply to each task, and the tracker gives only its prompt."
)

max_open_option = option(
    "--max-open",
    "N",
    "The most tasks to have unfinished at once; 100 if absent.",
    type=Bounded(1),
    default=100,
)
poll_option = option(
    "--poll", "DURATION", "The time between looks at the tracker; 30s if absent.", default="30s"
)
request_timeout_option = option(
    "--request-timeout", "DURATION", "For each request to the tracker; 30s if absent.", default="30s"
)

_COLUMNS = ("todo", "backlog")


@group.command(help="Run the cards of a dsh-task-board.")
@option("--url", "URL", "DSH's address; http://127.0.0.1:3080 if absent.", default="http://127.0.0.1:3080")
@option("--column", "NAME", "Take only todo, or only backlog.", multiple=True)
@max_open_option
@poll_option
@request_timeout_option
@with_task_flags
def board(
    spec: TaskSpec, url: str, column: Sequence[str], max_open: int, poll: str, request_timeout: str
) -> int:
    from taskyard_integrations.board.tracker import Board

    columns = values.split_commas(column) or _COLUMNS
    if not set(columns) <= set(_COLUMNS):
        raise WrongUsage("--column: choose todo or backlog")
    times = _seconds("--poll", poll), _seconds("--request-timeout", request_timeout)

    def tracker(client: AsyncClient) -> Board:
        return Board(url, f"{Home().get('address', DEFAULT_ADDRESS)}/{client.project}", columns, *times)

    return _serve(tracker, spec, max_open)


@group.command(help="Run the AI tasks of an OpenPR bot.")
@option("--url", "URL", "The address of OpenPR's API.", required=True)
@option("--openpr-project", "ID", "The project's id in OpenPR.", required=True)
@option("--bot", "ID", "The bot's user id.", required=True)
@option("--listen", "HOST:PORT", "For dispatches; 127.0.0.1:7430 if absent.", default="127.0.0.1:7430")
@option("--token-file", "FILE", "The bot's token; $OPENPR_TOKEN if absent.", type=PATH)
@option("--secret-file", "FILE", "The webhook's secret; $OPENPR_WEBHOOK_SECRET if absent.", type=PATH)
@max_open_option
@poll_option
@request_timeout_option
@with_task_flags
def openpr(
    spec: TaskSpec,
    url: str,
    openpr_project: str,
    bot: str,
    listen: str,
    token_file: Path | None,
    secret_file: Path | None,
    max_open: int,
    poll: str,
    request_timeout: str,
) -> int:
    from taskyard_integrations.bridge.http import Secret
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


@group.command(help="Turn labelled GitHub issues into pull requests.")
@argument("repository", "OWNER/NAME", "The repository on GitHub.")
@option("--url", "URL", "A GitHub Enterprise Server.", default="https://github.com")
@option("--token-file", "FILE", "The token; $GITHUB_TOKEN if absent.", type=PATH)
@option("--issue-label", "NAME", "It asks for a task; taskyard if absent.", default="taskyard")
@option(
    "--pipeline-label", "NAME", "It asks for a pipeline; the issue label and :pipeline if absent.", default=""
)
@option("--push-url", "URL", "Where to push, if not the repository's HTTPS URL.", default="")
@switch("--allow-workflows", "Also push commits that change .github/workflows.")
@option("--write-pause", "DURATION", "The time between writes; 1s if absent.", default="1s")
@max_open_option
@poll_option
@request_timeout_option
@with_task_flags
def github(
    spec: TaskSpec,
    repository: str,
    url: str,
    token_file: Path | None,
    issue_label: str,
    pipeline_label: str,
    push_url: str,
    allow_workflows: bool,
    write_pause: str,
    max_open: int,
    poll: str,
    request_timeout: str,
) -> int:
    from taskyard_integrations.bridge.http import Secret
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
