"""The tasks of one runner are one user, and are still kept apart."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from taskyard_node.sandbox import walls
from tests.node.helpers import completed, failed, log_text, script, wait_for_file
from tests.node.sandbox.support import as_user, write
from tests.node.sandbox.test_container import GROUP, NODE, RUN, RUNNER, node_settings, running
from tests.support.repos import make_repo
from tests.support.waiting import eventually


@contextmanager
def pod(tenant, folder, top=""):
    """Gives a repository, and the folder that stands for the runner's /tmp."""
    rules = 'setup = "mkdir -p deps && echo made > deps/stamp"\ninputs = ["/lock"]'
    repo = make_repo(folder / "repo", {"taskyard.toml": rules, "lock": "", ".gitignore": "deps\n"})
    subprocess.run(["chown", "-R", f"{NODE}:{GROUP}", repo], check=True)
    (tmp := folder / "tmp").mkdir()
    tmp.chmod(0o777)
    config = f'''{top}
        isolation = "container"
        repos = ["{repo}"]
        executors.sh = {{ kind = "cmd", argv = ["sh"] }}
    '''
    os.chown(write(folder / "node.toml", config, 0o600), NODE, GROUP)
    settings = node_settings(tenant, folder)
    with (
        running(RUNNER, [*RUN, folder / "runner.sock", "--scratch", tmp], folder, b"Running tasks"),
        running(NODE, [sys.executable, "-m", "taskyard_node"], folder, b"registered", **settings),
    ):
        yield str(repo), tmp


async def test_a_task_finds_nothing_of_the_one_before_but_its_environment_is_warm(
    tenant, client, common_folder
):
    with pod(tenant, common_folder) as (repo, tmp):
        assert [node.offer.slots async for node in client.nodes()] == [1]
        leave = f"mkdir {tmp}/left; chmod 0 {tmp}/left; pwd; git count-objects -v | grep -o '/.*/clones/.*'"
        paths = (await completed(client, script(leave, repo=repo))).result.output.split()
        assert len(paths) > 1
        # Plain permissions do it, so it holds on a kernel without Landlock.
        for path in paths:
            assert (
                b"Permission denied"
                in subprocess.run(as_user(RUNNER, GROUP, "ls", path), capture_output=True).stderr
            )
        second = await completed(client, script(f"ls {tmp}; cat deps/stamp", repo=repo))
        assert second.result.output == "made\n"
        assert "Using the prepared environment" in await log_text(client, second)


async def test_tasks_that_run_together_cannot_reach_each_others_files_or_processes(
    tenant, client, common_folder
):
    if walls.landlock_version() < walls.LANDLOCK_FOR_SIGNALS:
        pytest.skip("the kernel has no Landlock 6")
    with pod(tenant, common_folder, "slots = 2") as (repo, tmp):
        tell = f"echo $$ $PWD > {tmp}/w; mv {tmp}/w {tmp}/where"
        stay = f"echo mine > file; {tell}; {wait_for_file(tmp / 'go')}; cat file"
        first = await client.submit(script(stay, repo=repo))
        await eventually((tmp / "where").exists)
        pid, work = (tmp / "where").read_text().split()
        tries = [f"cat {work}/file", f"echo x > {work}/file", f"cat /proc/{pid}/environ", f"kill -0 {pid}"]
        tries.append(f"rm {common_folder}/runner.sock")
        text = "".join(f"({each}) 2> /dev/null || echo refused; " for each in tries)
        assert (await completed(client, script(text))).result.output == "refused\n" * len(tries)
        (tmp / "go").touch()
        assert (await completed(client, first)).result.output == "mine\n"


async def test_the_runner_measures_its_tasks_for_the_node(tenant, client, common_folder):
    with pod(tenant, common_folder, "limits.processes = 10"):
        task = await client.submit(script("for i in $(seq 15); do sleep 50 & done; wait"))
        assert "10 processes" in (await failed(client, task, "LIMIT_EXCEEDED")).failure.message
