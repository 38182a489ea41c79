"""Nodes that stop, crash, or lose their gateway."""

import signal
import subprocess
import sys

import psutil
import pytest

from taskyard import TaskSpec
from taskyard.v1.fleet_service_pb2 import NODE_MODE_DRAINED
from tests.node.helpers import (
    artifact,
    completed,
    failed,
    leftovers,
    processes_with,
    script,
    shell_config,
    state_dir,
    wait_for_file,
)
from tests.support.calls import echo
from tests.support.proxy import Proxy
from tests.support.repos import git, make_repo
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import free_address

HOST = 'isolation = "host"\n'
ECHO = '[executors.echo]\nkind = "echo"'
EDIT_THEN_HANG = 'echo "run $TASKYARD_RUN" >> edits; [ "$TASKYARD_RUN" != 1 ] || {{ touch {}; sleep {}; }}'


@pytest.mark.both_stores
async def test_a_stopped_node_hands_its_task_to_another_with_the_edits(tenant, client, tmp_path):
    config = shell_config(tmp_path, HOST + "slots = 1\ndrain_seconds = 600")
    first = tenant.start_node(config)
    text = EDIT_THEN_HANG.format(tmp_path / "edited", 600)
    moved = await client.submit(script(text, repo=str(make_repo(tmp_path / "repo"))))
    await eventually((tmp_path / "edited").exists)
    following = await client.submit(script("true"))
    first.signal(signal.SIGTERM)
    first.wait_for("draining")
    assert first.stop() == 0  # The second signal cuts the drain short.

    tenant.start_node(config)
    moved, following = await completed(client, moved), await completed(client, following)
    assert (moved.attempts, moved.runs, following.runs) == (1, 2, 1)
    assert b"+run 1\n+run 2\n" in await artifact(client, moved.result.patch_artifact_id, tmp_path)


async def test_a_draining_node_finishes_its_task_and_takes_no_more(tenant, client, tmp_path):
    node = tenant.start_node(shell_config(tmp_path, HOST + "slots = 1\ndrain_seconds = 600"))
    task = await client.submit(script(f"touch {tmp_path}/began; {wait_for_file(tmp_path / 'go')}"))
    await eventually((tmp_path / "began").exists)
    waiting = await client.submit(script("true"))
    node.signal(signal.SIGTERM)
    node.wait_for("draining")
    (tmp_path / "go").touch()
    assert node.process.wait(PATIENCE) == 0
    assert (await completed(client, task)).runs == 1 and (await client.get(waiting.id)).runs == 0


@pytest.mark.both_stores
async def test_a_killed_node_leaves_nothing_and_its_task_resumes_from_a_checkpoint(tenant, client, tmp_path):
    node = tenant.start_node(shell_config(tmp_path, HOST + "checkpoint_seconds = 0.2"))
    marker = str(10**6 + node.pid)
    text = EDIT_THEN_HANG.format(tmp_path / "edited", marker)
    task = await client.submit(script(text, repo=str(make_repo(tmp_path / "repo"))))

    async def saved():
        return (await client.get(task.id)).checkpoint.bundle_artifact_id and processes_with(marker)

    await eventually(saved)
    before = (await client.get(task.id)).node_id
    node.kill()
    node.start()
    task = await completed(client, task)
    assert task.node_id == before and not processes_with(marker)
    assert b"+run 2\n" in await artifact(client, task.result.patch_artifact_id, tmp_path)
    await eventually(lambda: not leftovers(node))

    # An operator's drain hands work back too.
    task = await client.submit(script(EDIT_THEN_HANG.format(tmp_path / "again", marker)))
    await eventually((tmp_path / "again").exists)
    await client.set_node_mode(before, NODE_MODE_DRAINED)

    async def handed_back():
        return "drained" in (await client.get(task.id)).checkpoint.note

    await eventually(handed_back)
    assert not processes_with(marker)


