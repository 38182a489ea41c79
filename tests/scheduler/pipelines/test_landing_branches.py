"""A delivery moves a branch only from where it merged, and harms no checkout."""

import json
import subprocess

import pytest

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from taskyard_node.landing.checkouts import obstacle
from tests.scheduler.pipelines.landing import SH, Queue
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.waiting import eventually


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"README.md": "Hello\n", ".gitignore": "*.env\n", "lib/a": ""})


@pytest.mark.parametrize("change", ["rewind", "delete", "delete with --create"])
async def test_what_was_taken_away_while_the_checks_ran_stays_away(tenant, client, repo, tmp_path, change):
    clean = git(repo, "rev-parse", "main")
    commit(repo, {"leaked": "hunter2"})
    git(repo, "branch", "release")
    tenant.start_node(f'isolation = "host"\nfree_form_checks = true\nrepos = ["{repo}"]\n{SH}')
    queue, started, go = Queue(client, repo), tmp_path / "started", tmp_path / "go"
    check = f"touch {started}; until test -e {go}; do sleep 0.02; done"
    id = await queue.merge(await queue.work("touch work"), verify=[check], create="--create" in change)
    await eventually(started.exists, "the check")
    git(repo, "branch", *(["-f", "release", clean] if change == "rewind" else ["-D", "release"]))
    go.touch()
    failure = (await client.wait(id)).failure
    causes = {"rewind": "would bring it back", "delete": "has no branch"}
    assert causes.get(change, "was deleted meanwhile") in failure.message
    tips = git(repo, "for-each-ref", "--format=%(objectname)", "refs/heads/release")
    assert tips == (clean if change == "rewind" else "")


async def test_a_commit_that_was_amended_after_the_submission_comes_back_only_if_approved(
    tenant, client, repo
):
    commit(repo, {"leaked": "hunter2"})
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    task = await client.wait(tenant.cli("submit", "-e", "sh", "--repo", repo, "touch work").stdout.strip())
    git(repo, "rm", "leaked")
    git(repo, "commit", "--amend", "--allow-empty", "--no-edit")
    assert "would bring it back" in tenant.cli("merge", task.id, check=False).stderr
    assert "  leaked" in tenant.cli("merge", task.id, "--approval", "--detach").stderr
    tenant.cli("merge", json.loads(tenant.cli("rebase", task.id, "--json").stdout)["id"])
    assert (repo / "work").exists() and not git(repo, "log", "--", "leaked")


async def test_work_that_named_no_ref_lands_on_the_branch_that_it_started_from(tenant, client, repo):
    git(repo, "switch", "--create", "trunk")
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    tenant.cli("schedule", "create", "tidy", "--cron", "0 0 1 1 *", "-e", "sh", "--repo", repo, "touch work")
    first = await client.wait(tenant.cli("schedule", "run", "tidy").stdout.strip())
    git(repo, "switch", "main")
    task = await Queue(client, repo).work("git mv work more", follows=first.id)
    assert "1 file changed" in tenant.cli("get", task.id).stdout
    assert json.loads(tenant.cli("rebase", task.id, "--json").stdout)["spec"]["rebase"]["onto"] == "trunk"
    tenant.cli("merge", task.id)
    assert git(repo, "diff", "--name-only", "main", "trunk") == "more"


async def test_what_a_force_push_removed_while_the_task_waited_stays_away(tenant, client, repo):
    commit(repo, {"leaked": "hunter2"})
    for name in ("rewound", "kept"):
        git(repo, "branch", name)
    tenant.start_node(f'repos = ["file://{repo}"]\n{SH}')
    queue = Queue(client, f"file://{repo}")
    task = await queue.work("touch work")
    git(repo, "reset", "--hard", "main~")
    git(repo, "branch", "--force", "rewound", "main")
    assert "would bring it back" in (await queue.land(task, "main")).failure.message
    assert (await queue.land(task, "kept")).status == tasks.TASK_STATUS_COMPLETED
    held = await queue.held(await queue.merge(task, "rewound"))
    assert "leaked" in held.blocker.message and not git(repo, "log", "rewound", "--", "leaked")
    await client.approve(held.id, version=held.version)
    assert (await client.wait(held.id)).status == tasks.TASK_STATUS_COMPLETED
    await queue.land(await queue.rebase(task, "main"), "main")
    assert (repo / "work").exists() and not git(repo, "log", "main", "--", "leaked")


