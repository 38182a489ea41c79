"""`taskyard rebase` and `merge --resolve` on a real node, with the real Codex and a scripted model."""

import asyncio
import json
import threading

import pytest

from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec, RebaseTaskRequest
from tests.scheduler.pipelines.landing import SH, Queue
from tests.scheduler.pipelines.played import subtask
from tests.support.agents import executor_config
from tests.support.git_server import HttpsGitServer
from tests.support.model_server import ModelServer, fail, say, shell
from tests.support.repos import commit, git, make_repo
from tests.support.waiting import eventually

COMPLETED = tasks.TASK_STATUS_COMPLETED


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"greeting": "hello\n"})


@pytest.fixture
def queue(tenant, client, repo):
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    return Queue(client, repo)


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def node(tenant, repo, model):
    codex = executor_config("codex", model, account=tenant.project)
    return tenant.start_node(f'repos = ["{repo}"]\n{SH}\n{codex}')


async def conflicting(client, repo, model):
    """An agent's finished work, and a branch that has changed the same line since."""
    model.script(shell("echo hello, world > greeting"), say("Greet the whole world."))
    queue = Queue(client, repo)
    task = await queue.work("Greet everyone", executor="codex", verify=["grep -q world greeting"])
    commit(repo, {"greeting": "Hello\n", "theirs": ""})
    return queue, task


async def test_rebased_work_is_an_ordinary_task_that_shows_only_the_work(queue, tenant, client, repo):
    first = tenant.cli("submit", "-e", "sh", "--repo", repo, "--verify", "test -e mine", "touch mine")
    second = await queue.work("touch more", follows=(await client.wait(first.stdout.strip())).id)
    tip = commit(repo, {"theirs": ""})
    done = json.loads(tenant.cli("rebase", second.id[:8], "--onto", "main", "--json").stdout)
    rebased = await client.get(done["id"])
    result = rebased.result
    assert (result.base_sha, result.files_changed, result.line.commit_count) == (tip, ["mine", "more"], 2)
    assert "theirs" not in tenant.cli("diff", rebased.id).stdout

    amended = await client.wait((await client.amend(second.id, "ls > seen")).task.id)
    assert amended.spec.follows == rebased.id and amended.result.files_changed == ["seen"]
    tip = commit(repo, {"newer": ""})
    again = await queue.rebase(amended, "")  # It goes where the last one went.
    assert (again.result.base_sha, again.result.files_changed) == (tip, ["mine", "more", "seen"])
    assert (await queue.land(again, "")).result.commit_sha == again.result.commit_sha == queue.tip("main")
    assert "theirs" in git(repo, "show", "main:seen")

    assert (
        f"has the follow-up {again.id[:8]}" in tenant.cli("rebase", second.id, "-d", "--onto", "main").stderr
    )
    assert "has the follow-up" in tenant.cli("merge", second.id, "--dry-run", "--into", "main").stderr
    for landed in (again, second):
        result = (await queue.rebase(landed, "main")).result
        assert "already has the work" in result.output and not result.files_changed


async def test_only_the_work_moves_and_a_red_start_is_left_behind(queue, client, repo):
    git(repo, "branch", "release")
    commit(repo, {"broken": ""})
    spec = TaskSpec(executor="sh", repo=str(repo), prompt="touch mine", verify=["! test -e broken"])
    failed = await client.wait((await client.submit(spec)).id)
    assert failed.failure.code == tasks.FAILURE_CODE_VERIFY_FAILED
    rebased = await queue.rebase(failed)
    assert rebased.result.receipt.verdict == tasks.CHECK_VERDICT_VERIFIED
    delivery = await queue.land(rebased)
    assert git(repo, "ls-tree", "--name-only", "release").split() == ["greeting", "mine"]
    with pytest.raises(TaskyardError, match="is a delivery"):
        await queue.rebase(delivery)
    assert "has no branch" in (await queue.rebase(rebased, "relaese")).failure.message


