"""A flag that takes one value and is given twice is an error."""

import click
import pytest

from taskyard_cli.root import dispatch, taskyard
from taskyard_cli.shared_flags import shared
from tests.cli.shell import only_line


def commands(command=taskyard, path=()):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


def test_every_command_refuses_each_such_flag(monkeypatch):
    monkeypatch.setattr(shared, "project", None)
    lines = [
        (flag.opts[0], [*path, flag.opts[0], "1", flag.opts[-1], "2", "--help"])
        for path, command in commands()
        for flag in command.params
        if isinstance(flag, click.Option) and not (flag.is_flag or flag.multiple)
    ]
    assert len(lines) > 200
    for name, line in lines:
        with pytest.raises(click.UsageError, match=f"{name} takes one value"):
            dispatch(line)


@pytest.mark.parametrize(
    ("line", "flag"), [("run --repo A go --repo=B", "--repo"), ("--project a list --project b", "--project")]
)
def test_the_refusal_is_one_line(shell, line, flag):
    assert f"{flag} takes one value, but is given twice" in only_line(shell.run(*line.split(), status=2))


@pytest.mark.parametrize(
    "line",
    [
        "run --label a=1 --label b=2 --json --json --help",
        "run --help --repo A --verify --repo -- --repo B",
        "--project a token create --project b --project c --help",
    ],
)
def test_repeatable_flags_switches_and_values_are_not_repeats(shell, line):
    assert "Usage:" in shell.run(*line.split()).stdout
