"""A checkpoint in the middle of things: an unfinished operation, stashes and side branches."""

import re

import pytest

from taskyard.v1.task_pb2 import FAILURE_CODE_MERGE_CONFLICT
from tests.node.workdir.rig import fails, shell
from tests.support.repos import commit, git

SECRET = "hunter2-hunter2"
MINE = "echo mine | tee app.py docs/guide.md; git commit -qam Mine"
HALF_DONE = "echo both > app.py; git add app.py; echo half >> docs/guide.md; touch note"


@pytest.fixture(autouse=True)
def side(repo):
    git(repo, "switch", "-qc", "side")
    commit(repo, {"side.txt": "side\n", "app.py": "side\n", "docs/guide.md": "side\n"}, "Work on the side")
    git(repo, "switch", "-q", "main")


async def stopped(rig, repo, script, *, squash=False, checkpoint=None):
    async with rig.open(repo, task_id="one", secrets=[SECRET], checkpoint=checkpoint) as workdir:
        workdir.squash, workdir.checkout.tree.withheld = squash, {".env"}
        shell(workdir.path, script)
        checkpoint = await workdir.snapshot()
        assert await workdir.snapshot() == checkpoint
        return checkpoint, git(workdir.path, "status", "--porcelain")


def resume(rig, repo, checkpoint, task_id="one", **spec):
    return rig.open(repo, task_id=task_id, checkpoint=checkpoint, node=rig.new_node(), **spec)


@pytest.mark.parametrize(
    "own", ["", "git switch -q side; touch idea; git add .; git commit -qm Idea; git switch -q -"]
)
async def test_a_merge_goes_on_where_it_stopped(rig, repo, own):
    checkpoint, status = await stopped(rig, repo, f"{own}\n{MINE}; git merge side || true; {HALF_DONE}")
    checkpoint, again = await stopped(rig, repo, "true", checkpoint=checkpoint)
    async with resume(rig, repo, checkpoint) as workdir:
        assert git(workdir.path, "status", "--porcelain") == status == again
        assert "git merge" in workdir.resumed
        shell(workdir.path, "grep -qx half docs/guide.md; git checkout --theirs docs/guide.md")
        with fails(FAILURE_CODE_MERGE_CONFLICT):
            await workdir.commit("Too soon")
        shell(workdir.path, "git add docs; git merge --continue")
        await workdir.commit("Edit")
        merge = rig.fetched(repo, await workdir.publish()).commit_sha + "~"
        assert len(workdir.notes) == 1
    assert git(repo, "show", f"{merge}:app.py", f"{merge}:docs/guide.md") == "both\nside"
    assert git(repo, "show", "-s", "--format=%s", merge) == "Merge branch 'side' into taskyard"
    assert git(repo, "rev-parse", f"{merge}^2~{int(bool(own))}") == git(repo, "rev-parse", "side")


async def test_a_resumed_merge_can_be_aborted(rig, repo):
    checkpoint, _ = await stopped(rig, repo, "git merge --no-ff --no-commit side")
    async with resume(rig, repo, checkpoint) as workdir:
        assert shell(workdir.path, "test -f side.txt; git merge --abort; git status --porcelain") == ""


@pytest.mark.parametrize(
    ("command", "squash", "task_id"),
    [
        ("rebase", False, "one"),
        ("cherry-pick", False, "one"),
        ("merge --squash", False, "one"),
        ("merge", True, "one"),
        ("merge", False, "follow-up"),
    ],
)
async def test_what_is_undone_is_said_and_its_files_are_at_hand(rig, repo, command, squash, task_id):
    checkpoint, _ = await stopped(
        rig, repo, f"{MINE}; git {command} side || true; {HALF_DONE}", squash=squash
    )
    async with resume(rig, repo, checkpoint, task_id) as workdir:
        assert "undone" in workdir.notes[0] and workdir.notes[0] in workdir.resumed
        show = re.search("`(git show .*)PATH`", workdir.resumed)[1]
        assert shell(workdir.path, f"cat app.py note; {show}app.py") == "mine\nboth"
        await workdir.commit("Edit")


async def test_stashes_and_branches_come_back(rig, repo):
    stashes = "echo 1 > app.py; git stash; touch new; git stash -u -m Second"
    checkpoint, _ = await stopped(
        rig, repo, f"{MINE}; {stashes}; git branch idea; git switch -q --detach main"
    )
    async with resume(rig, repo, checkpoint) as workdir:
        branch = re.search(r"now on '(.*)'", workdir.resumed)[1]
        assert git(workdir.path, "rev-parse", branch) == git(workdir.path, "rev-parse", "idea")
        shell(workdir.path, "git stash list | grep Second; git merge idea; git stash pop; git stash pop")
        await workdir.commit("Edit")
        result = rig.fetched(repo, await workdir.publish())
    assert result.files_changed == ["app.py", "docs/guide.md", "new"]
    assert git(repo, "show", f"{result.commit_sha}:app.py", f"{result.commit_sha}~:app.py") == "1\nmine"


async def test_what_a_rebase_stashed_comes_back(rig, repo):
    script = f"{MINE}; echo more >> .gitignore; git rebase --autostash side || true"
    async with resume(rig, repo, (await stopped(rig, repo, script))[0]) as workdir:
        shell(workdir.path, "git stash pop; grep more .gitignore")


async def test_loose_ends_are_screened(rig, repo):
    script = f"""
        {MINE}; echo private > .env; touch new; git stash -u; echo {SECRET} > app.py; git stash
        git switch -qc leak; echo {SECRET} > leak; git add leak; git commit -qm Leak; git switch -q -
        git merge side -m {SECRET} || true; echo {SECRET} > app.py
    """
    checkpoint, _ = await stopped(rig, repo, script)
    rig.fetched(repo, checkpoint)
    objects = shell(repo, "git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")
    assert SECRET not in objects and "private" not in objects
    async with resume(rig, repo, checkpoint) as workdir:
        assert "'stash@{0}', 'leak'" in workdir.resumed and "are lost" in workdir.resumed