async def test_a_node_elsewhere_rebases_the_task_s_own_commits_onto_an_unpushed_branch(
    tenant, client, repo, tmp_path
):
    with HttpsGitServer(tmp_path / "https") as server:
        git(repo, "remote", "add", "origin", url := server.host(repo))
        git(repo, "update-ref", "refs/remotes/origin/main", "main")
        table = f'[repositories."{url}"]\nca_file = "{server.ca_file}"\ntoken_env = "READ"'
        tenant.start_node(f'repos = ["{url}"]\n{table}\n{SH}', env={"READ": server.read_token})
        script = """
            git checkout -qb side; touch one; git add .; git commit -qm One
            git checkout -q -; touch two; git add .; git commit -qm Two
            git merge -q --no-edit side
        """
        check = "git merge-base --is-ancestor main HEAD"
        made = tenant.cli("submit", "-e", "sh", "--repo", repo, "--verify", check, script).stdout.strip()
        assert (await client.wait(made)).result.line.commit_count == 3
        tip = commit(repo, {"unpushed": ""})
        rebased = await client.wait(tenant.cli("rebase", made, "--detach").stdout.strip())
        assert rebased.result.receipt.verdict == tasks.CHECK_VERDICT_VERIFIED, rebased.failure
        tenant.cli("fetch", rebased.id, "--branch", "moved", cwd=repo)
        for landing in (
            ["merge", rebased.id],
            ["pipeline", "run", "-e", "sh", "--repo", repo, "--into", "main", "A"],
        ):
            assert "nothing can land there" in tenant.cli(*landing, "--detach", check=False).stderr
    assert sorted(Queue(client, repo).log("main..moved")) == ["One", "Two"]
    assert git(repo, "rev-parse", "moved~2") == tip


async def test_a_command_is_not_run_again_and_the_cause_is_given(queue, repo):
    clashing = await queue.work("echo mine > greeting")
    failing = await queue.work("touch mine", verify=["! test -e mine -a -e theirs"])
    commit(repo, {"greeting": "theirs\n", "theirs": ""})
    for task, cause in [(clashing, "conflicts with 'main' in 'greeting'"), (failing, "-e theirs` exited")]:
        for ended in (await queue.rebase(task, "main"), await queue.land(task, "main", resolve=True)):
            assert cause in ended.failure.message and "'sh' is no agent" in ended.failure.message
            assert ended.runs == 1 and "also fails" not in ended.failure.message


async def test_a_pipeline_whose_delivery_failed_is_rebased_into_a_straight_line(tenant, client, repo):
    plan = json.dumps({"subtasks": [subtask(name, executor="team") for name in "ab"]})
    team = f"""
        case $(cat) in
            Plan:*) echo '{plan}' ;;
            Review:*) echo '{{"comments": "", "verdict": "approve"}}' ;;
            a*) touch a ;;
            b*) touch b ;;
        esac
    """
    tenant.start_node(
        f'repos = ["{repo}"]\n[executors.team]\nkind = "cmd"\nargv = {json.dumps(["sh", "-c", team])}'
    )
    (repo / "a").write_text("In the way")
    spec = PipelineSpec(goal="Touch", executor="team", repo=str(repo), into="main")
    pipeline = await client.wait((await client.call(CreatePipelineRequest(spec=spec))).task.id)
    assert "would overwrite" in pipeline.failure.message
    (repo / "a").unlink()
    queue, tip = Queue(client, repo), commit(repo, {"theirs": ""})
    rebased = await queue.rebase(pipeline, "main")
    assert rebased.result.files_changed == ["a", "b"]
    await queue.land(rebased, "main")
    assert git(repo, "rev-parse", "main~2") == tip and not git(repo, "rev-list", "--merges", "main")


async def test_the_agent_is_called_in_its_conversation_only_for_a_fault(node, client, repo, model):
    queue, task = await conflicting(client, repo, model)
    calls = len(model.requests)
    assert (await queue.rebase(task, "main~1")).result.commit_sha == task.result.commit_sha
    assert len(model.requests) == calls

    model.script(
        shell("echo Hello > greeting"),
        say("Resolved."),
        shell("echo Hello, world > greeting; touch extra"),
        say("Mended."),
    )
    rebased = await queue.rebase(task, "main")
    assert rebased.status == COMPLETED, rebased.failure
    told = model.requests[-1].prompts
    assert told.index("Greet everyone") < told.index("conflict markers") < told.index("checks failed")
    assert rebased.result.files_changed == ["extra", "greeting"]
    tip = queue.tip("main")
    await queue.land(rebased, "main")
    assert queue.log(f"{tip}..main") == [task.result.line.commits[0].subject, "Adapt to the changes on main"]
    assert git(repo, "show", "main~1:greeting") == "Hello, world"


