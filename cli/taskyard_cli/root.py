"""Finds the command that was typed, and gives it the flags that all commands share."""

import importlib
from pathlib import Path
from typing import Any

import click

from taskyard_cli import completion
from taskyard_cli.parsing.flags import NON_EMPTY
from taskyard_cli.shared_flags import shared

_COMMANDS = Path(__file__).with_name("commands")

# Commands that are not named here are listed last.
_SECTIONS = {
    "Start": "up init console doctor env",
    "Submit work": "run submit pipeline schedule",
    "Look at a task": "get wait logs events explain diff fetch artifacts",
    "Act on a task": "cancel approve reject retry amend assign rebase merge",
    "Look at the project": "list status nodes deadletter export",
    "Connect other systems": "bridge mcp participant webhook",
    "Run one process": "scheduler gateway node runner",
}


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


class _Root(click.Group):
    """Imports only the module of the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.stem for module in _COMMANDS.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        members = vars(importlib.import_module(f"taskyard_cli.commands.{cmd_name}")).values()
        (command,) = (each for each in members if isinstance(each, click.Command) and each.name == cmd_name)
        return add_shared_flags(command)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # Click suggests only commands that are already loaded.
            raise click.NoSuchCommand(
                error.command_name, possibilities=self.list_commands(ctx), ctx=ctx
            ) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would turn it into an Abort, and print an empty line.
            return 130

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        import ast

        summaries = {
            name: (ast.get_docstring(ast.parse((_COMMANDS / f"{name}.py").read_bytes())) or "").split("\n")[0]
            for name in self.list_commands(ctx)
        }
        for title, names in sections(self.list_commands(ctx)).items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(11), summaries[name]) for name in names])


def sections(commands: list[str]) -> dict[str, list[str]]:
    """The commands' names under the headings of `taskyard --help`."""
    placed = {title: names.split() for title, names in _SECTIONS.items()}
    rest = [name for name in commands if not any(name in names for names in placed.values())]
    return placed | {"Manage": rest}


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from taskyard import __version__

        print(f"taskyard {__version__}")
        context.exit()


@click.group(cls=_Root, no_args_is_help=False, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Print the version.",
)
@completion.install_option
@completion.show_option
def taskyard() -> None:
    """Dispatch tasks to AI coding agents. Start with `taskyard up`."""


add_shared_flags(taskyard)


def dispatch(arguments: list[str]) -> int:
    status = taskyard.main(arguments or ["--help"], "taskyard", standalone_mode=False)
    return status if isinstance(status, int) else 0
