"""Finds the command that was typed, and gives it the flags that all commands share."""

import importlib
from pathlib import Path
from typing import Any

import click

from taskyard_cli import completion
from taskyard_cli.parsing.flags import Group, add_shared_flags

_COMMANDS = Path(__file__).with_name("commands")

# Commands that are not named here are listed last.
_SECTIONS = {
    "Start": "up init login console doctor env",
    "Submit work": "run submit pipeline schedule",
    "Look at a task": "get wait logs events explain diff compare line fetch artifacts",
    "Act on a task": "cancel approve reject retry amend continue answer pick assign rebase merge pr dismiss",
    "Look at the project": "inbox list status nodes deadletter export",
    "Connect other systems": "bridge mcp notify participant webhook",
    "Run one process": "scheduler gateway node runner",
}


class _Root(Group):
    """Imports only the module of the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.stem for module in _COMMANDS.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        members = vars(importlib.import_module(f"taskyard_cli.commands.{cmd_name}")).values()
        (command,) = (each for each in members if isinstance(each, click.Command) and each.name == cmd_name)
        return add_shared_flags(command)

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


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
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
