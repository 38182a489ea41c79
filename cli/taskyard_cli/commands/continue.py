"""Go on with a task in your own Codex, Claude Code or OpenCode.

It makes a worktree with the task's commit, and opens the task's conversation there, with your own login
and settings. That is outside the sandbox, so if the task changed config that runs programs, it shows the
change and asks first. Run again, it returns to the same worktree and conversation.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from taskyard import AsyncClient
from taskyard._git.command import is_sha
from taskyard._support.enums import UNFINISHED
from taskyard.checkout import Checkout
from taskyard.errors import failed_precondition, quoted
from taskyard.v1.task_pb2 import Task
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show, warn
from taskyard_cli.parsing.flags import option, switch, task_id_argument
from taskyard_cli.shared_flags import shared
from taskyard_cli.takeover import conversations, executing_config
from taskyard_cli.tasks.fetching import checkout_for, make_branch

_MOST_SHOWN = 200


@click.command("continue", help=__doc__)
@task_id_argument
@option("--dir folder", "FOLDER", "The new worktree, if not REPO-ID beside the repository.", default="")
@option("--branch", "NAME", "The branch to make, if not taskyard/ID.", default="")
@switch("--yes -y", "Go on even if the task changed config that runs programs.")
@switch("--print only_print", "Print the command that opens the conversation, and do not run it.")
def continue_task(task_id: str, folder: str, branch: str, yes: bool, only_print: bool) -> None:
    worktree, argv = _prepare(task_id=task_id, folder=folder, branch=branch, yes=yes)
    if only_print or shared.json or not (os.isatty(0) and os.isatty(1)):
        line = f"cd {shlex.quote(str(worktree))} && {shlex.join(argv)}"
        show({"worktree": str(worktree), "command": argv}, line)
        return
    os.chdir(worktree)
    os.execve(argv[0], argv, conversations.environment(worktree))


@with_client
async def _prepare(
    client: AsyncClient, task_id: str, folder: str, branch: str, yes: bool
) -> tuple[Path, list[str]]:
    task = await client.get(task_id)
    name = short(task.id)
    if not task.spec.repo:
        raise failed_precondition(f"Task {name} has no repository: go on with `taskyard amend {name} TEXT`")
    if task.spec.best_of and not task.candidates.winner_id:
        raise failed_precondition(
            f"Task {name} has no winner yet: continue a candidate from `taskyard compare {name}`, or pick one"
        )
    if not task.checkpoint.conversation_artifact_id:
        raise failed_precondition(
            f"Task {name} has saved no conversation: `taskyard fetch {name}` gets its commit, if it has one"
        )
    with TemporaryDirectory(prefix="taskyard-") as scratch:
        await client.download(
            task.checkpoint.conversation_artifact_id, saved := Path(scratch, "conversation")
        )
        if not (agent := conversations.agent_of(saved)):
            raise failed_precondition(
                f"Task {name} was not done by Codex, Claude Code or OpenCode: "
                f"`taskyard fetch {name}` gets its commit"
            )
        if not (program := shutil.which(agent)):
            raise failed_precondition(
                f"Task {name} was done by {agent}, which is not on your PATH: install it"
            )
        program = str(Path(program).absolute())
        if task.status in UNFINISHED:
            warn(f"Task {name} is not finished, and goes on apart from you: `taskyard cancel {name}` ends it")
        worktree = await _worktree(client, task, folder, branch or f"taskyard/{name}", yes)
        if task.HasField("question"):  # A CLI shows no more of it than a tool call that was cut short.
            note(f"Task {name} was waiting for an answer to: {task.question.text}")
        return worktree, [program, *conversations.hand_over(agent, program, saved, worktree, f"Task {name}")]


async def _worktree(client: AsyncClient, task: Task, folder: str, branch: str, yes: bool) -> Path:
    work = task.checkpoint if task.checkpoint.commit_sha else task.result
    checkout, commit = await checkout_for(task, Path.cwd()), work.commit_sha
    git = checkout.git
    if existing := await _checked_out_at(checkout, branch):
        if not (await git.resolve(commit) and await git.is_ancestor(commit, f"refs/heads/{branch}")):
            raise failed_precondition(
                f"The branch {quoted(branch)} is checked out in {existing} without the task's commit: "
                "choose another --branch and --dir"
            )
        if folder and Path(folder).expanduser().resolve() != existing:
            raise failed_precondition(
                f"The branch {quoted(branch)} is in {existing}: choose another --branch"
            )
        await _ask_about_config(checkout, task, commit, yes)
        return existing
    beside = checkout.top.with_name(f"{checkout.top.name}-{short(task.id)}")
    place = Path(folder).expanduser().resolve() if folder else beside
    if place.exists() and (not place.is_dir() or any(place.iterdir())):
        raise failed_precondition(f"{quoted(str(place), 200)} exists: choose another folder with --dir")
    await make_branch(client, checkout, branch, commit, work.bundle_artifact_id)
    await _ask_about_config(checkout, task, commit, yes)
    # --force takes the place of a worktree whose folder was deleted by hand.
    await git.run("worktree", "add", "--quiet", "--force", "--", place, branch)
    note(f"Made the worktree {place} on the branch {branch}. `git worktree remove` removes it.")
    return place


async def _checked_out_at(checkout: Checkout, branch: str) -> Path | None:
    place = None
    for line in await checkout.git.fields("worktree", "list", "--porcelain", "-z"):
        if line.startswith("worktree "):
            place = Path(line.removeprefix("worktree "))
        elif line == f"branch refs/heads/{branch}" and place and place.is_dir():
            return place.resolve()
    return None


async def _ask_about_config(checkout: Checkout, task: Task, commit: str, yes: bool) -> None:
    git, saved = checkout.git, task.checkpoint
    # The whole line of work counts, with the tasks that this one built on.
    start = saved.start_sha or task.result.line.start_sha or saved.base_sha
    start = (is_sha(start) and await git.resolve(start)) or "HEAD"
    if not (paths := await executing_config.changed(git, start, commit)):
        return
    note(f"Task {short(task.id)} changed config that can run programs as you, outside the sandbox:", "yellow")
    note(await executing_config.patch(git, start, commit, paths[:_MOST_SHOWN]))
    note(f"Changed: {', '.join(paths)}", "yellow")
    if yes:
        return
    if not (os.isatty(0) and sys.stderr.isatty()):
        raise failed_precondition("Nothing was opened: read the change above, and add --yes to go on")
    print("Open it anyway? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise failed_precondition(
            f"Nothing was opened: `taskyard diff {short(task.id)}` shows all of the work"
        )
