"""A task that takes too much fails alone."""

import sys
from contextlib import contextmanager

import pytest

from taskyard._support.times import seconds
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.node.helpers import completed, failed, leftovers, script, shell_config, wait_for_file
from tests.support.exhaustible import small_disk, small_machine
from tests.support.waiting import eventually

MB = 10**6
# Each is bounded, so that a fault in the watchdog cannot hurt the machine that runs the tests.
SLEEPERS = "for i in $(seq {}); do sleep 50 & done; wait"


def python(code):
    return f"{sys._base_executable} -c 'import os, time\n{code}'"


def grow(megabytes, then=50):
    code = f"kept = []\nfor _ in range({megabytes // 5}): kept.append(os.urandom(5 * 10**6))"
    return python(f"{code}\ntime.sleep({then})")


@contextmanager
def node_in(tenant, machine, config):
    with machine as prefix:
        node = tenant.start_node(config, wait=False)
        node.kill()
        node.argv = [*prefix, *node.argv]
        try:
            yield node.start()
        finally:
            node.stop()


async def start_neighbour(client, folder):
    task = await client.submit(script(f"touch {folder}/started; {wait_for_file(folder / 'go')}"))
    await eventually((folder / "started").exists)
    return task


async def finish_neighbour(client, folder, task):
    (folder / "go").touch()
    assert (await completed(client, task)).runs == 1


@pytest.mark.parametrize("isolation", ["sandbox", "host"])
async def test_fixed_caps_fail_only_the_task_that_passes_them(tenant, client, tmp_path, isolation):
    limits = '[limits]\nmemory = "100MB"\nprocesses = 30\ndisk = "5MB"'
    node = tenant.start_node(shell_config(tmp_path, f'isolation = "{isolation}"', limits))
    neighbour = await start_neighbour(client, tmp_path)
    hogs = {
        f"{grow(60)} & {grow(60)}": "100 MB of memory",
        SLEEPERS.format(40): "30 processes",
        "head -c 6000000 /dev/zero > $TMPDIR/quick": "5 MB of disk",
    }
    if isolation == "sandbox":
        hogs["head -c 6000000 /dev/zero > ~/slow; sleep 50"] = "5 MB of disk"
        hogs["head -c 120000000 /dev/zero > /tmp/in-memory; sleep 50"] = "100 MB of memory"
    for text, limit in hogs.items():
        task = await failed(client, script(text, max_attempts=3), "LIMIT_EXCEEDED")
        assert limit in task.failure.message
        assert task.runs == 1
    # Memory that forks share counts once.
    forks = python("kept = os.urandom(50 * 10**6)\nos.fork(); os.fork(); time.sleep(1.5)")
    evidence = (await completed(client, script(forks))).result.evidence
    assert 50 * MB < evidence.peak_memory_bytes < 100 * MB
    await finish_neighbour(client, tmp_path, neighbour)
    await eventually(lambda: not leftovers(node))


async def test_results_show_peak_memory_and_cpu_time(tenant, client, tmp_path):
    tenant.start_node(shell_config(tmp_path))
    burn = python("while time.process_time() < 0.3: pass")
    task = await completed(client, script(f"{grow(80, then=0)}; {burn}", verify=[burn]))
    assert 80 * MB < task.result.evidence.peak_memory_bytes < 120 * MB
    assert seconds(task.result.evidence.cpu_time) >= 0.6
    shown = tenant.cli("get", task.id).stdout
    assert "Peak memory" in shown and "CPU time" in shown


@pytest.mark.parametrize("delegated", [False, True])
async def test_by_default_the_largest_attempt_is_stopped_and_a_lone_large_one_passes(
    tenant, client, tmp_path, delegated
):
    with node_in(tenant, small_machine(400 * MB, 200, delegated), shell_config(tmp_path)) as node:
        await completed(client, script(grow(200, then=0.5)))
        neighbour = await start_neighbour(client, tmp_path)
        task = await failed(client, script(grow(500)), "LIMIT_EXCEEDED")
        assert "memory" in task.failure.message
        slowly = "for i in $(seq 300); do sleep 50 & sleep 0.01; done; wait"
        task = await failed(client, script(slowly), "LIMIT_EXCEEDED")
        assert "processes" in task.failure.message
        await finish_neighbour(client, tmp_path, neighbour)
        assert node.process.poll() is None


async def test_tasks_that_fit_only_one_at_a_time_all_complete(tenant, client, tmp_path):
    with node_in(tenant, small_machine(400 * MB, 200, False), shell_config(tmp_path)):
        (ready := tmp_path / "ready").mkdir()
        steps = [
            "kept = [os.urandom(90 * 10**6)]",
            f'os.mkdir("{ready}/" + os.urandom(8).hex())',
            f'while len(os.listdir("{ready}")) < 2: time.sleep(0.05)',
            "kept += [(os.urandom(5 * 10**6), time.sleep(0.05)) for _ in range(16)]",
            f'while not os.path.exists("{tmp_path}/go"): time.sleep(0.05)',
        ]
        text = python("\n".join(steps))
        ids = [(await client.submit(script(text, max_attempts=1))).id for _ in range(2)]

        async def one_waits():
            return any(["several large tasks" in (await client.get(id)).failure.message for id in ids])

        await eventually(one_waits)
        (tmp_path / "go").touch()
        tasks = [await client.wait(id) for id in ids]
        assert sorted((task.status, task.runs) for task in tasks) == [
            (TASK_STATUS_COMPLETED, n) for n in (1, 2)
        ]


async def test_a_delegated_cgroup_has_the_kernel_enforce_the_caps(tenant, client, tmp_path):
    config = shell_config(tmp_path, extra='[limits]\nmemory = "60MB"\nprocesses = 20')
    with node_in(tenant, small_machine(600 * MB, 300, delegated=True), config):
        assert "/attempt-" in (await completed(client, script("cat /proc/self/cgroup"))).result.output
        # No process shows this memory, and the task would go on as if nothing had happened.
        unseen = python('file = os.memfd_create("m")\nfor _ in range(100): os.write(file, bytes(10**6))')
        task = await failed(client, script(f"{unseen}; true"), "LIMIT_EXCEEDED")
        assert "60 MB of memory" in task.failure.message
        task = await failed(client, script(SLEEPERS.format(30)), "LIMIT_EXCEEDED")
        assert "20 processes" in task.failure.message


async def test_a_task_that_fills_the_disk_fails_alone(tenant, client, tmp_path):
    with small_disk(tmp_path / "disk", "64m", ",nr_inodes=8000") as disk:
        tenant.start_node(shell_config(tmp_path), node_state_dir=disk / "state")
        neighbour = await start_neighbour(client, tmp_path)
        await completed(client, script("head -c 40000000 /dev/zero > ~/large"))
        for text in ("cat /dev/zero > big", "cat /dev/zero > big; sleep 50", "seq 9000 | xargs touch"):
            task = await failed(client, script(text, max_attempts=3), "LIMIT_EXCEEDED")
            assert task.runs == 1
        await finish_neighbour(client, tmp_path, neighbour)
        await completed(client, script("true"))
