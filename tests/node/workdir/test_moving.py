"""Checkpoints, dependents and merges. Each step runs on a node that has seen none of the earlier ones."""

import os

from taskyard.v1.task_pb2 import FAILURE_CODE_MERGE_CONFLICT
from tests.node.workdir.rig import fails
from tests.support.repos import commit, git, write_files


async def test_a_checkpoint_disturbs_nothing_and_continues_elsewhere(rig, repo):
    async with rig.open(repo, task_id="first") as workdir:
        write_files(workdir.path, {"half.txt": "half\n", "deps/big.js": "x", "docs/guide.md": None})
        git(workdir.path, "add", "half.txt")
        status = git(workdir.path, "status", "--porcelain")
        checkpoint = await workdir.snapshot()
        assert await workdir.snapshot() == checkpoint
        assert len(rig.stored) == 1
        assert git(workdir.path, "status", "--porcelain") == status
    commit(repo, {"unrelated.txt": "later\n"})

    async with rig.open(repo, node=rig.new_node(), task_id="first", checkpoint=checkpoint) as workdir:
        assert git(workdir.path, "status", "--porcelain") == "D docs/guide.md\n?? deps/\n?? half.txt"
        write_files(workdir.path, {".gitignore": "deps/\n"})
        await workdir.commit("Finish")
        result = await workdir.publish()
        finished = await workdir.snapshot()
        assert git(workdir.path, "rev-parse", f"{result.commit_sha}^") == checkpoint.base_sha
    assert result.files_changed == [".gitignore", "docs/guide.md", "half.txt"]

    follow_up = await rig.run(repo, {"more.txt": ""}, node=rig.new_node(), checkpoint=finished)
    assert (follow_up.base_sha, follow_up.files_changed) == (result.commit_sha, ["more.txt"])


async def test_a_plain_folder_moves_as_an_archive(rig):
    async with rig.open() as workdir:
        assert not (await workdir.snapshot()).bundle_artifact_id
        write_files(workdir.path, {"notes/a.txt": "kept", "run": "#!/bin/sh\n"})
        (workdir.path / "run").chmod(0o755)
        (workdir.path / "python").symlink_to("/usr/bin/python3")
        checkpoint = await workdir.snapshot()
    async with rig.open(node=rig.new_node(), checkpoint=checkpoint) as workdir:
        assert (workdir.path / "notes/a.txt").read_text() == "kept"
        assert os.access(workdir.path / "run", os.X_OK)
        assert str((workdir.path / "python").readlink()) == "/usr/bin/python3"


async def test_direct_parents_suffice_and_each_diff_is_its_own(rig, repo):
    root = await rig.run(repo, {"root.txt": ""})
    left = await rig.run(repo, {"app.py": "1\ntwo\nthree\n"}, after=[root], node=rig.new_node())
    right = await rig.run(repo, {"app.py": "one\ntwo\n3\n"}, after=[root], node=rig.new_node())
    idle = await rig.run(repo, {}, after=[left, right, root], node=rig.new_node())
    assert idle.commit_sha == idle.base_sha
    last = await rig.run(repo, {"last.txt": ""}, after=[idle], ref="main", node=rig.new_node())
    assert last.files_changed == ["last.txt"]
    git(repo, "bundle", "unbundle", rig.file(last.bundle_artifact_id))
    assert git(repo, "show", f"{last.commit_sha}:app.py") == "1\ntwo\n3"
    git(repo, "fsck", "--strict", last.commit_sha)


async def test_a_commit_is_merged_with_the_parents_work_and_a_branch_gives_way(rig, repo):
    parent, idle = await rig.run(repo, {"parent.txt": "new"}), await rig.run(repo, {})
    later = commit(repo, {"later.txt": ""})
    assert (await rig.run(repo, {}, after=[idle], ref=later)).base_sha == later
    both = await rig.work(repo, "cat parent.txt later.txt > own.txt", after=[parent], ref=later)
    assert both.files_changed == ["own.txt"]
    assert git(repo, "rev-parse", f"{both.base_sha}^1") == later
    assert (both.line.start_sha, both.line.files_changed) == (later, ["own.txt", "parent.txt"])
    async with rig.open(repo, after=[parent], ref="main") as workdir:
        assert (workdir.path / "parent.txt").exists()
        assert later[:12] in workdir.notes[0]
    landed = commit(repo, {"parent.txt": "as it was landed"})
    async with rig.open(repo, after=[parent], ref=landed) as workdir:
        assert not workdir.conflicts and landed[:12] in workdir.notes[0]
    git(repo, "reset", "--hard", later)
    git(repo, "bundle", "unbundle", rig.file(parent.bundle_artifact_id))
    git(repo, "merge", "--no-edit", parent.commit_sha)
    assert (await rig.run(repo, {}, after=[parent], ref="main")).base_sha == git(repo, "rev-parse", "HEAD")


async def test_conflicts_must_be_resolved_even_after_a_move(rig, repo):
    parents = [
        await rig.run(repo, {"app.py": "left\n", "docs/guide.md": None}),
        await rig.run(repo, {"app.py": "right\n", "docs/guide.md": "edited\n"}),
        await rig.run(repo, {"third.txt": "<<<<<<< HEAD is only an example\n"}),
    ]
    async with rig.open(repo, after=parents, task_id="child") as workdir:
        assert workdir.conflicts == ["TASKYARD_CONFLICTS", "app.py"]
        assert "docs/guide.md" in (workdir.path / "TASKYARD_CONFLICTS").read_text()
        write_files(workdir.path, {"TASKYARD_CONFLICTS": None})
        checkpoint = await workdir.snapshot()
    async with rig.open(repo, node=rig.new_node(), task_id="child", checkpoint=checkpoint) as workdir:
        assert workdir.conflicts == ["app.py"]
        with fails(FAILURE_CODE_MERGE_CONFLICT, r"'app\.py'"):
            await workdir.commit("Too soon")
        write_files(workdir.path, {"app.py": "both\n"})
        await workdir.commit("Resolve")
        result = await workdir.publish()
    git(repo, "bundle", "unbundle", rig.file(result.bundle_artifact_id))
    assert git(repo, "rev-parse", f"{result.commit_sha}^@").split() == [each.commit_sha for each in parents]
    assert "app.py" in git(repo, "diff", "--name-only", result.base_sha, result.commit_sha)
