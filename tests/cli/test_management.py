"""Nodes, accounts, projects, tokens and schedules."""

import json
import re

from taskyard.v1.fleet_service_pb2 import Node, ParkedExecutor
from taskyard_cli.commands import nodes
from taskyard_cli.root import dispatch
from tests.cli.shell import only_line
from tests.support.repos import make_repo


def test_a_node_is_cordoned_drained_and_resumed_by_the_id_in_its_row(member):
    row = member.run("nodes").stdout.splitlines()[1]
    node_id = re.match(r"(\w{8}) +worker +online +\d/4 +\d+ +echo, sh", row)[1]
    assert member.run("nodes", "cordon", node_id).stdout.startswith("Cordoned worker")
    assert json.loads(member.run("nodes", "--json", "drain", "worker").stdout)["mode"] == "NODE_MODE_DRAINED"
    assert json.loads(member.run("nodes", "resume", "worker", "--json").stdout)["mode"] == "NODE_MODE_ACTIVE"


def test_a_parked_executor_is_shown_with_its_remedy(capsys):
    offer = {"name": "worker", "executors": [{"name": "codex"}]}
    nodes.describe(
        [Node(id="a", offer=offer, parked_executors=[ParkedExecutor(executor="codex", message="401")])]
    )
    shown = capsys.readouterr().out
    assert "codex (parked)" in shown and "parked on worker (a): 401" in shown and "nodes resume a" in shown


def test_an_account_is_capped(member):
    assert "they use echo, sh" in member.run("account", "cap", "shh", 3).stderr
    member.run("account", "cap", "shh", 0)
    assert not member.run("account", "cap", "sh", 3).stderr
    assert re.search(r"sh +active +\d/3", member.run("account").stdout)
    assert json.loads(member.run("account", "cap", "sh", 0, "--json").stdout)["max_running"] == 0


def test_a_project_gets_settings_and_a_token_of_its_own(team, member):
    name = f"{team.project}-web"
    member.run("project", "create", name, "--weight", 2)
    changed = member.run("project", "set", name, "--max-running", 3, "--daily-budget", "50usd").stdout
    assert re.search(rf"{name} +\w+ +2 +3 +\$50.00", changed)

    created = member.run(
        "token", "create", "--permission", "read", "--project", name, "--expires", "30d", "ci"
    )
    reader = {"TASKYARD_TOKEN": created.stdout.strip()}
    status = json.loads(team.cli("status", "--project", name, "--json", env=reader).stdout)
    assert status["tasks"] == dict.fromkeys(["pending", "processing", "completed", "failed", "cancelled"], 0)

    listed = member.run("token").stdout
    assert reader["TASKYARD_TOKEN"] not in listed
    member.run("token", "revoke", re.search(rf"(\S+) +ci +read +{name} +until", listed)[1])
    assert "token" in only_line(team.cli("status", "--project", name, env=reader, check=False))


async def test_a_schedule_is_made_paused_and_deleted(team, member):
    timetable = ["--cron", "0 3 1 1 *", "--time-zone", "Europe/Berlin", "--overlap", "queue"]
    create = ["schedule", "create", "yearly", *timetable, "-e", "sh", "true", "--repo"]
    assert "not in a git repository" in only_line(member.run(*create, ".", status=1))
    repo = make_repo(member.folder / "app", {"src/a.py": ""})
    made = member.run(*create, "app/src")
    assert "It runs next at" in made.stdout
    async with team.client() as client:
        (schedule,) = [each async for each in client.schedules()]
        assert (schedule.spec.repo, schedule.spec.ref) == (str(repo), "")
        member.run("schedule", "pause", "yearly")
        assert re.search(r"yearly +0 3 1 1 \* +Europe/Berlin +paused", member.run("schedule").stdout)
        member.run("schedule", "delete", "yearly")
        assert not [each async for each in client.schedules()]


def test_every_command_is_listed_and_has_help(capsys):
    assert dispatch([]) == 0
    names = re.findall(r"^  ([a-z]+) {2,}[A-Z]", capsys.readouterr().out, re.MULTILINE)
    assert {"up", "run", "list", "token"} <= set(names)
    for name in names:
        assert dispatch([name, "--help"]) == 0
        assert "--json" in capsys.readouterr().out
