import os
import socket
import subprocess
import sys

import psutil

from tests.sandbox.support import as_user, isolation_in
from tests.support.programs import ROOT
from tests.support.waiting import until

NODE, RUNNER, GROUP = 61001, 61002, 61000
RUN = [sys.executable, "-m", "taskyard_cli", "runner", "--socket"]


async def test_the_mode_is_refused_without_a_runner_of_another_user(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TASKYARD_HOME", str(folder := tmp_path_factory.mktemp("c")))
    assert "needs a runner" in await isolation_in(folder, "container").problem()
    monkeypatch.setenv("TASKYARD_NODE_RUNNER_SOCKET", path := str(folder / "s"))
    assert "No runner answers" in await isolation_in(folder, "container").problem()
    with socket.create_server(path, family=socket.AF_UNIX):
        assert "run it as a user of its own" in await isolation_in(folder, "container").problem()
    ran = subprocess.run([*RUN, path, "--node-uid", str(os.getuid())], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert "a user of its own" in ran.stderr


async def test_tasks_run_as_another_user_who_cannot_reach_the_nodes_secrets(common_folder):
    path = common_folder / "runner.sock"
    env = {"PATH": "/usr/bin:/bin", "HOME": str(common_folder)}
    with subprocess.Popen(as_user(RUNNER, GROUP, *RUN, path), env=env, stderr=subprocess.PIPE) as wrapper:
        assert b"Running tasks as user" in wrapper.stderr.readline()
        (runner,) = until(psutil.Process(wrapper.pid).children)
        try:
            node = subprocess.run(
                as_user(NODE, GROUP, sys.executable, "-m", "tests.sandbox.container_node", common_folder),
                env=env | {"TASKYARD_TOKEN": "canary", "TASKYARD_NODE_RUNNER_SOCKET": str(path)},
                cwd=ROOT,
                capture_output=True,
                text=True,
            )
            assert node.returncode == 0, node.stderr
            stranger = isolation_in(common_folder / "stranger", "container", runner_socket=path)
            assert "refuses this node" in await stranger.problem()
        finally:
            runner.terminate()
    assert wrapper.returncode == 0
    assert not path.exists()
