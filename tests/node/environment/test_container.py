"""Environments, services and checks where the node and the runner are two users."""

import os
import subprocess
import sys

from tests.node.environment.support import STAMP, tails
from tests.node.helpers import completed, log_text, script
from tests.node.internet import Internet, fetch
from tests.node.sandbox.conftest import common_folder  # noqa: F401
from tests.node.sandbox.support import write
from tests.node.sandbox.test_container import GROUP, NODE, RUN, RUNNER, node_settings, running
from tests.support.programs import need
from tests.support.repos import make_repo
from tests.support.waiting import eventually
from tests.support.yard import free_port


async def test_a_second_task_gets_the_first_ones_environment_and_nothing_that_it_did(
    tenant,
    common_folder,  # noqa: F811
):
    get = f"{need('curl')} -fs http://127.0.0.1:{(port := free_port())}"
    # Private files and a read-only folder, such as Go's module cache has.
    setup = f"umask 077; {STAMP} && id -u > deps/user && mkdir -p ~/go/mod && echo good > ~/go/mod/tool"
    rules = f"""
        setup = "{setup} && chmod -R a-w ~/go"
        inputs = ["/lock"]
        verify = ["{get}/app && ! {get}/ignored && cat deps/stamp deps/user ~/go/mod/tool"]
        [services.web]
        run = "exec {sys.executable} -m http.server --bind 127.0.0.1 {port}"
        ready = "{get}/"
    """
    files = {"taskyard.toml": rules, "lock": "", "app": "old\n", ".gitignore": "ignored\n"}
    repo, state = make_repo(common_folder / "repo", files), common_folder / "state"
    subprocess.run(["chown", "-R", f"{NODE}:{GROUP}", repo], check=True)
    config = f"""
        isolation = "container"
        free_form_checks = true
        repos = ["{repo}"]
        executors.sh = {{ kind = "cmd", argv = ["sh", "-e"] }}
    """
    os.chown(write(common_folder / "node.toml", config, 0o600), NODE, GROUP)
    look = f"{get}/app; cat deps/stamp deps/user ~/go/mod/tool; test ! -e ignored"
    harm = "echo new > app; touch ignored; rm -f deps/stamp ~/go/mod/tool; echo evil > ~/go/mod/tool"
    settings = node_settings(tenant, common_folder)
    with (
        running(RUNNER, [*RUN, common_folder / "runner.sock"], common_folder, b"Running tasks"),
        running(NODE, [sys.executable, "-m", "taskyard_node"], common_folder, b"registered", **settings),
    ):
        async with tenant.client() as client:
            first = await completed(client, script(f"{look}; {harm}", repo=str(repo)))
            second = await completed(client, script(look, repo=str(repo)))
            logs = [await log_text(client, task) for task in (first, second)]
        await eventually(
            lambda: not [*state.glob("attempts/*"), *state.glob("workdirs/attempts/*")],
            "the attempts' folders to be removed",
        )
    stamp = first.result.output.splitlines()[1]
    environment = f"{stamp}\n{RUNNER}\ngood\n"
    assert first.result.output == second.result.output == f"old\n{environment}"
    assert [*tails(first), *tails(second)] == [f"new\n{environment}", f"old\n{environment}"]
    assert (first.result.files_changed, second.result.files_changed) == (["app"], [])
    assert ["Using the prepared environment" in log for log in logs] == [False, True]


async def test_a_task_is_narrow_and_the_setup_leaves_no_secret(
    tenant,
    client,
    common_folder,  # noqa: F811
):
    setup = f"{fetch('packages.test')}; umask 277; echo $TOKEN > ~/login"
    repo = make_repo(common_folder / "repo", {"taskyard.toml": f'setup = "{setup}"\nsecrets = ["TOKEN"]'})
    subprocess.run(["chown", "-R", f"{NODE}:{GROUP}", repo], check=True)
    config = (
        f'isolation = "container"\nrepos = ["{repo}"]\nexecutors.sh = {{ kind = "cmd", argv = ["sh", "-e"] }}'
    )
    os.chown(write(common_folder / "node.toml", config, 0o600), NODE, GROUP)
    await client.set_secret("TOKEN", "canary-value", [str(repo)])
    with Internet(common_folder / "internet") as internet:
        settings = node_settings(tenant, common_folder) | internet.node_env(tenant.yard)
        (common_folder / "internet").chmod(0o777)
        with (
            running(RUNNER, [*RUN, common_folder / "runner.sock"], common_folder, b"Running tasks"),
            running(NODE, [sys.executable, "-m", "taskyard_node"], common_folder, b"registered", **settings),
        ):
            work = f"{fetch('packages.test', '-p')}; ! {fetch('evil.test')}; cat ~/login"
            task = await completed(client, script(work, repo=str(repo)))
    assert task.result.output == "packages.test\n************\n" and set(internet.reached) == {
        "packages.test"
    }
