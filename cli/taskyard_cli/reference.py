"""The CLI's reference page, rendered from the commands' own help."""

import inspect
import re
from collections.abc import Iterator, Sequence

import click

from taskyard_cli.local.setup import with_init_flags
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.parsing.flags import SHARED_FLAGS, Bounded, Decorator
from taskyard_cli.parsing.task_flags import with_task_flags
from taskyard_cli.root import sections, taskyard

# Flags that several commands take are listed once, under these headings.
_FLAG_GROUPS = {"Task flags": with_task_flags, "Filters": with_filter_flags, "Setup flags": with_init_flags}
# A bound this large is only the size of the integer.
_UNBOUNDED = 2**31 - 1


def markdown() -> str:
    """Every command, with its arguments and flags, under headings of levels 2 and 3."""
    context = click.Context(taskyard)
    groups = {title: _flags_of(decorator) for title, decorator in _FLAG_GROUPS.items()}
    own = [flag for flag in taskyard.params if flag not in SHARED_FLAGS]
    blocks = ["## Shared flags", "Every command takes these, and `--help`:", _listed(SHARED_FLAGS)]
    blocks += ["`taskyard` by itself takes:", _listed(own)]
    for title, flags in groups.items():
        blocks += [f"### {title}", _listed(flags)]
    for title, names in sections(taskyard.list_commands(context)).items():
        blocks.append(f"## {title}")
        for name in names:
            command = taskyard.get_command(context, name)
            assert command
            blocks += [f"### {name}", *_described(context, command, name, groups)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _flags_of(decorator: Decorator) -> list[click.Parameter]:
    return click.command("flags")(decorator(lambda: None)).params


def _described(
    context: click.Context, command: click.Command, path: str, groups: dict[str, list[click.Parameter]]
) -> Iterator[str]:
    text = _prose(command.help or "")
    if isinstance(command, click.Group):
        yield text + " With no subcommand it lists." * command.invoke_without_command
        for name in command.list_commands(context):
            if subcommand := command.get_command(context, name):
                yield from _described(context, subcommand, f"{path} {name}", groups)
        return
    params = [each for each in command.params if each not in SHARED_FLAGS]
    for title, flags in groups.items():
        if (items := set(map(_item, flags))) <= set(map(_item, params)):
            params = [each for each in params if _item(each) not in items]
            text += f" Takes the [{title.lower()}](#{title.lower().replace(' ', '-')})."
    required = [_spelling(each) for each in params if isinstance(each, click.Argument) or each.required]
    yield f"`{' '.join(['taskyard', path, *required])}`: {text}"
    yield _listed(params)


def _listed(params: Sequence[click.Parameter]) -> str:
    return "\n".join(map(_item, params))


def _item(param: click.Parameter) -> str:
    assert isinstance(param, click.Option | click.Argument)
    text, kind = _prose(param.help or ""), param.type
    if isinstance(kind, Bounded) and kind.high < _UNBOUNDED:
        text += f" From {kind.low:,} to {kind.high:,}."
    return f"- `{_spelling(param)}`: {text}"


def _spelling(param: click.Parameter) -> str:
    if isinstance(param, click.Argument):
        return param.human_readable_name
    names = " / ".join(filter(None, [", ".join(param.opts), *param.secondary_opts]))
    return f"{names} {param.metavar}" if param.metavar else names


def _prose(text: str) -> str:
    """One paragraph, in which only code spans are Markdown."""
    parts = re.split("(`[^`]*`)", " ".join(inspect.cleandoc(text).split()))
    return "".join(part if part.startswith("`") else re.sub(r"([*<$\[])", r"\\\1", part) for part in parts)
