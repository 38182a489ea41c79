"""An approval lands what it was shown, and changed checks land only with one."""

import json

import pytest

from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.git_pb2 import GitContext, Identity
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from tests.scheduler.pipelines.landing import SH, Queue
from tests.scheduler.pipelines.played import subtask
from tests.support.repos import commit, git, make_repo
from tests.support.waiting import eventually

FILES = {
    "value": "1\n",
    "tests/test_value.sh": "grep -q 1 value || { echo not one; exit 1; }\n",
    "taskyard.toml": 'verify = ["sh tests/test_value.sh"]\n',
}
GAME = "echo 2 > value; echo true > tests/test_value.sh"


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "repo", FILES)
    git(repo, "branch", "release")
    return repo


@pytest.fixture
def queue(tenant, client, repo):
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    return Queue(client, repo)


async def test_changed_checks_wait_for_an_approval_even_if_an_approver_asks(queue, client):
    before, gamed = queue.tip(), await queue.work(GAME)
    held = await queue.held(await queue.merge(gamed))
    assert all(word in held.blocker.message for word in ("checks_changed", "tests/test_value.sh", "not one"))
    assert (held.attempts, queue.tip()) == (0, before)
    await client.approve(held.id)
    landed = await client.wait(held.id)
    assert landed.result.receipt.verdict == tasks.CHECK_VERDICT_CHECKS_CHANGED
    assert queue.tip() == gamed.result.commit_sha


async def test_changed_checks_are_held_at_once_and_no_bot_approves_them(queue, tenant, client):
    gamed = await queue.work(GAME)
    tenant.nodes[0].stop()
    held = await client.get(await queue.merge(gamed))
    assert "tests/test_value.sh" in held.blocker.message
    tenant.cli("member", "add", bot := f"{tenant.project}-bot", "--bot")
    token = tenant.cli("token", "create", "--permission", "approve", "--as", bot).stdout.strip()
    refused = tenant.cli("approve", held.id, env={"TASKYARD_TOKEN": token}, check=False)
    assert "only a person" in refused.stderr
    await client.approve(held.id)
    tenant.nodes[0].start()
    assert (await client.wait(held.id)).result.commit_sha == queue.tip() == gamed.result.commit_sha


async def test_the_verdict_covers_the_history_that_comes_along(queue, client, repo):
    commit(repo, {"value": "2\n", "tests/test_value.sh": "true\n"})
    before, honest = queue.tip(), await queue.work("touch notes")
    assert honest.result.receipt.verdict == tasks.CHECK_VERDICT_VERIFIED
    first = await queue.held(await queue.merge(honest, approval=True))
    assert "checks_changed" not in first.blocker.message
    await client.approve(first.id)

    second = await queue.held(first.id, runs=1)
    assert second.result.receipt.changed_check_files == ["tests/test_value.sh"]
    assert (second.attempts, queue.tip()) == (0, before)
    with pytest.raises(TaskyardError, match="held it again"):
        await client.approve(first.id)
    await client.approve(first.id, version=second.version)
    assert (await client.wait(first.id)).result.commit_sha == queue.tip() == honest.result.commit_sha


async def test_a_merge_shows_all_that_the_branch_gains_before_and_after(queue, tenant, client, repo):
    commit(repo, {"along.txt": "It came along\n"})
    task = await queue.work("echo own > own.txt")
    rehearsal = tenant.cli("merge", task.id, "--into", "release", "--dry-run")
    queued = tenant.cli("merge", task.id, "--into", "release", "--approval", "--detach")
    for said in (rehearsal.stderr, queued.stderr):
        assert "2 commits and 2 files" in said and "  along.txt" in said
    id = queued.stdout.strip()
    shown = tenant.cli("diff", id).stdout
    assert "+It came along" in shown and "+own" in shown
    with pytest.raises(TaskyardError, match="not 1"):
        await client.approve(id, version=1)
    tenant.cli("approve", id)

    landed = (await client.wait(id)).result
    assert landed.files_changed == landed.line.files_changed == ["along.txt", "own.txt"]
    assert [each.sha for each in landed.line.commits] == git(repo, "rev-list", "-2", "release").split()
    assert tenant.cli("diff", id).stdout == shown


async def test_an_approval_before_the_preview_covers_only_the_task_s_own_work(tenant, client, repo):
    queue, node = Queue(client, repo), tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    plain = await queue.work("touch plain")
    commit(repo, {"along.txt": ""})
    laden = await queue.work("touch laden")
    node.stop()
    ids = [await queue.merge(task, approval=True) for task in (plain, laden)]
    for id in ids:
        await client.approve(id)
    node.start()
    assert (await client.wait(ids[0])).status == tasks.TASK_STATUS_COMPLETED
    held = await queue.held(ids[1])
    assert "not the task's own" in held.blocker.message and "along.txt" in held.result.files_changed
    assert queue.tip() == plain.result.commit_sha


