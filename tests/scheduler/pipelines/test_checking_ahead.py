"""Deliveries that run their checks together land as they would one at a time."""

import asyncio

import pytest

from taskyard.v1 import task_pb2 as tasks
from tests.scheduler.pipelines.landing import SH, Queue
from tests.support.repos import commit, git, make_repo
from tests.support.waiting import eventually

LISTING = "echo files: $(ls -d ?)"


async def queued(tenant, client, tmp_path, scripts, checks):
    """The node stops while the deliveries are made, so that it gets them together."""
    repo = make_repo(tmp_path / "repo")
    queue, node = Queue(client, repo), tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    works = await asyncio.gather(*map(queue.work, scripts))
    commit(repo, {"moved": ""})
    git(repo, "branch", "release")
    node.stop()
    ids = [await queue.merge(work, verify=[check]) for work, check in zip(works, checks, strict=True)]
    node.start()
    return queue, ids


def files(queue, commit):
    return [name for name in git(queue.repo, "ls-tree", "--name-only", commit).split() if len(name) == 1]


async def logged(client, id, text):
    async def has_it():
        return text in "".join([entry.text async for entry in client.logs(id)])

    await eventually(has_it, text)


@pytest.mark.parametrize(
    ("script", "code"),
    [("touch x", tasks.FAILURE_CODE_VERIFY_FAILED), ("echo other > a", tasks.FAILURE_CODE_MERGE_CONFLICT)],
)
async def test_a_change_that_cannot_land_fails_alone(tenant, client, tmp_path, script, code):
    scripts, check = ["echo a > a", script, "touch c", "touch d"], f"{LISTING}; sleep 2; test ! -e x"
    queue, ids = await queued(tenant, client, tmp_path, scripts, [check] * 4)
    first, bad, *rest = [await client.wait(id) for id in ids]
    assert bad.failure.code == code
    tip = first.result.base_sha
    for task, expected in zip([first, *rest], ["a", "a c", "a c d"], strict=True):
        result = task.result
        assert (task.status, task.runs) == (tasks.TASK_STATUS_COMPLETED, 1), task.failure
        assert (result.receipt.start_sha, result.receipt.commit_sha) == (tip, result.commit_sha)
        assert result.receipt.checks[0].output_tail.strip() == f"files: {expected}"
        assert files(queue, tip := result.commit_sha) == expected.split()
    assert queue.tip() == tip


async def test_the_work_of_a_cancelled_delivery_does_not_land_with_those_checked_on_it(
    tenant, client, tmp_path
):
    checks = ["sleep 600", LISTING, LISTING]
    queue, (first, *rest) = await queued(tenant, client, tmp_path, ["touch a", "touch b", "touch c"], checks)
    await logged(client, rest[1], "files: a b c")
    assert files(queue, "release") == []
    await client.cancel(first)
    receipts = [(await client.wait(id)).result.receipt for id in rest]
    assert [each.checks[0].output_tail.strip() for each in receipts] == ["files: b", "files: b c"]
    assert files(queue, "release") == ["b", "c"]


async def test_a_change_is_held_to_the_rules_that_the_one_ahead_of_it_brings(tenant, client, tmp_path):
    scripts = ["""echo 'verify = ["test ! -e x"]' > taskyard.toml""", "touch x"]
    queue, ids = await queued(tenant, client, tmp_path, scripts, ["sleep 1", "true"])
    first, second = [await client.wait(id) for id in ids]
    assert second.failure.code == tasks.FAILURE_CODE_VERIFY_FAILED
    assert queue.tip() == first.result.commit_sha


async def test_deliveries_that_lose_their_node_together_land_once_and_in_order(tenant, client, tmp_path):
    checks = ["test $TASKYARD_RUN = 2 || sleep 600", LISTING]
    queue, ids = await queued(tenant, client, tmp_path, ["touch a", "touch b"], checks)
    await logged(client, ids[1], "files: a b")
    node = tenant.yard.services[-1]
    node.kill()
    node.start()
    first, second = [(await client.wait(id)).result for id in ids]
    assert (first.files_changed, second.files_changed) == (["a"], ["b"])
    assert (second.base_sha, second.commit_sha) == (first.commit_sha, queue.tip())
