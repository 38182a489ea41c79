"""Short forms of Click's decorators, and the arguments and flags that many commands have."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from taskyard_cli.shared_flags import shared

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]


class WrongUsage(click.ClickException):
    """The command line is at fault, not the request."""

    exit_code = 2


class Bounded(click.ParamType[int, Any]):
    name = "integer"

    def __init__(self, low: int, high: int = 2**31 - 1) -> None:
        self.low, self.high = low, high

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not self.low <= (number := click.INT.convert(value, param, ctx)) <= self.high:
            self.fail(f"give a number from {self.low:,} to {self.high:,}", param, ctx)
        return number


class _NonEmpty(click.ParamType[str, str]):
    """For a flag whose absence means "any": `--commit "$SHA"` with an unset variable must be refused."""

    name = "text"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value or self.fail("it is empty: give it a value, or leave the flag out", param, ctx)


NON_EMPTY = _NonEmpty()
PATH = click.Path(path_type=Path, readable=False)


def argument(name: str, metavar: str, text: str, **attributes: Any) -> Decorator:
    return click.argument(name, metavar=metavar, help=text, **attributes)


def option(names: str, metavar: str, text: str, **attributes: Any) -> Decorator:
    """A flag with a value. `names` has its spellings, and the parameter's name if that differs."""
    return click.option(*names.split(), metavar=metavar, help=text, **attributes)


def switch(names: str, text: str) -> Decorator:
    """A flag with no value. A pair such as `--pause/--resume` gives None if neither is typed."""
    return click.option(*names.split(), help=text, is_flag=True, default=None if "/" in names else False)


task_id_argument = argument("task_id", "ID", "A task's id, or a unique prefix of it.")
task_ids_argument = argument("task_ids", "ID...", "Ids, or unique prefixes of them.", nargs=-1, required=True)
reason_option = option("--reason", "TEXT", "Why, for the record.", default="")
budget_option = option("--budget", "AMOUNT", "A limit for all attempts: 5usd, 200k (tokens) or both.")
follow_option = switch("--follow -f", "Keep printing as more arrives.")


def _remember(_: click.Context, flag: click.Parameter, value: object) -> None:
    """A shared flag may come before or after a command's name, so an absent one changes nothing."""
    if value:
        setattr(shared, flag.opts[0].removeprefix("--"), value)


SHARED_FLAGS = [
    click.Option(["--json"], is_flag=True, help="Print JSON.", expose_value=False, callback=_remember),
    click.Option(
        ["--project"],
        metavar="NAME",
        type=NON_EMPTY,
        help="The project; $TASKYARD_PROJECT, or the token's own, if absent.",
        expose_value=False,
        callback=_remember,
    ),
]


def add_shared_flags(command: click.Command) -> click.Command:
    """Also to its subcommands. A command's own flag of the same name wins."""
    declared = {name for param in command.params for name in param.opts}
    command.params += [flag for flag in SHARED_FLAGS if flag.opts[0] not in declared]
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        add_shared_flags(subcommand)
    return command


def flag_group(name: str, build: Callback, *flags: Decorator) -> Decorator:
    """A decorator that adds `flags` to a command, which gets what `build` makes of them as `name`."""

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def with_built(**values: Any) -> Any:
            built = build(**{each: values.pop(each) for each in inspect.signature(build).parameters})
            return callback(**values, **{name: built})

        decorated: Callback = with_built
        for flag in reversed(flags):
            decorated = flag(decorated)
        return decorated

    return decorate


def parsed(flag: str, parse: Callable[[Any], Any], text: str | Sequence[str] | None) -> Any:
    """A flag's value as `parse` reads it, or None if the flag is absent. `parse` raises ValueError."""
    try:
        return None if text in (None, ()) else parse(text)
    except ValueError as error:
        raise WrongUsage(f"{flag}: {error}") from None


def _refuse_repeats(command: click.Command, name: str | None, ctx: click.Context, args: list[str]) -> None:
    """Click would keep the last value. `ctx` is the command's own or its group's."""
    if ctx.resilient_parsing:  # A shell is completing the line.
        return
    parent = ctx.parent if ctx.command is command else ctx
    context = click.Context(command, parent, name, resilient_parsing=True, **command.context_settings)
    seen = ctx.meta.setdefault(__name__, set())  # A shared flag may also have come before the name.
    for flag in command.make_parser(context).parse_args(list(args))[2]:
        if isinstance(flag, click.Option) and not (flag.is_flag or flag.multiple):
            if flag in seen:
                raise click.UsageError(f"{flag.opts[0]} takes one value, but is given twice", context)
            seen.add(flag)


class Group(click.Group):
    """Lists its subcommands in the order of their definition, and treats a missing one as wrong usage."""

    def __init__(self, name: str, **attributes: Any) -> None:
        super().__init__(name, no_args_is_help=False, **attributes)

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.short_help = cmd.get_short_help_str(limit=200)  # Wrapped in the list, where Click would cut it.
        super().add_command(cmd, name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.parent is None:
            _refuse_repeats(self, ctx.info_name, ctx, args)
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            name, command, rest = super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # Click suggests only commands that are already loaded.
            raise click.NoSuchCommand(
                error.command_name, possibilities=self.list_commands(ctx), ctx=ctx
            ) from None
        if command:
            _refuse_repeats(command, name, ctx, rest)
        return name, command, rest


def list_by_default(group: Group) -> Callable[[Callback], click.Command]:
    """A decorator for a group's `list`, which also runs, with its flags, when no subcommand is named."""

    def decorate(callback: Callback) -> click.Command:
        def list_unless_another(**values: Any) -> Any:
            context = click.get_current_context()
            if context.invoked_subcommand is None:
                return callback(**values)
            # Ignoring the flags would widen `deadletter --executor codex requeue --all` to every task.
            if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in values):
                raise WrongUsage(f"Put the flags after `{context.invoked_subcommand}`")
            return None

        command = group.command("list")(callback)
        group.params, group.callback = list(command.params), list_unless_another
        group.invoke_without_command, group.subcommand_metavar = True, "[COMMAND [ARGS]...]"
        return command

    return decorate
