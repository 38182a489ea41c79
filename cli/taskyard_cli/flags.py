"""What commands declare their arguments with."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

Command = Callable[..., Any]


def option(metavar: str, text: str, names: str = "", low: int | None = None, high: int = 2**31 - 1) -> Any:
    """A flag with a value. `names` replace its default name. With `low`, it is a bounded number."""

    def check(number: int | None) -> int | None:
        if number is not None and low is not None and not low <= number <= high:
            raise typer.BadParameter(f"give a number from {low:,} to {high:,}")
        return number

    bounds = None if low is None else check
    return typer.Option(*names.split(), metavar=metavar, help=text, callback=bounds, show_default=False)


def filled(text: str | None) -> str | None:
    """`--commit "$SHA"` with no SHA must not mean "any commit"."""
    if text == "":
        raise typer.BadParameter("it is empty: give it a value, or leave the flag out")
    return text


def filled_option(metavar: str, text: str) -> Any:
    """A flag that may be absent, but not empty."""
    return typer.Option(metavar=metavar, help=text, callback=filled, show_default=False)


TaskId = Annotated[str, typer.Argument(metavar="ID", help="A task's id, or a unique prefix of it.")]
TaskIds = Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, or unique prefixes of them.")]
Reason = Annotated[str, option("TEXT", "Why, for the record.")]
BudgetFlag = Annotated[str | None, option("AMOUNT", "A limit for all attempts: 5usd, 200k (tokens) or both.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing as more arrives.")]


class _Shared:
    """The values of the flags that every command takes."""

    json = False
    project: str | None = None


shared = _Shared()


class WrongUsage(typer.TyperException):
    """The command line is at fault, not the request."""

    exit_code = 2


def flag_group(name: str, build: Command) -> Callable[[Command], Command]:
    """A decorator that gives a command the flags of `build`, and passes what that returns as `name`."""
    flags = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(*arguments: Any, **values: Any) -> Any:
            built = build(**{flag: values.pop(flag) for flag in flags})
            return command(*arguments, **values, **{name: built})

        return replace_parameter(with_flags, name, *flags.values())

    return decorate


def replace_parameter(wrapper: Command, name: str, *others: inspect.Parameter) -> Command:
    """Make Typer see `others` where the function that `wrapper` wraps has the parameter `name`."""
    own = inspect.signature(wrapper).parameters.values()
    return _declare(wrapper, [new for old in own for new in (others if old.name == name else [old])])


def _declare(wrapper: Command, parameters: list[inspect.Parameter]) -> Command:
    by_keyword = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    wrapper.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def parsed(flag: str, parse: Callable[[Any], Any], text: str | list[str] | None) -> Any:
    """A flag's value as `parse` reads it, or None if the flag is absent. `parse` raises ValueError."""
    try:
        return None if text in (None, []) else parse(text)
    except ValueError as error:
        raise WrongUsage(f"{flag}: {error}") from None


def list_by_default(app: typer.Typer) -> Callable[[Command], Command]:
    """A decorator for a group's `list`, which also runs, with its flags, when no subcommand is named."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def unless_another(context: typer.Context, **values: Any) -> Any:
            if context.invoked_subcommand is None:
                return command(**values)
            # Dropping them would widen `deadletter --executor codex requeue --all` to every task.
            if any(value not in (own[name].default, []) for name, value in values.items()):
                raise WrongUsage(f"Put the flags after `{context.invoked_subcommand}`")
            return None

        own = inspect.signature(command).parameters
        context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
        _declare(unless_another, [context, *own.values()])
        app.callback(invoke_without_command=True, help=app.info.help)(unless_another)
        return app.command("list")(command)

    return decorate
