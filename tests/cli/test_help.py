"""Help, the reference that is made from it, and tab completion."""

import re
import subprocess
import sys

import click
import pytest

from taskyard_cli.reference import markdown
from taskyard_cli.root import taskyard
from tests.cli.shell import only_line


def commands(group=taskyard, path="taskyard"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_the_reference_explains_every_command_and_flag():
    page = markdown()
    for path, command in commands():
        assert command.help and re.search(rf"^`{path}[ `]", page, re.MULTILINE), path
        for param in command.params:
            spelling = param.metavar if isinstance(param, click.Argument) else param.opts[0]
            assert param.help and f"- `{spelling}" in page, (path, param.name)


def test_the_reference_lists_shared_flags_once():
    page = markdown()
    assert [page.count(f"- `{flag}") for flag in ("--concurrency-key", "--since", "--json")] == [1, 1, 1]


@pytest.mark.parametrize("arguments", [["list", "--limit", "5"], ["run", "-e", "echo", "Hello"]])
def test_a_client_command_does_not_load_the_servers_libraries(member, arguments):
    member.command = [sys.executable, "-X", "importtime", "-m", "taskyard_cli"]
    loaded = set(re.findall(r"\| +(\w+)$", member.run(*arguments).stderr, re.MULTILINE))
    assert "grpc" in loaded
    assert not loaded & {"pydantic", "sqlalchemy", "structlog", "httpx"}


def test_completion_is_installed_once_and_works(shell):
    program = shell.folder / "taskyard"
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -m taskyard_cli "$@"\n')
    program.chmod(0o755)
    shell.env |= {"SHELL": "/bin/bash", "PATH": f"{shell.folder}:{shell.env['PATH']}"}
    shell.run("--install-completion")
    shell.run("--install-completion")
    assert (shell.folder / ".bashrc").read_text().count("source") == 1
    tab = ". ~/.bashrc; COMP_WORDS=(taskyard nodes dr) COMP_CWORD=2 ; _taskyard_completion taskyard"
    offered = subprocess.check_output(["bash", "-c", f"{tab}; echo $COMPREPLY"], env=shell.env, text=True)
    assert offered == "drain\n"


def test_completion_for_an_unknown_shell_is_refused(shell):
    shell.env["SHELL"] = "/bin/tcsh"
    assert "bash, zsh and fish" in only_line(shell.run("--show-completion", status=2))
