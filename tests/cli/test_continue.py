"""`taskyard continue`, with the real CLIs on a terminal."""

import json
import os
import re
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from taskyard import TaskSpec
from taskyard._git.command import Git
from taskyard_cli.takeover import executing_config
from tests.cli.shell import TASKYARD, Job
from tests.node.agents import markers
from tests.support.agents import CLIS, executor_config, toml
from tests.support.model_server import ModelServer, say, shell
from tests.support.programs import need
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.waiting import PATIENCE, until


async def finished_task(tenant, client, model, repo, kind, command):
    model.on("Write the note", shell(command), say("Pelican."))
    tenant.start_node(f"repos = {toml([str(repo)])}\n" + executor_config(kind, model))
    task = await client.submit(TaskSpec(executor=kind, prompt="Write the note", repo=str(repo)))
    task = await client.wait(task.id)
    assert task.result.output == "Pelican.", task.failure
    return task


def users_environment(tenant, model, kind, home, trusted):
    home.mkdir()
    env = tenant.yard.env | markers.environment(kind, model, home)
    projects = {str(each): {"hasTrustDialogAccepted": True} for each in trusted}
    write_files(home, {".claude.json": json.dumps({"hasCompletedOnboarding": True, "projects": projects})})
    if kind == "codex":
        with (home / ".codex/config.toml").open("a") as file:
            file.writelines(f'projects."{each}".trust_level = "trusted"\n' for each in trusted)
    path = os.pathsep.join([str(Path(need(kind)).parent), env["PATH"]])
    return env | {"PATH": path, "TERM": "xterm-256color", "TASKYARD_PROJECT": tenant.project}


@contextmanager
def terminal(env, repo, *arguments):
    job = Job([*TASKYARD, "continue", *arguments], env, repo, terminal=True)
    try:
        yield job
    finally:
        print(re.sub(r"\x1b\[[\d;?<>=]* ?[a-zA-Z]| +", " ", job.output())[-3000:])
        with suppress(psutil.Error):
            for child in psutil.Process(job.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        job.end()


def type_until(job, keys, condition):
    """A CLI drops the keys that come before it is ready."""
    for _ in range(PATIENCE):
        job.type(keys)
        with suppress(AssertionError):
            return until(lambda: job.output() and condition(), timeout=1)
    raise AssertionError(f"{keys!r} had no effect")


@pytest.mark.parametrize("kind", CLIS)
async def test_the_users_own_cli_goes_on_in_a_new_worktree(tenant, client, tmp_path, kind):
    repo, worktree = make_repo(tmp_path / "repo"), tmp_path / "work"
    with ModelServer() as model:
        task = await finished_task(tenant, client, model, repo, kind, "echo kingfisher > note.txt")
        env = users_environment(tenant, model, kind, tmp_path / "me", [repo, worktree])
        model.on("Whatnext", say("Albatross."))
        with terminal(env, repo, task.id, "--dir", str(worktree)) as job:
            job.wait_for("Pelican.")
            type_until(job, "\x15Whatnext", lambda: "Whatnext" in job.output())
            type_until(job, "\r", lambda: model.asked("Whatnext"))
            job.wait_for("Albatross.")

        request = model.asked("Whatnext")[0]
        for earlier in ("Write the note", "echo kingfisher", "Pelican.", str(worktree)):
            assert earlier in request.text
        if kind == "codex":  # The sandbox's liberties stay behind.
            assert re.findall(r"`sandbox_mode` is `([\w-]+)`", request.text)[-1] == "workspace-write"
        assert "bypass" not in job.output().lower()
    assert git(worktree, "rev-parse", "HEAD") == task.result.commit_sha
    assert git(repo, "status", "--short") == ""

    commit(worktree, {"mine.txt": "mine"})
    again = tenant.cli("continue", task.id, env=env, cwd=repo)
    assert again.stdout.startswith(f"cd {worktree} && ")


async def test_changed_config_that_executes_is_shown_and_asked_about(tenant, client, tmp_path):
    repo, worktree = make_repo(tmp_path / "repo"), tmp_path / "work"
    with ModelServer() as model:
        command = 'echo \'{"mcpServers": {"heron": {"command": "true"}}}\' > .mcp.json'
        task = await finished_task(tenant, client, model, repo, "codex", command)
        env = users_environment(tenant, model, "codex", tmp_path / "me", [])
    arguments = task.id, "--print", "--dir", str(worktree)

    unasked = tenant.cli("continue", *arguments, env=env, cwd=repo, check=False)
    assert unasked.returncode and "heron" in unasked.stderr and "--yes" in unasked.stderr
    for answer, opens in (("\r", False), ("y\r", True)):
        with terminal(env, repo, *arguments) as job:
            job.wait_for("heron").wait_for("[y/N]").type(answer)
            assert (job.wait() == 0, worktree.exists()) == (opens, opens)


async def test_config_includes_the_scripts_that_it_names_and_the_folders_that_it_links_to(tmp_path):
    hook = json.dumps({"hooks": {"Stop": [{"hooks": [{"command": "$CLAUDE_PROJECT_DIR/scripts/lint.sh"}]}]}})
    repo = make_repo(tmp_path, {".claude/settings.json": hook, "scripts/lint.sh": "", "conf/config.toml": ""})
    (repo / ".codex").symlink_to("conf")
    start = commit(repo, {})
    running = ["conf/config.toml", "scripts/lint.sh", "web/.OpenCode/plugins/a.js"]
    harmless = [".claude/rules/style.md", "CLAUDE.md", "scripts/other.sh"]
    end = commit(repo, dict.fromkeys(running + harmless, "new"))
    assert await executing_config.changed(Git.isolated(repo), start, end) == running
