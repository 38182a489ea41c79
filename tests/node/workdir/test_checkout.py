"""Pinning at submit, against a scripted list of nodes."""

import socket
from types import SimpleNamespace

import pytest

from taskyard._git.command import without_credentials
from taskyard.checkout import Checkout, pin, pin_all
from taskyard.errors import TaskyardError
from taskyard.v1.fleet_service_pb2 import Node
from taskyard.v1.node_service_pb2 import NodeOffer
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.tasks.fetching import make_branch
from tests.support.programs import need
from tests.support.repos import commit, git, write_files


def fleet(rig, here=(), elsewhere=()):
    async def nodes():
        for name, repos in ((socket.gethostname(), here), ("far-away", elsewhere)):
            yield Node(online=True, offer=NodeOffer(name=name, repos=map(str, repos)))

    async def upload(path):
        return SimpleNamespace(id=await rig.upload(path, path.name, 0))

    return SimpleNamespace(nodes=nodes, upload=upload)


async def test_a_local_node_needs_no_upload(rig, repo, monkeypatch):
    monkeypatch.chdir(repo / "docs")
    write_files(repo, {"app.py": "edited"})
    spec = TaskSpec(repo=".")
    (warning,) = await pin(fleet(rig, here=[repo]), spec)
    assert "uncommitted" in warning
    assert (spec.repo, spec.ref) == (str(repo), git(repo, "rev-parse", "HEAD"))
    assert not rig.stored


async def test_only_unpushed_commits_travel_once_for_a_batch(rig, repo):
    origin = repo.with_name("origin.git")
    git(repo, "clone", "--quiet", "--bare", ".", origin)
    git(repo, "remote", "add", "origin", "../origin.git")
    git(repo, "fetch", "--quiet")
    client = fleet(rig, elsewhere=[origin])
    await pin(client, pushed := TaskSpec(repo=str(repo)))
    assert (pushed.source.origin, rig.stored) == (str(origin), {})

    unpushed = commit(repo, {"unpushed.txt": ""})
    specs = [TaskSpec(repo=str(repo)) for _ in range(3)]
    assert await pin_all(client, specs) == []
    (bundle,) = rig.stored.values()
    assert bundle.startswith(f"# v2 git bundle\n-{pushed.ref}".encode())
    result = await rig.run(
        repo, {"a.txt": ""}, node=rig.new_node([str(origin)]), ref=unpushed, source=specs[2].source
    )
    assert (result.base_sha, result.files_changed) == (unpushed, ["a.txt"])
    child = await rig.run(repo, {}, node=rig.new_node([str(origin)]), after=[result], source=pushed.source)
    assert child.base_sha == result.commit_sha


async def test_a_node_with_neither_path_nor_remote_gets_the_history(rig, repo):
    await pin(fleet(rig, elsewhere=["*"]), spec := TaskSpec(repo=str(repo)))
    repo.rename(repo.with_name("out-of-reach"))
    task = {"ref": spec.ref, "source": spec.source, "task_id": "one"}
    async with rig.open(repo, **task) as workdir:
        write_files(workdir.path, {"a.txt": ""})
        checkpoint = await workdir.snapshot()
    result = await rig.run(repo, {"b.txt": ""}, node=rig.new_node(), checkpoint=checkpoint, **task)
    assert (result.base_sha, result.files_changed) == (spec.ref, ["a.txt", "b.txt"])


async def test_lfs_content_goes_to_the_node_and_comes_back(rig, repo):
    need("git-lfs")
    git(repo, "lfs", "install", "--local")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old" * 99})
    for client in (fleet(rig, here=[repo]), fleet(rig, elsewhere=["*"])):
        await pin(client, spec := TaskSpec(repo=str(repo)))
        async with rig.open(repo, ref=spec.ref, source=spec.source, node=rig.new_node()) as workdir:
            assert (workdir.path / "old.bin").read_text() == "old" * 99
            write_files(workdir.path, {"new.bin": "new" * 99})
            await workdir.commit("Add a file")
            result = await workdir.publish()
    await make_branch(
        rig, await Checkout.around(repo), "result", result.commit_sha, result.bundle_artifact_id
    )
    git(repo, "switch", "result")
    assert (repo / "new.bin").read_text() == "new" * 99


async def test_what_is_not_local_passes_through(rig, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Ada")
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "ada@example.com")
    for location in ("https://example.com/a.git", "git@example.com:a.git", "/only/on/the/node"):
        spec = TaskSpec(repo=location, ref="main")
        assert await pin(fleet(rig, elsewhere=["/only/*"]), spec) == []
        assert (spec.repo, spec.ref, spec.HasField("source")) == (location, "main", False)
        assert (spec.git.author.name, spec.git.author.email) == ("Ada", "ada@example.com")


async def test_mistakes_name_their_cause(rig, repo, tmp_path):
    git(tmp_path, "init", "--quiet", "empty")
    for location, ref, cause in [
        (tmp_path / "absent", "", "no folder"),
        (tmp_path, "", "not in a git repository"),
        (tmp_path / "empty", "", "no commits yet"),
        (repo, "nope", "no branch, tag or commit 'nope'"),
        (repo, "--all", "no branch, tag or commit '--all'"),
    ]:
        with pytest.raises(TaskyardError, match=cause):
            await pin(fleet(rig), TaskSpec(repo=str(location), ref=ref))


def test_logins_are_removed_from_urls():
    assert without_credentials("https://me:p@ss@host:8/a.git?token=x") == "https://host:8/a.git"
    assert without_credentials("https://token@host/a.git") == "https://host/a.git"
    assert without_credentials("ssh://git:password@host/a.git") == "ssh://git@host/a.git"
