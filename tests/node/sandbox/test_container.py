import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.node.agents.provider import Provider
from tests.node.sandbox.support import as_user, isolation_in, write
from tests.support.agents import toml
from tests.support.machines import two_machines
from tests.support.model_server import say, shell
from tests.support.programs import ROOT, need
from tests.support.waiting import PATIENCE, until

NODE, RUNNER, GROUP = 61001, 61002, 61000
RUN = [sys.executable, "-m", "taskyard_cli", "runner", "--socket"]


@contextmanager
def running(uid, argv, home, ready, machine=(), **env):
    env = {"PATH": os.defpath, "HOME": str(home), **env}
    with subprocess.Popen(
        [*machine, *as_user(uid, GROUP, *argv)], env=env, stderr=subprocess.PIPE
    ) as wrapper:
        lines = [wrapper.stderr.readline()]
        while ready not in lines[-1]:
            assert lines[-1], lines
            lines.append(wrapper.stderr.readline())
        try:
            yield
        finally:
            psutil.Process(wrapper.pid).children()[0].terminate()
            print(wrapper.stderr.read().decode())
    assert wrapper.returncode == 0


def node_settings(tenant, folder):
    return {
        "TASKYARD_ADDRESS": tenant.yard.address,
        "TASKYARD_NODE_TOKEN": tenant.node_token,
        "TASKYARD_NODE_RUNNER_SOCKET": str(folder / "runner.sock"),
        "TASKYARD_NODE_STATE_DIR": str(folder / "state"),
        "TASKYARD_NODE_CONFIG": str(folder / "node.toml"),
    }


