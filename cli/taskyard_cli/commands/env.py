"""Prepare what a repository's tasks get, and run its checks with no agent.

Exits 1 if the setup or a check fails.
"""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from taskyard import AsyncClient
from taskyard._git.command import is_url
from taskyard._support.protojson import to_dict
from taskyard._support.times import seconds
from taskyard.checkout import Checkout
from taskyard.errors import failed_precondition, not_found, quoted
from taskyard.home import Home
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.local.shell import run_shell
from taskyard_cli.output.printing import fields, note, one_line, print_json, say, show, warn
from taskyard_cli.output.transcript import Transcript
from taskyard_cli.parsing.flags import NON_EMPTY, PATH, WrongUsage, option, switch
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.following import Follower
from taskyard_cli.tasks.submission import submit_one
from taskyard_common.pipelines import ENV_EXECUTOR
from taskyard_node.contract import AttemptFailed
from taskyard_node.diagnostics.local_environment import LocalEnvironment, open_local_environment
from taskyard_node.environment.description import as_lines, checks_to_try, describe
from taskyard_node.environment.detect import recipe_for, suggested_checks
from taskyard_node.environment.rules import RULES_FILE, Rules, to_toml
from taskyard_node.environment.source.snapshot import GitSnapshot


@click.command(help=__doc__)
@option("--repo", "PATH|URL", "The repository. The default is the one here.", type=NON_EMPTY, default=".")
@option("--ref", "REF", "The branch, tag or commit. The default is HEAD.", type=NON_EMPTY)
@option("--verify", "CMD", "A check in place of its own. Repeatable.", multiple=True)
@switch("--shell", "Open a shell there, as an agent has.")
@switch("--write", f"Save what is detected as {RULES_FILE}.")
@switch("--fresh", "Run the setup again, also for later tasks.")
@option("--node", "NODE", "Do it on this node, as a task.", type=NON_EMPTY)
@option("--config --node-config", "FILE", "The node's config.", type=PATH)
@option("--state-dir", "DIR", "The node's state folder.", type=PATH)
def env(
    repo: str,
    ref: str | None,
    verify: Sequence[str],
    shell: bool,
    write: bool,
    fresh: bool,
    node: str | None,
    config: Path | None,
    state_dir: Path | None,
) -> int:
    if write and (shell or fresh or is_url(repo)):
        raise WrongUsage("--write saves a file in a local checkout and runs nothing: give it by itself")
    if node:
        if shell or write or fresh:
            raise WrongUsage("--shell, --write and --fresh work on this machine only: leave out --node")
        spec = TaskSpec(executor=ENV_EXECUTOR, prompt="Check the environment", max_attempts=1)
        spec.MergeFrom(TaskSpec(repo=repo, ref=ref or "", verify=verify, node=node))
        return int(_on_node(spec=spec))

    async def run() -> int:
        spec, checkout = await _starting_point(repo, ref or "", is_quiet=write)
        if checkout and write:
            return await _write(checkout, spec.ref, verify)
        home, transcript = Home(), Transcript(sys.stderr, brief=False)
        project = shared.project or home.get("project") or "default"
        async with open_local_environment(home, config, state_dir, project, spec, transcript.add) as local:
            if fresh:
                local.forget()
            if not shell:
                return await _check(local, verify, transcript)
            async with local.as_agent() as confinement:
                transcript.end_line()
                note(
                    f"This is a checkout of {local.workdir.began[:12]}. What you change here is not kept.",
                    "dim",
                )
                return await run_shell(confinement)

    return asyncio.run(run())


@with_client
async def _on_node(client: AsyncClient, spec: TaskSpec) -> int:
    task = await submit_one(client, spec)
    return await Follower(client, task.id, with_transcript=True).follow()


async def _starting_point(repo: str, ref: str, is_quiet: bool) -> tuple[TaskSpec, Checkout | None]:
    if is_url(repo):
        return TaskSpec(repo=repo, ref=ref), None
    checkout = await Checkout.around(Path(repo).expanduser().absolute())
    if not (commit := await checkout.git.resolve(ref or "HEAD")):
        raise not_found(f"{checkout} has no commit {quoted(ref or 'HEAD')}: commit first, or check the name")
    if not (is_quiet or ref or checkout.bare) and await checkout.git.run(
        "status", "--porcelain", "--", RULES_FILE
    ):
        warn(f"{RULES_FILE} has uncommitted changes, which neither tasks nor this command see: commit it")
    return TaskSpec(repo=str(checkout.top), ref=commit), checkout


async def _write(checkout: Checkout, commit: str, verify: Sequence[str]) -> int:
    snapshot, file = GitSnapshot(checkout.git, commit), checkout.top / RULES_FILE
    if checkout.bare:
        raise failed_precondition(f"{checkout} is a bare repository: run this in a clone")
    try:
        text = to_toml(recipe_for(Rules(), snapshot), verify or suggested_checks(snapshot))
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        raise failed_precondition(f"{file} exists: edit it, or delete it and run this again") from None
    except AttemptFailed as failed:
        raise failed_precondition(failed.failure.message) from None
    show({"path": str(file), "text": text}, f"Wrote {file}. Tasks use it once it is committed.")
    return 0


async def _check(local: LocalEnvironment, verify: Sequence[str], transcript: Transcript) -> int:
    checks = await checks_to_try(local.preparer, verify)
    are_guessed = not (verify or local.preparer.plan.rules.verify)
    facts = describe(local.preparer, local.workdir, checks)
    if not shared.json:
        fields(as_lines(facts))
        sys.stdout.flush()
    try:
        ran, setup = await local.check(checks)
    finally:
        transcript.end_line()
    passed = not setup and not any(each.exit_code for each in ran)
    if shared.json:
        runs = [to_dict(each) for each in (*filter(None, [setup]), *ran)]
        print_json({"ok": passed, **facts, "runs": runs, "notes": local.terminal.notes})
        return int(not passed)
    for each in (*filter(None, [setup]), *ran):
        word, style = ("failed", "red") if each.exit_code else ("passed", "green")
        say(f"{word}  {one_line(each.command)}  ({seconds(each.duration):.1f} s)", style)
    if are_guessed and checks:
        note("Tasks run such a check only with --verify, or after `taskyard env --write` and a commit")
    elif not checks:
        note(f"It has no checks: give --verify, or list them under `verify` in {RULES_FILE}")
    return int(not passed)
