"""Where a line of work began, and all that it holds."""

from tests.support.repos import commit, git, write_files


async def test_follow_ups_dependents_and_retries_keep_the_beginning(rig, repo):
    began = git(repo, "rev-parse", "HEAD")
    async with rig.open(repo) as workdir:
        write_files(workdir.path, {"first.txt": ""})
        await workdir.commit("First")
        first, finished = await workdir.publish(), await workdir.snapshot()
    assert (first.line.start_sha, first.line.patch_artifact_id) == (began, first.patch_artifact_id)
    commit(repo, {"later.txt": ""})

    async with rig.open(repo, checkpoint=finished, task_id="second") as workdir:
        write_files(workdir.path, {"second.txt": ""})
        checkpoint = await workdir.snapshot()
    second = await rig.run(repo, {}, checkpoint=checkpoint, task_id="second", node=rig.new_node())
    third = await rig.run(repo, {"third.txt": ""}, after=[second], node=rig.new_node())
    assert third.files_changed == ["third.txt"]
    assert (third.line.start_sha, third.line.commit_count) == (began, 3)
    assert third.line.files_changed == ["first.txt", "second.txt", "third.txt"]
    assert [each.sha for each in third.line.commits] == [each.commit_sha for each in (third, second, first)]
    assert b"first.txt" in rig.stored[third.line.patch_artifact_id]

    second.ClearField("line")
    async with rig.open(repo, after=[second], node=rig.new_node()) as workdir:
        assert workdir.began == began
    async with rig.open(repo, after=[third], onto="main") as workdir:
        assert workdir.began == git(repo, "rev-parse", "main")