@pytest.mark.both_stores
async def test_an_outage_longer_than_the_lease_pauses_work_and_repeats_none(new_yard, tmp_path):
    yard = new_yard(lease_seconds=4).start()
    blocking = '[executors.blocking]\nkind = "python"\nfunction = "tests.node.jobs:blocking"'
    node = yard.start_node(shell_config(tmp_path, HOST, blocking), address=f"{free_address()},{yard.address}")
    marker, lines, go = str(10**6 + node.pid), tmp_path / "lines", tmp_path / "go"
    async with yard.client() as client:
        command = await client.submit(script(f"echo line >> {lines}; sleep {marker} & {wait_for_file(go)}"))
        function = await client.submit(TaskSpec(executor="blocking", prompt=str(go)))
        [sleeper] = await eventually(lambda: processes_with(marker))
        await eventually((tmp_path / "go.started").exists)
        yard.gateway.kill()
        node.wait_for("paused")
        await eventually(lambda: sleeper.status() == psutil.STATUS_STOPPED)
        go.touch()
        yard.gateway.start()
        assert [(await completed(client, task)).runs for task in (command, function)] == [1, 1]
        assert lines.read_text() == "line\n"

        # The scheduler gives up on a node that it cannot hear, and the paused attempt never wakes.
        assert node.stop() == 0
        with Proxy(yard.address) as proxy:
            node = yard.start_node(shell_config(tmp_path, HOST), address=proxy.address)
            text = f'[ "$TASKYARD_RUN" != 1 ] || {{ sleep {marker} & {wait_for_file(tmp_path / "late")}; }}'
            task = await client.submit(script(f'{text}; echo "$TASKYARD_RUN" >> {tmp_path}/ended'))
            [sleeper] = await eventually(lambda: processes_with(marker))
            proxy.cut()
            await eventually(lambda: sleeper.status() == psutil.STATUS_STOPPED)
            (tmp_path / "late").touch()

            async def requeued():
                return (await client.get(task.id)).failure.code

            await eventually(requeued)
            proxy.heal()
            await completed(client, task)
            await eventually(lambda: not processes_with(marker))
            assert (tmp_path / "ended").read_text() == "2\n"


async def test_a_result_outlives_its_node(new_yard, tmp_path):
    yard = new_yard(lease_seconds=300).start()
    with Proxy(yard.address) as proxy:
        node = yard.start_node(shell_config(tmp_path, HOST), address=proxy.address)
        async with yard.client() as client:
            task = await client.submit(
                script(f"touch {tmp_path}/began; {wait_for_file(tmp_path / 'go')}; echo once")
            )
            await eventually((tmp_path / "began").exists)
            proxy.cut()
            (tmp_path / "go").touch()
            await eventually(lambda: list(state_dir(node).glob("results/*.result")))
            node.kill()
            proxy.heal()
            node.start()
            task = await completed(client, task)
    assert (task.result.output, task.runs) == ("once\n", 1)
    await eventually(lambda: not list(state_dir(node).glob("results/*")))


async def test_once_runs_one_task_and_a_state_folder_serves_one_node(tenant, client):
    node = tenant.start_node(ECHO, wait=False)
    node.kill()
    node.argv = [sys.executable, "-c", "from taskyard_node.main import main; exit(main(once=True))"]
    node.start()
    twin = subprocess.run(node.argv, env=node.env, capture_output=True, text=True, timeout=PATIENCE)
    assert twin.returncode == 78 and twin.stderr.count("\n") == 1 and "Another node is using" in twin.stderr

    first, second = await client.submit_many([echo(word) for word in "ab"])
    assert node.process.wait(PATIENCE) == 0
    assert (await completed(client, first)).runs == 1 and (await client.get(second.id)).runs == 0


def test_a_wrong_token_ends_the_node_with_one_line(shared_yard):
    node = shared_yard.start_node(ECHO, wait=False, node_token="opr_" + "0" * 64)
    assert node.process.wait(PATIENCE) == 78
    assert "taskyard token create" in node.output().splitlines()[-1] and "Traceback" not in node.output()


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_without_a_sandbox_only_in_process_executors_are_offered(tenant, client, tmp_path):
    node = tenant.start_node(shell_config(tmp_path, extra=ECHO), env={"PATH": str(tmp_path)})
    assert "executors are off" in node.output() and "bubblewrap" in node.output()
    [listed] = [each async for each in client.nodes() if each.offer.id in node.output()]
    assert [executor.name for executor in listed.offer.executors] == ["echo"]


async def test_twenty_tasks_and_a_kill_leave_no_workdir_and_no_branch(tenant, client, tmp_path):
    node = tenant.start_node(shell_config(tmp_path, HOST + "slots = 4"))
    repo, state = make_repo(tmp_path / "repo"), state_dir(node)
    texts = [f"echo {number} > new" for number in range(19)]
    texts.insert(10, EDIT_THEN_HANG.format(tmp_path / "edited", 600))
    tasks = await client.submit_many([script(text, repo=str(repo)) for text in texts])
    await eventually((tmp_path / "edited").exists)
    node.kill()
    node.start()
    for task in tasks:
        await completed(client, task)

    await eventually(lambda: not leftovers(node))
    [clone] = state.glob("workdirs/clones/*")
    for each in (repo, clone):
        assert git(each, "branch", "--format=%(refname:short)") == "main"
        assert not list(each.glob("**/worktrees"))


async def test_the_node_refuses_a_repository_that_only_looks_listed(tenant, client, tmp_path):
    (listed := tmp_path / "listed").mkdir()
    (listed / "link").symlink_to(make_repo(tmp_path / "private"))
    node = tenant.start_node(shell_config(listed, HOST))
    task = await failed(client, script("true", repo=str(listed / "link")), "INVALID_TASK")
    assert "add it to `repos`" in task.failure.message
    assert not list(state_dir(node).glob("workdirs/clones/*"))
