"""The flags that set up tab completion."""

import os
import shlex
from pathlib import Path

import click

from taskyard_cli.parsing.flags import WrongUsage

# Where each shell's script goes, under the user's home.
_SCRIPTS = {
    "bash": ".bash_completions/taskyard.sh",
    "zsh": ".zfunc/_taskyard",
    "fish": ".config/fish/completions/taskyard.fish",
}


def _shell() -> str:
    if (shell := Path(os.environ.get("SHELL", "")).name) not in _SCRIPTS:
        raise WrongUsage("Completion is for bash, zsh and fish: set SHELL to the one that you use")
    return shell


def _script(context: click.Context, shell: str) -> str:
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    return completion(context.command, {}, "taskyard", "_TASKYARD_COMPLETE").source()


def _show(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        print(_script(context, _shell()))
        context.exit()


def _install(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if not asked or context.resilient_parsing:
        return
    file = Path.home() / _SCRIPTS[shell := _shell()]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(_script(context, shell) + "\n", encoding="utf-8")
    if shell == "bash":
        _add_line(Path.home() / ".bashrc", f"source {shlex.quote(str(file))}", unless=_SCRIPTS[shell])
    elif shell == "zsh":
        line = "fpath+=~/.zfunc; autoload -Uz compinit; compinit"
        _add_line(Path.home() / ".zshrc", line, unless=line)
    print(f"Installed {shell} completion in {file}. It works in new shells.")
    context.exit()


def _add_line(startup_file: Path, line: str, unless: str) -> None:
    with startup_file.open("a+b") as file:
        file.seek(0)
        if unless.encode() not in file.read():
            file.write(os.fsencode(f"\n{line}\n"))


install_option = click.option(
    "--install-completion",
    is_flag=True,
    expose_value=False,
    callback=_install,
    help="Set up tab completion for $SHELL: bash, zsh or fish.",
)
show_option = click.option(
    "--show-completion", is_flag=True, expose_value=False, callback=_show, help="Print the completion script."
)
