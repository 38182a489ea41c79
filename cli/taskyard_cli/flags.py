"""What commands declare their arguments with."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

Command = Callable[..., Any]

TaskId = Annotated[str, typer.Argument(metavar="ID", help="A task's id, or a unique prefix of it.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]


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
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for own in inspect.signature(wrapper).parameters.values()
        for parameter in (others if own.name == name else [own])
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def parsed(flag: str, parse: Callable[[str], Any], text: str | None) -> Any:
    """A flag's value as `parse` reads it, or None if the flag is absent. `parse` raises ValueError."""
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise WrongUsage(f"{flag}: {error}") from None
