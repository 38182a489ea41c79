"""Take work from GitHub, Gitea or another tracker, and follow pull requests.

The task flags apply to each task, and the tracker gives only its prompt. Installed packages can add trackers.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from taskyard import AsyncClient
from taskyard.errors import TaskyardError, invalid
from taskyard.home import DEFAULT_HTTP_ADDRESS, Home
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.startup import wait_for_up
from taskyard_cli.credentials.bridge_token import bridge_token
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import PATH, SHARED_FLAGS, Bounded, Group, WrongUsage, option, parsed
from taskyard_cli.parsing.task_flags import with_task_flags
from taskyard_cli.shared_flags import shared
from taskyard_common.console import console_url
from taskyard_integrations.bridge.plugins import load_plugin, tracker_names
from taskyard_integrations.contract import BridgeContext, Flag, TrackerPlugin

# Keeps the names of a plug-in's values apart from those of the task flags.
_PREFIX = "tracker_"


class _Trackers(Group):
    """Loads only the plug-in that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return tracker_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in tracker_names():
            return None
        try:
            return _command(cmd_name, load_plugin(cmd_name))
        except TaskyardError as error:
            return _broken_command(cmd_name, error)


group = _Trackers("bridge", help=__doc__)


def _command(name: str, plugin: TrackerPlugin) -> click.Command:
    @click.command(name, help=plugin.summary, params=list(map(_parameter, plugin.flags)))
    @option(
        "--max-open",
        "N",
        "The most tasks to have unfinished at once; 100 if absent.",
        type=Bounded(1),
        default=100,
    )
    @option("--poll", "DURATION", "The time between looks at the tracker; 30s if absent.", default="30s")
    @option("--request-timeout", "DURATION", "For each request to the tracker; 30s if absent.", default="30s")
    @option("--console-url", "URL", "Where people open the console, for links; from the settings if absent.")
    @with_task_flags
    def command(spec: TaskSpec, max_open: int, poll: str, request_timeout: str, **typed: Any) -> int:
        from taskyard_integrations.bridge.http import base_url
        from taskyard_integrations.bridge.service import serve

        own = {flag.keyword: _value(flag, typed[_PREFIX + flag.keyword]) for flag in plugin.flags}
        interval, timeout = _duration("--poll", poll), _duration("--request-timeout", request_timeout)
        if plugin.needs_executor and not spec.executor:
            raise WrongUsage("Choose an executor with --executor: `taskyard nodes` lists them")
        if spec.idempotency_key:
            raise WrongUsage("A bridge gives each task a key of its own: leave --key out")
        console = base_url(typed["console_url"] or console_url(Home()) or f"http://{DEFAULT_HTTP_ADDRESS}")
        wait_for_up()
        client = AsyncClient(token=bridge_token(Home()), project=shared.project)
        context = BridgeContext(client, spec, interval.total_seconds(), timeout.total_seconds(), console)
        return 1 if serve(context.client, lambda: plugin.create(context, **own), spec, max_open) else 0

    command.params += SHARED_FLAGS
    spellings = Counter(["--help", *(each for param in command.params for each in param.opts)])
    if taken := [each for each, uses in spellings.items() if uses > 1]:
        raise invalid(f"The tracker {name} declares {taken[0]}, which is taken: its package must rename it")
    return command


def _broken_command(name: str, error: TaskyardError) -> click.Command:
    """Stands in for a plug-in that cannot be used, so that help still lists the others."""

    @click.command(
        name,
        help=error.message,
        short_help="Cannot be used: run it to see why.",
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    )
    def command() -> None:
        raise error

    return command


def _parameter(flag: Flag) -> click.Parameter:
    name = _PREFIX + flag.keyword
    if flag.type is bool:
        return click.Option([flag.name, name], help=flag.help, is_flag=True)
    kind = {int: int, Path: PATH}.get(flag.type, str)
    attributes: dict[str, Any] = {"metavar": flag.metavar, "help": flag.help, "type": kind}
    if not flag.name.startswith("--"):
        return click.Argument([name], nargs=-1 if flag.type is list else 1, required=True, **attributes)
    return click.Option([flag.name, name], multiple=flag.type is list, required=flag.required, **attributes)


def _value(flag: Flag, typed: Any) -> Any:
    if flag.type is timedelta and typed is not None:
        return _duration(flag.name, typed)
    if typed in (None, ()):
        return flag.default
    if flag.type is Path:  # No shell has seen the words that `up` runs.
        return typed.expanduser()
    items: Sequence[Any] = values.split_commas(typed) if flag.type is list else [typed]
    if flag.choices and not set(items) <= set(flag.choices):
        raise WrongUsage(f"{flag.name}: choose {' or '.join(flag.choices)}")
    return items if flag.type is list else typed


def _duration(flag: str, text: str) -> timedelta:
    length: timedelta = parsed(flag, values.parse_duration, text).ToTimedelta()
    if length <= timedelta(0):
        raise WrongUsage(f"{flag}: give a time above zero")
    return length
