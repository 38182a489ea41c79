"""Repository tasks through the command line, the gateway, the scheduler and a node."""

import json
import os
import pty
import subprocess
import sys

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.support.git_server import HttpsGitServer
from tests.support.programs import need
from tests.support.repos import commit, git, write_files

SHELL = '[executors.shell]\nkind = "cmd"\nargv = ["sh", "-e"]\n'


async def test_unpushed_work_on_a_private_repository_runs_on_a_remote_node(tenant, repo, tmp_path):
    need("bwrap")
    with HttpsGitServer(tmp_path / "server") as server:
        url = server.host(repo)
        git(repo, "remote", "add", "origin", url.replace("://", "://me:my-password@"))
        git(repo, "update-ref", "refs/remotes/origin/main", "HEAD")
        unpushed = commit(repo, {"unpushed.txt": "mine\n"})
        write_files(tmp_path, {"token": server.read_token})
        tenant.start_node(
            f'name = "far-away"\nrepos = ["{server.url}/*"]\n{SHELL}'
            f'[repositories."{server.url}/*"]\n'
            f'token_file = "{tmp_path}/token"\nca_file = "{server.ca_file}"\n'
            'setup = "mkdir deps && touch deps/ready $DEPS_CACHE/warm"\ncaches = ["DEPS_CACHE"]\n'
        )
        script = f"""
            test -f deps/ready
            printf 'caf\\351\\r\\n\\033[2J' >> unpushed.txt
            git commit --quiet --all --message 'The task can commit'
            git log --format=%s
            if cat {tmp_path}/token; then exit 1; fi
            for store in $(cat .git/objects/info/alternates); do if touch $store/x; then exit 1; fi; done
        """
        done = tenant.cli("run", "--executor", "shell", "--repo", ".", "--json", script, cwd=repo / "docs")
    task = json.loads(done.stdout)
    assert task["spec"]["source"]["origin"] == url
    assert task["result"]["output"] == "The task can commit\nChange files\nStart\n"
    assert (task["result"]["base_sha"], task["result"]["files_changed"]) == (unpushed, ["unpushed.txt"])

    assert "unpushed.txt |" in tenant.cli("diff", task["id"][:8], "--stat", cwd=repo / "docs").stdout
    branch = tenant.cli("fetch", task["id"], cwd=repo).stdout.strip()
    assert branch == f"taskyard/{task['id'][:8]}"
    assert git(repo, "rev-parse", branch) == task["result"]["commit_sha"]
    assert (git(repo, "rev-parse", "HEAD"), git(repo, "status", "--porcelain")) == (unpushed, "")
    refused = tenant.cli("fetch", task["id"], "--branch", "main", cwd=repo, check=False)
    assert (refused.returncode, "exists" in refused.stderr) == (1, True)

    piped, on_terminal = (_diff(tenant, task["id"], *ends) for ends in (os.pipe(), pty.openpty()))
    assert b"+caf\xe9\r\n+\x1b[2J\n" in piped
    assert b"+caf\\xe9\\r" in on_terminal
    assert b"+\\x1b[2J" in on_terminal


def _diff(tenant, task_id, reading, writing):
    command = [sys.executable, "-m", "taskyard_cli", "diff", task_id, "--project", tenant.project]
    with os.fdopen(reading, "rb", buffering=0) as output, os.fdopen(writing, "wb"):
        subprocess.run(command, env=tenant.yard.env, stdout=writing, check=True)
        os.write(writing, b"END")
        printed = b""
        while not printed.endswith(b"END"):
            printed += output.read(65536)
        return printed


async def test_dependents_start_from_their_parents_on_another_node(tenant, client, repo):
    for name in ("first", "second"):
        tenant.start_node(f'capabilities = ["{name}"]\nisolation = "host"\nrepos = ["{repo}"]\n{SHELL}')

    def step(name, node, prompt, *after):
        return TaskSpec(name=name, executor="shell", repo=str(repo), needs=[node], prompt=prompt, after=after)

    tasks = await client.submit_many(
        [
            step("root", "first", "echo root > root.txt"),
            step("left", "first", "cp root.txt left.txt", "root"),
            step("right", "first", "cp root.txt right.txt", "root"),
            step("join", "second", "cat left.txt right.txt > both.txt", "left", "right"),
        ]
    )
    joined = await client.wait(tasks[-1].id)
    assert joined.status == TASK_STATUS_COMPLETED, joined.failure
    assert joined.result.files_changed == ["both.txt"]
    tenant.cli("fetch", joined.id, "--branch", "joined")
    assert git(repo, "show", "joined:both.txt") == "root\nroot"
