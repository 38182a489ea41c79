"""Commands show the server's phase, and filter by it."""

import json
import re

import pytest

from tests.cli.shell import Shell


@pytest.fixture(scope="module")
def ids(team, tmp_path_factory):
    """A task in each of several phases, and a pipeline that has started."""
    env = {"TASKYARD_HOME": str(team.yard.home), "TASKYARD_PROJECT": team.project}
    shell = Shell(tmp_path_factory.mktemp("phases"), env)

    def start(*arguments):
        return shell.run(*arguments, "--label", "kind=phases", "Hello").stdout.strip()

    ids = {"awaiting_approval": start("submit", "-e", "echo", "--approval")}
    ids["blocked"] = start("submit", "-e", "echo", "--after", ids["awaiting_approval"])
    ids["scheduled"] = start("submit", "-e", "echo", "--start-at", "2h")
    ids["queued"] = start("submit", "-e", "absent")
    ids["running"] = start("pipeline", "run", "--detach", "-e", "absent")
    yield ids
    shell.run("cancel", *(id for phase, id in ids.items() if phase != "blocked"))


def test_a_list_shows_each_tasks_phase(member, ids):
    listed = member.run("list", "--label", "kind=phases").stdout
    assert [phase for phase, id in ids.items() if not re.search(rf"{id[:8]} +{phase} ", listed)] == []
    assert re.search(rf"{ids['queued'][:8]} +queued \(no_node\)", listed)


def test_the_filters_take_phases(member, ids):
    exported = member.run("export", "--label", "kind=phases", "--phase", "awaiting-approval,running").stdout
    found = [json.loads(line)["id"] for line in exported.splitlines()]
    assert found == [ids["awaiting_approval"], ids["running"]]


def test_pipelines_are_listed_by_phase(member, ids):
    name = ids["running"][:8]
    assert re.search(rf"{name} +running", member.run("pipeline", "list", "--phase", "running").stdout)
    assert name not in member.run("pipeline", "--phase", "completed").stdout


@pytest.mark.parametrize("command", ["get", "explain"])
def test_a_pipeline_is_pending_and_running(member, ids, command):
    assert re.search(r"Status +pending\nPhase +running", member.run(command, ids["running"]).stdout)
