"""`taskyard merge` on a real node and a real repository."""

import json
from functools import partial

import pytest

from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, MergeTaskRequest, PipelineSpec
from tests.scheduler.pipelines.played import subtask
from tests.support.git_server import HttpsGitServer
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.waiting import eventually

# Each task passes alone, and two that add a migration fail together.
CHECK = 'test "$(ls *.sql 2>/dev/null | wc -l)" -le 1'
SH = '[executors.sh]\nkind = "cmd"\nargv = ["sh"]'


async def queue(client, task, into="release", **fields):
    fields = {"id": task.id, "into": into, "commit_sha": task.result.commit_sha, **fields}
    return (await client.call(MergeTaskRequest(**fields))).task.id


async def test_only_what_passes_on_the_branch_as_it_is_now_lands(tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "release")
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    scripts = ["touch a.sql; echo a > README.md", "touch b.sql", "touch notes.txt", "echo d > README.md"]
    specs = [TaskSpec(executor="sh", repo=str(repo), prompt=each, verify=[CHECK]) for each in scripts]
    first, clashing, harmless, conflicting = [
        await client.wait(each.id) for each in await client.submit_many(specs)
    ]

    merge = partial(queue, client)
    landed, refused = [await client.wait(id) for id in [await merge(first), await merge(clashing)]]
    assert git(repo, "rev-parse", "release") == landed.result.commit_sha == first.result.commit_sha
    assert "not run again" in landed.result.evidence.notes[0]
    assert (refused.failure.code, refused.runs) == (tasks.FAILURE_CODE_VERIFY_FAILED, 1)
    assert refused.result.evidence.isolation == "sandbox"

    done = tenant.cli("merge", harmless.id[:8], "--into", "release")
    tip = git(repo, "rev-parse", "release")
    assert tip in done.stdout and "1 check passed" in done.stderr
    assert git(repo, "ls-tree", "--name-only", tip).split() == ["README.md", "a.sql", "notes.txt"]

    for task, fields, expected in [
        (conflicting, {}, "conflicts with 'release' in 'README.md'"),
        (clashing, {"commit_sha": first.result.commit_sha}, "did not end on commit"),
        (clashing, {"into": "relaese"}, "has no branch"),
    ]:
        assert expected in (await client.wait(await merge(task, **fields))).failure.message
    assert git(repo, "rev-parse", "release") == tip

    before, name = git(repo, "rev-parse", "main"), harmless.id[:8]
    write_files(repo, {"README.md": "Not committed"})
    by_hand = tenant.cli("merge", name, "--into", "main", check=False)
    assert by_hand.returncode == 1 and f"taskyard fetch {name} && git merge taskyard/{name}" in by_hand.stderr
    assert git(repo, "rev-parse", "main") == before


async def test_a_task_builds_on_a_delivery_and_never_on_another_repository(tenant, client, tmp_path):
    repo, other = make_repo(tmp_path / "repo"), make_repo(tmp_path / "other", {"other.txt": ""})
    git(repo, "branch", "release")
    # With no node yet the whole history travels with the task, so its result unpacks in any repository.
    first = tenant.cli("submit", "-e", "sh", "--repo", repo, "touch landed").stdout.strip()
    tenant.start_node(f'repos = ["{tmp_path}/*"]\n{SH}')
    delivery = await queue(client, await client.wait(first))
    assert "landed" in tenant.cli("run", "-e", "sh", "--repo", repo, "--after", delivery, "ls").stdout

    assert "landed" in tenant.cli("run", "-e", "sh", "--repo", repo, "--follows", first, "ls").stdout
    astray = tenant.cli("run", "-e", "sh", "--repo", other, "--follows", first, "ls", check=False)
    assert astray.returncode == 1 and "worked in another repository" in astray.stderr

    git(repo, "worktree", "add", tmp_path / "linked", "-b", "side")
    write_files(tmp_path / "linked", {"landed": "Mine"})
    refused = await client.wait(await queue(client, await client.get(first), "side"))
    assert f"checked out in {tmp_path / 'linked'}" in refused.failure.message


