"""Finds the command that was typed, and gives it the flags that all commands share."""

import importlib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from taskyard_cli.flags import filled, shared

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


class _Root(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(module.stem for module in _COMMANDS.glob("[a-z]*.py"))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            return None
        app = importlib.import_module(f"taskyard_cli.commands.{cmd_name}").app
        app.rich_markup_mode, app._add_completion = None, False  # Plain help, and the root has completion.
        return _prepared(typer.main.get_command(app))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        self.commands = dict.fromkeys(self.list_commands(ctx), self)  # What "Did you mean" draws on.
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        import ast

        summaries = {
            name: (ast.get_docstring(ast.parse((_COMMANDS / f"{name}.py").read_bytes())) or "").split("\n")[0]
            for name in self.list_commands(ctx)
        }
        for title, names in [*_SECTIONS.items(), ("Manage", " ".join(summaries))]:
            if rows := [(name.ljust(11), summaries.pop(name)) for name in names.split() if name in summaries]:
                with formatter.section(title):
                    formatter.write_dl(rows)


class _Verbatim:
    """Passes on values that need no conversion. Typer would import pydantic for them, which takes 120 ms."""

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        declared = param.type_descriptor
        if value is None:
            return None
        if declared.parameter_info.parser is None:
            if declared.annotation is type(value) and (isinstance(value, str) or value is param.default):
                return value
            is_int = declared.annotation is int and not declared.is_ranged
            if is_int and isinstance(value, str) and value.isdecimal() and len(value) < 20:
                return int(value)
            if declared.annotation == list[str]:
                return list(value)
        param._runtime_param = None
        return param.get_runtime_param().coerce(value, param=param, ctx=ctx)


def _prepared(command: Any) -> Any:
    command.add_help_option = False  # The built-in one always imports pydantic.
    declared = {name for param in command.params for name in param.opts}
    command.params += [param for param in _shared_params() if param.opts[0] not in declared]
    for param in command.params:
        param._runtime_param = _Verbatim()
    for subcommand in getattr(command, "commands", {}).values():
        _prepared(subcommand)
    return command


def _shared_params() -> list[Any]:
    def set_json(value: bool) -> None:
        shared.json |= value

    def set_project(value: str | None) -> None:
        shared.project = filled(value) or shared.project

    def print_help(context: typer.Context, value: bool) -> None:
        if value and not context.resilient_parsing:
            print(context.get_help())
            raise typer.Exit

    holder = typer.Typer(add_completion=False)

    @holder.command()
    def flags(
        json: bool = typer.Option(False, "--json", help="Print JSON.", callback=set_json, expose_value=False),
        project: str | None = typer.Option(
            None, metavar="NAME", help="The project.", callback=set_project, expose_value=False
        ),
        help: bool = typer.Option(
            False, "--help", "-h", help="Print this.", callback=print_help, expose_value=False, is_eager=True
        ),
    ) -> None:
        pass

    return typer.main.get_command(holder).params


def _print_version(asked: bool) -> None:
    if asked:
        from taskyard import __version__

        print(f"taskyard {__version__}")
        raise typer.Exit


app = typer.Typer(cls=_Root, rich_markup_mode=None)


@app.callback()
def taskyard(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Dispatch tasks to AI coding agents. Start with `taskyard up`."""


def dispatch(arguments: list[str]) -> int:
    root = _prepared(typer.main.get_command(app))
    status = root.main(arguments or ["--help"], "taskyard", standalone_mode=False)
    return status if isinstance(status, int) else 0
