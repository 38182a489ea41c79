"""Print a task's change as a patch.

In a pipe the patch is exact, for `git apply`. With --json it prints the task's result.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from taskyard import AsyncClient
from taskyard._git.command import Git
from taskyard.errors import failed_precondition
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, print_json, say
from taskyard_cli.parsing.flags import switch, task_id_argument
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.picking import require_pick

_STYLES = {"diff ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan", "+": "green", "-": "red"}


@click.command(help=__doc__)
@task_id_argument
@switch("--stat", "Print only the files and their line counts.")
@switch("--all whole", "Print the whole line of work, with what it follows, depends on or merged.")
@with_client
async def diff(client: AsyncClient, task_id: str, stat: bool, whole: bool) -> None:
    task = await client.get(task_id)
    name = short(task.id)
    if not task.spec.repo:
        raise failed_precondition(
            f"Task {name} has no repository, and so no patch: see `taskyard artifacts {name}`"
        )
    require_pick(task)
    if not task.result.commit_sha:
        raise failed_precondition(
            f"Task {name} has made no commit: `taskyard get {name}` shows where it stands"
        )
    if shared.json:
        print_json(task.result)
        return
    patch_id, line = task.result.patch_artifact_id, task.result.line
    if whole and task.result.HasField("line"):
        patch_id = line.patch_artifact_id
    elif whole and (task.spec.follows or task.spec.after):
        raise failed_precondition(
            f"The node of task {name} kept only its own change: `taskyard fetch {name}` brings it all"
        )
    elif line.patch_artifact_id not in ("", patch_id):
        note(f"This is the change of task {name} alone. With --all you see the whole line of work.")
    if not patch_id:
        note(f"Task {name} changed no files.")
    else:
        with TemporaryDirectory(prefix="taskyard-") as scratch:
            patch = Path(scratch, "changes.patch")
            await client.download(patch_id, patch)
            await _print_statistics(patch) if stat else _print_patch(patch)


async def _print_statistics(patch: Path) -> None:
    git = Git.isolated(patch.parent).with_env(GIT_CEILING_DIRECTORIES=patch.parent.parent)
    say(await git.with_config([("core.quotePath", "false")]).text("apply", "--stat", patch))


def _print_patch(patch: Path) -> None:
    with patch.open("rb") as file:
        if not sys.stdout.isatty():
            shutil.copyfileobj(file, sys.stdout.buffer)
            return
        for raw in file:
            # `say` drops colour codes, but whoever reviews a patch must see that they are in it.
            line = raw.removesuffix(b"\n").decode(errors="backslashreplace").replace("\x1b", "\\x1b")
            say(line, next((style for start, style in _STYLES.items() if line.startswith(start)), ""))
