"""The remedy that `explain` prints for a failed task fits that task, and its commands work."""

import json
import re
import shlex

from tests.support.model_server import ModelServer, say
from tests.support.repos import git, make_repo


def remedy_for(cli, *command):
    task_id = cli(*command).stdout.strip()
    assert cli("wait", task_id, check=False).returncode == 1
    return task_id, json.loads(cli("explain", "--json", task_id).stdout)["remedy"]


def commands(remedy):
    return [shlex.split(each) for each in re.findall(r"`taskyard ([^`]*)`", remedy)]


def test_a_spent_budget_and_a_plan_that_cannot_be_read(tenant):
    with ModelServer() as model:
        model.script(say("Plain words."))
        tenant.start_node(f'executors.llm = {{ kind = "openai", base_url = "{model.url}/v1", model = "m" }}')
        task_id, remedy = remedy_for(tenant.cli, "submit", "-e", "llm", "--budget", "5tokens", "Hello")
        tenant.cli(*commands(remedy.replace("AMOUNT", "200k"))[0])
        tenant.cli("wait", task_id)

        flags = ("--detach", "--executor", "llm", "--max-attempts", "1")
        _, remedy = remedy_for(tenant.cli, "pipeline", "run", *flags, "A goal")
        assert "schema" not in remedy and "--planner" in remedy
        assert "Plain words." in tenant.cli(*commands(remedy)[0]).stdout


def test_a_failed_setup_command_and_a_delivery_that_conflicts(tenant, tmp_path):
    broken, repo = make_repo(tmp_path / "broken"), make_repo(tmp_path / "repo")
    git(repo, "branch", "release")
    tenant.start_node(
        f'isolation = "host"\nrepos = ["{tmp_path}/*"]\nexecutors.sh = {{ kind = "cmd", argv = ["sh"] }}\n'
        f'repositories."{broken}".setup = "echo no such package; false"'
    )
    _, remedy = remedy_for(tenant.cli, "submit", "-e", "sh", "--repo", broken, "--max-attempts", "1", "true")
    assert "no such package" in tenant.cli(*commands(remedy)[0]).stdout

    first, second = (
        tenant.cli("submit", "-e", "sh", "--repo", repo, f"echo {word} > README.md").stdout.strip()
        for word in ("one", "two")
    )
    tenant.cli("wait", first, second)
    tenant.cli("merge", first, "--into", "release")
    _, remedy = remedy_for(tenant.cli, "merge", second, "--into", "release", "--detach")
    assert remedy.startswith("Merge by hand")


def test_a_remedy_works_as_typed_for_a_task_of_another_project(tenant):
    cli, flag = tenant.yard.cli, ("--project", tenant.project)
    task_id = cli("submit", *flag, "-e", "echo", "--approval", "Hello").stdout.strip()
    late = cli("wait", *flag, task_id, "--timeout", "1ms", check=False).stderr
    reject = commands(cli("explain", *flag, task_id).stdout)[1]
    assert "needs approval" in cli(*commands(late)[-1]).stdout
    assert cli(*reject).stdout.startswith("Rejected")