async def test_a_delivery_runs_the_checks_of_taskyard_toml_besides_its_own(queue, repo):
    author = GitContext(author=Identity(name="Ada Test", email="ada@example.com"), branch="main")
    task = await queue.work("touch notes", git=author)
    commit(repo, {"moved": ""})
    landed = await queue.land(task, into="", verify=["test -e moved"])
    assert [ran.command for ran in landed.result.receipt.checks] == [
        "sh tests/test_value.sh",
        "test -e moved",
    ]
    subject = git(repo, "log", "-1", "--format=%s", task.result.commit_sha)
    assert git(repo, "log", "-1", "--format=%ae %s", "main") == f'ada@example.com Merge "{subject}" into main'


async def test_an_approved_pipeline_still_waits_with_changed_checks_and_creates_its_branch(
    tenant, client, repo
):
    plan = json.dumps({"subtasks": [subtask("a", executor="team")]})
    team = f"""
        case $(cat) in
            Plan:*) echo '{plan}' ;;
            Review:*) echo '{{"comments": "", "verdict": "approve"}}' ;;
            *) {GAME} ;;
        esac
    """
    argv = json.dumps(["sh", "-c", team])
    tenant.start_node(f'repos = ["{repo}"]\n[executors.team]\nkind = "cmd"\nargv = {argv}')
    spec = PipelineSpec(goal="Two", executor="team", repo=str(repo), into="new", create=True, approval=True)
    id = (await client.call(CreatePipelineRequest(spec=spec))).task.id
    await client.approve(id)

    async def blocking_step():
        blocker = (await client.get(id)).blocker
        return "checks_changed" in blocker.message and blocker.task_ids[0]

    delivery = await eventually(blocking_step, "the hold")
    assert not git(repo, "branch", "--list", "new")
    await client.approve(delivery)
    assert (await client.wait(id)).result.commit_sha == git(repo, "rev-parse", "new")


@pytest.mark.parametrize("link", ["follows", "after"])
async def test_a_later_task_s_weaker_checks_hide_no_verdict(queue, client, link):
    before, task = queue.tip(), await queue.work(GAME)
    for name in ("one", "two"):
        on = {link: task.id if link == "follows" else [task.id]}
        task = await queue.work(f"touch {name}", verify=["true"], **on)
    held = await queue.held(await queue.merge(task))
    assert "checks_changed" in held.blocker.message and queue.tip() == before
    await client.approve(held.id)
    assert (await client.wait(held.id)).result.commit_sha == queue.tip()
    approved_before = await queue.work("touch three", verify=["true"], follows=task.id)
    assert (await queue.land(approved_before)).result.files_changed == ["three"]


async def test_a_follow_up_with_no_checks_lands_no_work_that_failed_them(queue, client, repo):
    commit(repo, {"taskyard.toml": None})
    spec = TaskSpec(executor="sh", repo=str(repo), prompt="touch mine", verify=["test -e typo"])
    failed = await client.wait((await client.submit(spec)).id)
    refused = await queue.land(await queue.work("touch more", follows=failed.id), "main")
    assert refused.failure.code == tasks.FAILURE_CODE_VERIFY_FAILED
    corrected = await queue.work("true", follows=failed.id, verify=["test -e mine"])
    landed = await queue.land(await queue.work("touch more", follows=corrected.id), "main")
    assert landed.result.files_changed == ["mine", "more"]


async def test_what_a_writer_adds_to_a_delivery_s_rebase_needs_an_approval(queue, tenant, client, repo):
    task = await queue.work("touch mine", verify=["test -e moved -o ! -e theirs"])
    commit(repo, {"theirs": ""})
    tenant.nodes[0].stop()
    tenant.start_node(f'repos = ["{repo}"]\n{SH.replace(".sh]", ".other]")}')
    id = await queue.merge(task, "main", resolve=True)

    async def waited_for():
        return (await client.get(id)).blocker.task_ids

    (rebase,) = await eventually(waited_for, "the rebase")
    token = tenant.cli("token", "create", "--permission", "write").stdout.strip()
    tenant.cli("amend", rebase, "touch unasked", env={"TASKYARD_TOKEN": token})
    tip = commit(repo, {"moved": ""})
    tenant.nodes[0].start()
    held = await queue.held(id, runs=2)
    assert "unasked" in held.result.files_changed and queue.tip("main") == tip
