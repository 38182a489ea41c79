"""`taskyard env`."""

import json
import os
import pty
import subprocess
import sys

from tests.node.environment.support import STAMP
from tests.node.helpers import completed, script, shell_config, state_dir
from tests.support.programs import need
from tests.support.repos import commit, make_repo

RULES = f'setup = "{STAMP}"\nverify = ["cat deps/stamp"]\n[env]\nWHO = "me"'


async def test_it_prepares_the_environment_that_tasks_then_get(tenant, client, tmp_path):
    need("bwrap")
    repo = make_repo(tmp_path / "app", {"taskyard.toml": RULES})
    node = tenant.start_node(shell_config(tmp_path))

    async def stamps(*flags):
        shown = json.loads(
            tenant.cli("env", "--json", "--state-dir", state_dir(node), *flags, cwd=repo).stdout
        )
        assert (shown["setup"], shown["variables"], shown["ok"]) == (STAMP, ["WHO"], True)
        task = await completed(client, script("cat deps/stamp", repo=str(repo)))
        return {shown["runs"][0]["output_tail"], task.result.output}

    first, again = await stamps(), await stamps("--fresh")
    assert len(first) == len(again) == 1 and first != again
    refused = tenant.cli("env", "--verify", "exit 3", cwd=repo, check=False)
    assert refused.returncode == 1 and "failed  exit 3" in refused.stdout


def test_it_runs_on_another_node_as_a_task(tenant, tmp_path):
    need("bwrap")
    repo = make_repo(tmp_path / "app", {"taskyard.toml": RULES})
    tenant.start_node(shell_config(tmp_path, 'name = "far"'))
    result = json.loads(tenant.cli("env", "--node", "far", "--json", cwd=repo).stdout)["result"]
    assert (result["data"]["setup"], result["receipt"]["checks"][0]["exit_code"]) == (STAMP, 0)
    assert tenant.cli("env", "--node", "far", "--verify", "false", cwd=repo, check=False).returncode == 1


def test_the_shell_takes_a_script_or_a_terminal(new_yard, tmp_path):
    need("bwrap")
    yard, repo = new_yard(), make_repo(tmp_path / "app", {"taskyard.toml": RULES})
    done = yard.cli("env", "--shell", input="ls deps; echo $WHO; exit 4", cwd=repo, check=False)
    assert (done.stdout, done.returncode) == ("stamp\nme\n", 4)

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "taskyard_cli", "env", "--shell"]
    with subprocess.Popen(
        command, cwd=repo, env=yard.env, stdin=theirs, stdout=theirs, stderr=theirs
    ) as shell:
        seen = b""
        while b"/taskyard/work$" not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, b"test -t 0 && exit 5\n")
    assert shell.returncode == 5
    os.close(ours), os.close(theirs)


def test_write_saves_what_was_detected_and_overwrites_nothing(new_yard, tmp_path):
    need("bwrap"), need("npm")
    yard = new_yard()
    repo = make_repo(tmp_path / "app", {"package.json": '{"scripts": {"test": "echo tested"}}'})
    yard.cli("env", "--write", cwd=repo)
    assert "exists" in yard.cli("env", "--write", cwd=repo, check=False).stderr
    commit(repo, {})
    shown = json.loads(yard.cli("env", "--json", cwd=repo).stdout)
    assert shown["verify"] == ["npm test"] and "tested" in shown["runs"][0]["output_tail"]