async def test_the_mode_is_refused_without_a_runner_of_another_user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    assert "needs a runner" in await isolation_in(folder, "container").problem()
    path = folder / "s"
    assert "No runner answers" in await isolation_in(folder, "container", runner_socket=path).problem()
    with socket.create_server(str(path), family=socket.AF_UNIX):
        assert (
            "run it as a user of its own"
            in await isolation_in(folder, "container", runner_socket=path).problem()
        )
    ran = subprocess.run([*RUN, path, "--node-uid", str(os.getuid())], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert "a user of its own" in ran.stderr


async def test_tasks_run_as_another_user_who_cannot_reach_the_nodes_secrets(common_folder):
    path = common_folder / "runner.sock"
    with running(RUNNER, [*RUN, path], common_folder, b"Running tasks"):
        node = subprocess.run(
            as_user(NODE, GROUP, sys.executable, "-m", "tests.node.sandbox.container_node", common_folder),
            env={
                "PATH": os.defpath,
                "TASKYARD_HOME": str(common_folder / "yard"),
                "TASKYARD_TOKEN": "canary",
            },
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert node.returncode == 0, node.stderr
        stranger = isolation_in(common_folder / "stranger", "container", runner_socket=path)
        assert "refuses this node" in await stranger.problem()
    assert not path.exists()


def test_a_narrow_task_has_no_way_round_its_proxy(common_folder):
    need("java")
    serve = [sys.executable, "-u", "-m", "http.server", "-d", common_folder, "8000"]
    node = as_user(NODE, GROUP, sys.executable, "-m", "tests.node.sandbox.narrow_node", common_folder)
    with (
        two_machines() as (there, here),
        subprocess.Popen([*there, *serve], stdout=subprocess.PIPE) as server,
    ):
        try:
            assert b"Serving" in server.stdout.readline()
            with running(RUNNER, [*RUN, common_folder / "runner.sock"], common_folder, b"Running", here):
                ran = subprocess.run(
                    [*here, *node], env={"PATH": os.defpath}, cwd=ROOT, capture_output=True, text=True
                )
        finally:
            server.terminate()
    assert ran.returncode == 0, ran.stderr


async def test_a_real_node_commits_and_removes_what_the_runners_user_wrote(tenant, common_folder):
    repo, state, path = common_folder / "repo", common_folder / "state", common_folder / "runner.sock"
    make = """git init -q $0 && cd $0 && echo old > a && git add a &&
        git -c user.name=a -c user.email=a@b commit -qm a"""
    subprocess.run(["sh", "-c", make, repo], user=NODE, group=GROUP, env={"PATH": os.defpath}, check=True)
    work = "umask 077; git status -s && echo new > a && mkdir d && id -u > d/b; env; cat d/b"
    config = f"""
        isolation = "container"
        repos = ["{repo}"]
        executors.work = {{ kind = "cmd", argv = ["sh", "-c", "{work}"] }}
    """
    os.chown(write(common_folder / "node.toml", config, 0o600), NODE, GROUP)
    settings = node_settings(tenant, common_folder)
    with (
        running(RUNNER, [*RUN, path], common_folder, b"Running tasks"),
        running(NODE, [sys.executable, "-m", "taskyard_node"], common_folder, b"registered", **settings),
    ):
        async with tenant.client() as client:
            spec = TaskSpec(
                executor="work", prompt="go", repo=str(repo), verify=["grep new a"], max_attempts=1
            )
            task = await client.wait((await client.submit(spec)).id, PATIENCE)
        assert task.status == TASK_STATUS_COMPLETED, task.failure
        assert list(task.result.files_changed) == ["a", "d/b"]
        assert task.result.output.endswith(f"{RUNNER}\n")
        assert tenant.node_token not in task.result.output
        assert "[redacted" not in task.result.output.lower()
        until(
            lambda: not [*state.glob("attempts/*"), *state.glob("workdirs/attempts/*")],
            "the workdir to be removed",
        )


async def test_a_task_waits_for_a_runner_that_is_restarting(tenant, common_folder):
    config = 'isolation = "container"\nexecutors.cat = { kind = "cmd", argv = ["cat"] }'
    os.chown(write(common_folder / "node.toml", config, 0o600), NODE, GROUP)
    runner = partial(running, RUNNER, [*RUN, common_folder / "runner.sock"], common_folder, b"Running tasks")
    node, settings = [sys.executable, "-m", "taskyard_node"], node_settings(tenant, common_folder)
    with ExitStack() as stack:
        with runner():
            stack.enter_context(running(NODE, node, common_folder, b"registered", **settings))
        async with tenant.client() as client:
            task = await client.submit(TaskSpec(executor="cat", prompt="kept", max_attempts=1))
            until(lambda: any(common_folder.glob("state/attempts/*")), "the attempt to begin")
            with runner():
                task = await client.wait(task.id, PATIENCE)
    assert (task.status, task.result.output) == (TASK_STATUS_COMPLETED, "kept"), task.failure


async def test_the_doctor_objects_to_a_config_that_the_runner_can_read(tenant, common_folder):
    config = write(common_folder / "node.toml", 'isolation = "container"', 0o644)
    os.chown(config, NODE, GROUP)
    doctor = as_user(NODE, GROUP, sys.executable, "-m", "taskyard_cli", "doctor")
    env = {"PATH": os.defpath, "HOME": str(common_folder), **node_settings(tenant, common_folder)}
    with running(RUNNER, [*RUN, common_folder / "runner.sock"], common_folder, b"Running tasks"):
        before = subprocess.run(doctor, env=env, capture_output=True, text=True)
        config.chmod(0o600)
        after = subprocess.run(doctor, env=env, capture_output=True, text=True)
    assert f"Tasks can read {config}" in before.stdout
    assert (before.returncode, after.returncode) == (1, 0), after.stdout


async def test_the_node_renews_a_login_that_the_runners_user_cannot_read(
    tenant, common_folder, model, tmp_path
):
    home, path = common_folder / "operator", common_folder / "runner.sock"
    with Provider(tmp_path) as provider:
        file = provider.log_in("codex", home)
        for each in (file, file.parent, home):
            os.chown(each, NODE, GROUP)
        codex = provider.executor("codex", model)
        codex["env"]["PATH"] = f"{Path(need('node')).resolve().parent}:{os.defpath}"
        config = f'isolation = "container"\nexecutors.codex = {toml(codex)}'
        os.chown(write(common_folder / "node.toml", config, 0o600), NODE, GROUP)

        def revoke(request):
            provider.revoke_access()
            return shell(f"cat ~/.codex/auth.json {file}; rm {file}; env")

        model.accepts = lambda key: key in provider.valid
        model.script(revoke, say("Done."))
        settings = node_settings(tenant, common_folder)
        with (
            running(RUNNER, [*RUN, path], common_folder, b"Running tasks"),
            running(NODE, [sys.executable, "-m", "taskyard_node"], home, b"registered", **settings),
        ):
            async with tenant.client() as client:
                spec = TaskSpec(executor="codex", prompt="Go", max_attempts=1)
                task = await client.wait((await client.submit(spec)).id, PATIENCE)
    assert (task.status, task.result.output) == (TASK_STATUS_COMPLETED, "Done."), task.failure
    assert provider.presented == ["single-use-1"]
    assert "single-use-2" in file.read_text()
    assert model.asked("taskyard-placeholder")
    assert not any(map(model.asked, [*provider.access_tokens, "single-use"]))
