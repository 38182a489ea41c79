"""`taskyard merge` on a real node and a real repository."""

import pytest

from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from tests.support.repos import git, make_repo

# Each task passes alone, and two that add a migration fail together.
CHECK = 'test "$(ls *.sql 2>/dev/null | wc -l)" -le 1'


async def test_only_what_passes_on_the_branch_as_it_is_now_lands(tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "release")
    tenant.start_node(f'repos = ["{repo}"]\n[executors.sh]\nkind = "cmd"\nargv = ["sh"]')
    scripts = ["touch a.sql; echo a > README.md", "touch b.sql", "touch notes.txt", "echo d > README.md"]
    specs = [TaskSpec(executor="sh", repo=str(repo), prompt=each, verify=[CHECK]) for each in scripts]
    first, clashing, harmless, conflicting = [
        await client.wait(each.id) for each in await client.submit_many(specs)
    ]

    async def merge(task, into="release", **fields):
        request = MergeTaskRequest(
            **{"id": task.id, "into": into, "commit_sha": task.result.commit_sha, **fields}
        )
        return (await client.call(request)).task.id

    landed, refused = [await client.wait(id) for id in [await merge(first), await merge(clashing)]]
    assert git(repo, "rev-parse", "release") == landed.result.commit_sha == first.result.commit_sha
    assert "not run again" in landed.result.evidence.notes[0]
    assert (refused.failure.code, refused.runs) == (tasks.FAILURE_CODE_VERIFY_FAILED, 1)
    assert refused.result.evidence.isolation == "sandbox"

    done = tenant.cli("merge", harmless.id[:8], "--into", "release")
    tip = git(repo, "rev-parse", "release")
    assert tip in done.stdout and "1 check passed" in done.stderr
    assert git(repo, "ls-tree", "--name-only", tip).split() == ["README.md", "a.sql", "notes.txt"]

    # What a node finds when it repeats a landing whose report was lost.
    assert "already has" in (await client.wait(await merge(harmless))).result.output
    for task, fields, expected in [
        (conflicting, {}, "conflicts with 'release' in 'README.md'"),
        (clashing, {"commit_sha": first.result.commit_sha}, "did not end on commit"),
        (clashing, {"into": "relaese"}, "has no branch"),
    ]:
        assert expected in (await client.wait(await merge(task, **fields))).failure.message
    assert git(repo, "rev-parse", "release") == tip

    before, name = git(repo, "rev-parse", "main"), harmless.id[:8]
    by_hand = tenant.cli("merge", name, "--into", "main", check=False)
    assert by_hand.returncode == 1 and f"taskyard fetch {name} && git merge taskyard/{name}" in by_hand.stderr
    assert git(repo, "rev-parse", "main") == before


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
