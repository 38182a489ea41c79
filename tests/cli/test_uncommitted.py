"""--uncommitted, from the submitter's working tree to the merge."""

import json

import pytest

from tests.support.repos import commit, git, make_repo, write_files
from tests.support.waiting import until

SHELL = '[executors.sh]\nkind = "cmd"\nargv = ["/bin/sh"]\n'
EDIT = "cat a.txt new.txt; ls; echo agent >> a.txt; echo agent >> new.txt"


@pytest.fixture
def repo(tmp_path):
    files = {"a.txt": "one\n", "gone.txt": "x\n", "other.txt": "x\n", ".gitignore": "*.log\n"}
    repo = make_repo(tmp_path / "repo", files)
    write_files(repo, {"a.txt": "staged\n"})
    git(repo, "add", "a.txt")
    write_files(repo, {"a.txt": "mine\n", "new.txt": "new\n", "gone.txt": None, "debug.log": "x\n"})
    return repo


@pytest.fixture
def cli(tenant, repo):
    return lambda *arguments, **options: tenant.cli(*arguments, cwd=repo, **options)


@pytest.fixture
def task(tenant, repo, cli):
    tenant.start_node(f'repos = ["{repo}"]\n{SHELL}')
    return json.loads(cli("run", "-e", "sh", "--uncommitted", "--json", EDIT).stdout)


def test_the_task_sees_the_edits_and_the_merge_commits_them(tenant, repo, cli):
    tenant.start_node(f'repos = ["{repo}"]\n{SHELL}')
    write_files(repo, {"notes.md": "attached\n"})
    before = (git(repo, "status", "--short"), git(repo, "for-each-ref"), (repo / ".git/index").read_bytes())
    script = f"{EDIT}; cat $TASKYARD_ATTACHMENTS/notes.md"
    ran = cli("run", "-e", "sh", "--uncommitted", "--attach", "notes.md", "--json", script)
    task = json.loads(ran.stdout)
    assert task["result"]["output"].split() == ["mine", "new", "a.txt", "new.txt", "other.txt", "attached"]
    assert "untracked 'new.txt'" in ran.stderr
    assert (repo / ".git/index").read_bytes() == before[2]
    assert (git(repo, "status", "--short"), git(repo, "for-each-ref")) == before[:2]
    changed = [line for line in cli("diff", task["id"]).stdout.splitlines() if line[:2] in ("+a", "+m", "+n")]
    assert changed == ["+agent", "+agent"]

    write_files(repo, {"a.txt": "newer\n", "other.txt": "meanwhile\n"})
    assert "has been edited since" in cli("merge", task["id"], check=False).stderr
    assert (repo / "a.txt").read_text() == "newer\n"
    write_files(repo, {"a.txt": "mine\n"})
    cli("merge", task["id"])
    assert git(repo, "status", "--short").split("\n") == ["M other.txt", "?? notes.md"]
    assert (repo / "a.txt").read_text() == "mine\nagent\n"
    assert git(repo, "log", "--format=%s").split("\n")[1:] == [
        "Add the edits that the task started from",
        "Start",
    ]


def test_edits_that_were_committed_meanwhile_land_once(repo, cli, task):
    commit(repo, {}, "My edits")
    commit(repo, {"other.txt": "later\n"}, "Later")
    cli("merge", task["id"])
    assert "Add the edits" not in git(repo, "log", "--format=%s")
    assert (repo / "new.txt").read_text() == "new\nagent\n"
    assert "already has" in cli("merge", task["id"]).stdout


def test_edits_that_were_discarded_land_only_with_an_approval(repo, cli, task):
    git(repo, "reset", "--hard")
    (repo / "new.txt").unlink()
    delivery = json.loads(cli("merge", task["id"], "--detach", "--json").stdout)["id"]
    until(lambda: "brings back your uncommitted edits" in cli("explain", delivery).stdout)
    assert git(repo, "log", "--format=%s") == "Start"
    cli("approve", delivery)
    cli("wait", delivery)
    assert (repo / "new.txt").read_text() == "new\nagent\n"


def test_edits_that_another_worktree_still_has_are_not_taken_for_discarded(repo, cli, task, tmp_path):
    git(repo, "switch", "-c", "feature")
    git(repo, "worktree", "add", tmp_path / "other", "main")
    cli("merge", task["id"], "--into", "main")
    assert (tmp_path / "other/new.txt").read_text() == "new\nagent\n"


def test_a_rebase_takes_the_edits_along(repo, cli, task):
    write_files(repo, {"other.txt": "later\n"})
    git(repo, "commit", "-m", "Later", "other.txt")
    rebased = json.loads(cli("rebase", task["id"], "--json").stdout)
    cli("merge", rebased["id"])
    assert (git(repo, "status", "--short"), git(repo, "log", "--merges")) == ("", "")
    assert (repo / "a.txt").read_text() == "mine\nagent\n"


def test_a_node_that_has_only_the_remote_gets_the_edits(tenant, tmp_path, repo, cli):
    git(tmp_path, "clone", "--bare", repo, "origin.git")
    git(repo, "remote", "add", "origin", tmp_path / "origin.git")
    git(repo, "fetch", "origin")
    tenant.start_node(f'name = "far"\nrepos = ["{tmp_path}/origin.git"]\n{SHELL}')
    first = cli("submit", "-e", "sh", "--repo", ".", "echo first > first.txt").stdout.strip()
    ran = cli("run", "-e", "sh", "--uncommitted", "--after", first, "cat a.txt new.txt first.txt")
    assert ran.stdout.split() == ["mine", "new", "first"]


def test_what_cannot_work_is_refused(repo, cli):
    def refusal(*arguments):
        return cli(*arguments, "-e", "sh", "x", check=False).stderr

    assert "on this machine" in refusal("submit", "--uncommitted", "--repo", "https://example.com/a.git")
    assert "leave out --uncommitted" in refusal(
        "schedule", "create", "s", "--cron", "@daily", "--uncommitted"
    )
    assert "no file 'absent.png'" in refusal("submit", "--attach", "absent.png")
    assert "given twice" in refusal("submit", "--model", "a", "--model", "b")
    assert "takes no part" in refusal("submit", "--model", "typo=a")
