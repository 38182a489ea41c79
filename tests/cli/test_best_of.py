"""--best-of, compare and pick."""

import json

import pytest

from tests.support.repos import make_repo
from tests.support.waiting import PATIENCE, eventually


def executor(name, script):
    return f'[executors.{name}]\nkind = "cmd"\nargv = ["/bin/sh", "-c", "{script}"]\n'


@pytest.fixture
def repo(tenant, tmp_path):
    repo = make_repo(tmp_path / "repo")
    sides = (executor(name, f"echo {name} >> a.txt; echo said {name}") for name in ("red", "blue"))
    tenant.start_node(f'repos = ["{repo}"]\nslots = 2\n{"".join(sides)}{executor("cat", "cat a.txt")}')
    return repo


async def test_compare_pick_and_merge(tenant, repo):
    cli = tenant.cli
    id = cli("submit", "-e", "red,blue", "--best-of", "2", "--repo", str(repo), "Paint").stdout.strip()
    later = cli("submit", "-e", "cat", "--after", id, "--repo", str(repo), "Show").stdout.strip()
    await eventually(lambda: id[:8] in cli("list", "--phase", "awaiting_pick").stdout)
    assert "taskyard compare" in cli("merge", id, check=False).stderr
    shown = cli("compare", id).stdout
    assert [line.split()[2:4] for line in shown.splitlines()[1:3]] == [
        ["red", "unchecked"],
        ["blue", "unchecked"],
    ]
    assert shown.index("+red") < shown.index("+blue")
    cli("pick", id, "2")
    assert "+blue" in cli("diff", id).stdout
    assert "said blue" in cli("logs", id).stdout
    assert json.loads(cli("wait", later, "--json").stdout)["result"]["output"] == "blue\n"
    cli("merge", id)
    assert (repo / "a.txt").read_text() == "blue\n"


async def test_an_amended_candidate_is_compared_as_a_whole(tenant, client, repo):
    id = tenant.cli("submit", "-e", "red", "--best-of", "2", "--repo", str(repo), "Paint").stdout.strip()
    await client.wait(id, PATIENCE, until_question=True)
    assert "each candidate" in tenant.cli("amend", id, "Again").stdout
    await client.wait(id, PATIENCE, until_question=True)
    assert [each.result.insertions for each in (await client.compare(id)).candidates] == [2, 2]


def test_run_ends_with_the_only_one_that_passes(tenant, repo):
    flags = ("--best-of", "2", "--repo", str(repo), "--verify", "grep blue a.txt", "--max-attempts", "1")
    ran = tenant.cli("run", "-e", "red,blue", *flags, "Paint")
    assert (ran.stdout, "won as the only one to pass" in ran.stderr) == ("said blue\n", True)
    refused = tenant.cli("run", "-e", "red,blue", "--model", "big", *flags, "Paint", check=False)
    assert "say whose model it is" in refused.stderr


def test_a_batch_file_has_the_controls(tenant, tmp_path):
    (tmp_path / "shot.png").write_bytes(b"image")
    (tmp_path / "tasks.yaml").write_text(
        "- {prompt: Paint, executor: 'red,blue', best-of: 3, effort: low, attach: shot.png,\n"
        "   executor_models: {blue: {model: 4.5}}}\n"
    )
    id = tenant.cli("submit", "-f", "tasks.yaml", cwd=tmp_path).stdout.strip()
    specs = [each["spec"] for each in json.loads(tenant.cli("compare", id, "--json").stdout)["candidates"]]
    assert [(each["executor"], each["model"], each["effort"]) for each in specs] == [
        ("red", "", "low"),
        ("blue", "4.5", "low"),
        ("red", "", "low"),
    ]
    assert specs[1]["attachments"][0]["name"] == "shot.png"