async def test_a_path_that_two_machines_have_lands_on_the_submitters(tenant, client, repo):
    tenant.start_node(f'name = "laptop"\nrepos = ["{repo}"]\ncost = 2\n{SH}')
    tenant.start_node(f'name = "elsewhere"\nmachine = "far"\nrepos = ["{repo}"]\n{SH}')
    id = tenant.cli("submit", "-e", "sh", "--repo", repo, "touch work").stdout.strip()
    task = await client.wait(id)
    landed = await Queue(client, repo).land(task, "main")
    names = {node.offer.id: node.offer.name async for node in client.nodes()}
    assert (names[task.node_id], names[landed.node_id]) == ("elsewhere", "laptop")

    # As from the console, which names no machine. The other node is the cheaper.
    task = await client.submit(TaskSpec(executor="sh", prompt="touch more", repo=str(repo), node="laptop"))
    landed = await Queue(client, repo).land(await client.wait(task.id), "main")
    assert (landed.status, names[landed.node_id]) == (tasks.TASK_STATUS_COMPLETED, "laptop")

    task = await client.submit(TaskSpec(executor="sh", prompt="touch last", repo=str(repo), node="laptop"))
    task = await client.wait(task.id)
    tenant.nodes[0].stop()
    tenant.cli("nodes", "remove", task.node_id)
    delivery = await Queue(client, repo).merge(task, "main")
    assert (await client.get(delivery)).spec.node == task.node_id and not (repo / "last").exists()
    tenant.cli("assign", delivery, "elsewhere")
    assert (await client.wait(delivery)).status == tasks.TASK_STATUS_COMPLETED


async def test_a_clean_checkout_moves_with_its_branch(tenant, client, repo, tmp_path):
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    queue, linked = Queue(client, repo), tmp_path / "linked"
    git(repo, "worktree", "add", linked, "-b", "side")
    task = await queue.work("echo > .gitignore; echo theirs > local.env; rm -r lib; echo file > lib")
    write_files(repo, {"local.env": "mine", "notes": "untracked"})
    refused = await queue.land(task, "main")
    assert "'local.env'" in refused.failure.message and (repo / "local.env").read_text() == "mine"

    (repo / "local.env").unlink()
    for branch, folder, status in [("main", repo, "?? notes"), ("side", linked, "")]:
        assert (await queue.land(task, branch)).status == tasks.TASK_STATUS_COMPLETED
        assert git(folder, "rev-parse", "HEAD") == task.result.commit_sha
        assert (git(folder, "status", "--porcelain"), (folder / "lib").read_text()) == (status, "file\n")


async def test_create_makes_a_missing_branch_and_shows_the_work(tenant, client, repo):
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    queue = Queue(client, repo)
    task, idle = await queue.work("touch new", verify=["test -e new"]), await queue.work("true")
    commit(repo, {"later": ""})
    id = await queue.merge(task, "feature/x", create=True, approval=True)
    assert (await queue.held(id)).result.files_changed == ["new"]
    await client.approve(id)
    landed = (await client.wait(id)).result
    assert queue.tip("feature/x") == landed.commit_sha == task.result.commit_sha
    assert (landed.files_changed, landed.receipt.verdict) == (["new"], tasks.CHECK_VERDICT_VERIFIED)
    assert "already has" in tenant.cli("merge", task.id, "--into", "feature/x", "--create").stdout
    await queue.land(idle, "empty", create=True)
    assert queue.tip("empty") == idle.result.commit_sha


@pytest.mark.parametrize(
    ("script", "added", "expected"),
    [
        ("touch other.env lib/other", "lib/new", ""),
        ("git checkout -q --detach; echo edit > README.md", "new", ""),
        ("echo edit > README.md", "new", "uncommitted changes"),
        ("touch staged; git add staged", "new", "uncommitted changes"),
        ("touch new", "new", "'new'"),
        ("touch a.env", "a.env/inner", "'a.env'"),
        ("mkdir -p new/deep; touch new/deep/a.env", "new", "'new/deep/a.env'"),
        ("ln -s nowhere a.env", "a.env", "'a.env'"),
        ("git merge -q --no-commit --no-ff -s ours other", "new", "middle of a merge"),
        ("git rebase -q --exec false other; true", "new", "middle of a rebase"),
        ("git bisect start; git checkout -q --detach", "new", "middle of a bisection"),
        ("git worktree add -q --force ../twice main", "new", "twice"),
    ],
)
async def test_what_keeps_a_checked_out_branch_in_place(repo, script, added, expected):
    git(repo, "checkout", "-b", "other")
    commit(repo, {"theirs": ""})
    git(repo, "checkout", "main")
    commit(repo, {"ours": ""})
    git(repo, "config", "user.name", "Test")
    git(repo, "config", "user.email", "test@example.com")
    subprocess.run(["sh", "-c", script], cwd=repo, check=True, capture_output=True)
    cause = await obstacle(repo, "main", [added], [])
    assert expected in cause and bool(cause) == bool(expected)


async def test_a_file_does_not_replace_a_submodule_s_checkout(tenant, client, repo, tmp_path):
    make_repo(repo / "sub")
    commit(repo, {})
    git(repo, "worktree", "add", linked := tmp_path / "linked", "-b", "side")
    git(linked, "rm", "sub")
    commit(linked, {"sub": "A file now"})
    write_files(repo, {"sub/notes": "mine"})
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    queue = Queue(client, repo)
    refused = await queue.land(await queue.work("touch work", ref="side"), "main")
    assert (repo / "sub/notes").read_text() == "mine" and "would overwrite" in refused.failure.message