async def test_a_default_node_that_dies_just_after_its_push_lands_the_commit_once(tenant, client):
    repo = make_repo(tenant.yard.folder / tenant.project)  # Under the folder that nodes start in.
    worker = tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    task = await client.wait(
        (await client.submit(TaskSpec(executor="sh", repo=str(repo), prompt="touch a"))).id
    )
    worker.stop()
    commit(repo, {"b": ""})
    git(repo, "branch", "release")
    node = tenant.start_node(node_config="")
    write_files(repo, {".git/hooks/post-receive": f"#!/bin/sh\nkill -9 {node.pid}\n"})
    (repo / ".git/hooks/post-receive").chmod(0o755)

    delivery = await queue(client, task)
    await eventually(lambda: node.process.poll() is not None, "the push")
    (repo / ".git/hooks/post-receive").unlink()
    pushed = git(repo, "rev-parse", "release")
    node.start()
    landed = await client.wait(delivery)
    assert (landed.status, landed.runs) == (
        tasks.TASK_STATUS_COMPLETED,
        2,
    ) and "already has" in landed.result.output
    assert git(repo, "rev-parse", "release", "release^2").split() == [pushed, task.result.commit_sha]
    assert (landed.result.commit_sha, landed.result.files_changed) == (pushed, ["a"])


async def test_a_pipeline_mends_a_merge_that_fails_its_checks_and_waits_for_a_node_that_may_push(
    tenant, client, tmp_path
):
    plan = json.dumps({"subtasks": [subtask(name, executor="team") for name in "ab"]})
    team = f"""
        prompt=$(cat)
        case $prompt in
            Plan:*) echo '{plan}' ;;
            Review:*) echo '{{"comments": "", "verdict": "approve"}}' ;;
            Merge:*"These checks failed"*) cat b.sql >> a.sql && rm b.sql ;;
            a*) echo a > a.sql ;;
            b*) echo b > b.sql ;;
        esac
    """
    with HttpsGitServer(tmp_path / "https") as server:
        url = server.host(make_repo(tmp_path / "repo"))
        access = (
            f'repos = ["{url}"]\n[repositories."{url}"]\nca_file = "{server.ca_file}"\ntoken_env = "READ"\n'
        )
        tokens = {"READ": server.read_token, "PUSH": server.push_token}
        tenant.start_node(
            f'{access}[executors.team]\nkind = "cmd"\nargv = {json.dumps(["sh", "-c", team])}', env=tokens
        )
        spec = PipelineSpec(goal="Migrate", executor="team", repo=url, verify=[CHECK], into="main")
        id = (await client.call(CreatePipelineRequest(spec=spec))).task.id

        async def stranded():
            task = await client.get(id)
            assert not task.failure.code, task.failure
            return "No online node may push" in task.blocker.message

        await eventually(stranded, "the delivery")
        tenant.start_node(f'{access}push = {{ token_env = "PUSH" }}', env=tokens)
        task = await client.wait(id)
        assert task.status == tasks.TASK_STATUS_COMPLETED, task.failure
        hosted = next((tmp_path / "https").rglob("app.git"))
        assert git(hosted, "rev-parse", "main") == task.result.commit_sha
        assert git(hosted, "show", "main:a.sql") == "a\nb"


@pytest.mark.parametrize(
    "fields",
    [
        {"executor": "taskyard/land"},
        {"fallback_executors": ["taskyard/push"]},
        {"step": tasks.Step(stage=tasks.STAGE_DELIVER, into="main")},
    ],
)
async def test_a_submitter_cannot_make_a_delivery(client, fields):
    with pytest.raises(TaskyardError, match="Taskyard's own"):
        await client.submit(TaskSpec(**{"executor": "sh", "prompt": "Push", "repo": "/repo", **fields}))