@pytest.mark.parametrize("stop", ["quota", "crash"])
async def test_a_rebase_that_is_stopped_midway_ends_the_same(node, tenant, client, repo, model, stop):
    queue, task = await conflicting(client, repo, model)
    tip, reached, go = queue.tip("main"), threading.Event(), threading.Event()

    def interruption(request):
        reached.set()
        go.wait(30)
        return fail(429, type="usage_limit_reached", resets_in_seconds=3600)

    model.script(shell("echo Hello, world > greeting"), interruption)
    running = asyncio.create_task(queue.rebase(task, "main"))
    await eventually(reached.is_set, "the agent's edit")
    model.script(*[shell("echo Hello, world > greeting")] * (stop == "crash"), say("Resolved."))
    if stop == "crash":
        node.kill()
        node.start()
    go.set()
    if stop == "quota":

        async def parked():
            return [
                each async for each in client.list_tasks() if each.blocker.kind == tasks.BLOCKER_KIND_QUOTA
            ]

        await eventually(parked, "the quota stop")
        tenant.cli("account", "resume", tenant.project)
    rebased = await running
    assert (rebased.status, rebased.runs, rebased.attempts) == (COMPLETED, 2, 1), rebased.failure
    await queue.land(rebased, "main")
    assert git(repo, "rev-parse", "main^@") == tip and git(repo, "show", "main:greeting") == "Hello, world"


@pytest.mark.parametrize("approval", [False, True])
async def test_resolve_lands_what_the_agent_mended_and_asks_again_if_it_had_to_ask(
    node, client, repo, model, approval
):
    queue, task = await conflicting(client, repo, model)
    tip = queue.tip("main")
    model.script(shell("echo Hello, world > greeting"), say("Resolved."))
    id = await queue.merge(task, "main", resolve=True, approval=approval)
    if approval:
        assert "conflicts with 'main'" in (await queue.held(id)).blocker.message
        await client.approve(id)
        held = await queue.held(id, runs=2)
        assert "has rebased the work" in held.blocker.message and queue.tip("main") == tip
        await client.approve(id, version=held.version)
    landed = await client.wait(id)
    assert (landed.status, landed.attempts) == (COMPLETED, 1), landed.failure
    assert git(repo, "rev-parse", "main^@") == tip and (repo / "greeting").read_text() == "Hello, world\n"


@pytest.mark.parametrize("rules_come", ["before", "after"])
async def test_resolve_with_one_more_check_keeps_those_of_taskyard_toml(queue, repo, rules_come):
    rules = {"taskyard.toml": 'verify = ["! test -e mine -a -e theirs"]'}
    commit(repo, rules if rules_come == "before" else {})
    task = await queue.work("touch mine")
    tip = commit(repo, {"theirs": "", **rules})
    ended = await queue.land(task, "main", resolve=True, verify=["true"])
    assert "-e theirs` exited" in ended.failure.message and queue.tip("main") == tip
    assert ("is no agent" in ended.failure.message) == (rules_come == "before")


async def test_an_amendment_goes_on_from_a_failed_rebase_only_if_that_moved_the_work(queue, client, repo):
    clashing = await queue.work("echo mine > greeting")
    failing = await queue.work("touch mine", verify=["! test -e mine -a -e theirs"])
    commit(repo, {"greeting": "theirs\n", "theirs": ""})
    for onto in ("main", "mian"):
        assert (await queue.rebase(clashing, onto)).status == tasks.TASK_STATUS_FAILED
    amended = await client.wait((await client.amend(clashing.id, "grep mine greeting")).task.id)
    assert (amended.status, amended.spec.follows) == (COMPLETED, clashing.id)

    moved = await queue.rebase(failing, "main")
    amended = await client.wait((await client.amend(failing.id, "rm theirs")).task.id)
    assert (amended.status, amended.spec.follows) == (COMPLETED, moved.id)


async def test_a_command_gets_only_the_text_that_was_added_to_its_rebase(queue, tenant, client, repo):
    task = await queue.work("true\necho once >> count\n")
    commit(repo, {"theirs": ""})
    tenant.nodes[0].stop()
    rebase = await client.call(RebaseTaskRequest(id=task.id, onto="main"))
    await client.amend(task.id, "cat count")
    tenant.nodes[0].start()
    assert (await client.wait(rebase.task.id)).result.output == "once\n"
