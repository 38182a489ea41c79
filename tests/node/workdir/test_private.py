"""Repositories behind real HTTPS and SSH servers."""

import hashlib

import pytest

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_REPOSITORY_ERROR,
    FAILURE_CODE_SECRET_IN_COMMIT,
)
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.landing.branch import Branch
from taskyard_node.storage.disk import Disk
from taskyard_node.workdir import Workdirs
from tests.node.workdir.rig import fails
from tests.support.git_server import HttpsGitServer, SshGitServer
from tests.support.programs import need
from tests.support.repos import commit, git, write_files


async def push(workdir, commit):
    await Branch(workdir, "main").push(workdir.start.target, commit)


@pytest.fixture
def https(tmp_path, monkeypatch):
    with HttpsGitServer(tmp_path / "https") as server:
        monkeypatch.setenv("PUSH_TOKEN", server.push_token)
        write_files(tmp_path, {"token": f"\ufeff{server.read_token}\r\n"})
        server.settings = {"token_file": tmp_path / "token", "ca_file": server.ca_file}
        yield server


async def test_https_tokens_work_and_stay_off_the_disk(rig, repo, https, tmp_path, monkeypatch):
    write_files(tmp_path, {"home/.gitconfig": "[credential]\nhelper = store\n"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    url, repos = https.host(repo), [f"{https.url}/*"]
    for absent, cause in (("ca_file", "certificate"), ("token_file", "Username")):
        node = rig.new_node(repos, **{**https.settings, absent: None})
        with fails(FAILURE_CODE_REPOSITORY_ERROR, cause):
            await rig.run(url, {}, node=node)

    node = rig.new_node(repos, **https.settings)
    result = await rig.run(url, {"a.txt": ""}, node=node)
    async with rig.open(url, node=node, after=[result], onto="main") as workdir:
        with fails(FAILURE_CODE_INVALID_TASK, "may not push"):
            await push(workdir, result.commit_sha)

    node = rig.new_node(repos, **https.settings, push={"token_env": "PUSH_TOKEN"})
    assert node.secrets == [https.read_token, https.push_token]
    assert node.hidden_paths == [tmp_path / "token"]
    async with rig.open(url, node=node, after=[result], onto="main") as workdir:
        await push(workdir, result.commit_sha)
        written = [*rig.root.rglob("*"), *(tmp_path / "home").rglob("*")]
        assert not [path for path in written if path.is_file() and b"-0123456789abcdef" in path.read_bytes()]
        write_files(workdir.path, {"leak": https.push_token})
        with fails(FAILURE_CODE_SECRET_IN_COMMIT):
            await workdir.commit("Leak")
    assert git(https.root / "app.git", "rev-parse", "main") == result.commit_sha
    assert all("receive-pack" in path for path, token in https.requests if token == https.push_token)


async def test_lfs_content_arrives_travels_and_is_pushed(rig, repo, https):
    need("git-lfs")
    old, new = b"old weights" * 100, b"new weights" * 100
    oid = hashlib.sha256(old).hexdigest()
    https.lfs_objects[oid] = old
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(old)}\n"
    elsewhere = f"[lfs]\nurl = {https.url}/elsewhere/info/lfs\n"
    commit(
        repo, {"m/.gitattributes": "*.bin filter=lfs -text\n", "m/a.bin": pointer, ".lfsconfig": elsewhere}
    )
    url = https.host(repo)

    def node(**more):
        return rig.new_node([url], **https.settings, push={"token_env": "PUSH_TOKEN"}, **more)

    async with rig.open(url, node=node()) as workdir:
        assert (workdir.path / "m/a.bin").read_bytes() == old
        assert git(workdir.path, "status", "--porcelain") == ""
        write_files(workdir.path, {"m/b.bin": new})
        await workdir.commit("Add weights")
        write_files(workdir.path, {"m/a.bin": None})
        await workdir.checkout.restore()
        assert (workdir.path / "m/a.bin").read_bytes() == old
        result = await workdir.publish()
    assert result.files_changed == ["m/b.bin"]
    assert b"+oid sha256:" in rig.stored[result.patch_artifact_id]

    async with rig.open(url, node=node(), after=[result], onto="main") as workdir:
        async with workdir.fresh_checkout(result.commit_sha) as fresh:
            assert (fresh.path / "m/b.bin").read_bytes() == new
        await push(workdir, result.commit_sha)
    assert new in https.lfs_objects.values()
    assert not [path for path, _ in https.requests if "elsewhere" in path]
    async with rig.open(url, node=node(lfs=False)) as workdir:
        assert (workdir.path / "m/a.bin").read_text() == pointer


async def test_ssh_keys_and_known_hosts(rig, repo, tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with SshGitServer(tmp_path / "ssh") as server:
        url = server.host(repo)
        (tmp_path / "no_hosts").touch()
        node = rig.new_node([url], ssh_key=server.key, known_hosts=tmp_path / "no_hosts")
        with fails(FAILURE_CODE_REPOSITORY_ERROR, "Host key verification failed"):
            await rig.run(url, {}, node=node)

        node = rig.new_node(
            [url], ssh_key=server.key, known_hosts=server.known_hosts, push={"ssh_key": server.key}
        )
        async with rig.open(url, node=node, onto="main") as workdir:
            write_files(workdir.path, {"id": server.key.read_text()})
            with fails(FAILURE_CODE_SECRET_IN_COMMIT):
                await workdir.commit("Leak")
            write_files(workdir.path, {"id": "harmless"})
            sha = await workdir.commit("Work")
            await push(workdir, sha)
        assert git(server.root / "app.git", "rev-parse", "main") == sha


async def test_a_name_that_is_not_listed_selects_nothing(rig, repo, https):
    url, tables = https.host(repo), {}
    tables[f"{https.url}/*"] = RepositoryConfig(**https.settings, env={"PRIVATE": "yes"}, mounts=[https.root])
    tables["*"] = RepositoryConfig(caches=["CACHE"])
    node = Workdirs(Disk(rig.folder / "node"), [str(repo)], tables)
    for name, origin in ((repo, url), (url, repo)):
        async with rig.open(name, node=node, source={"origin": str(origin)}) as workdir:
            assert (workdir.repository.config, workdir.repository.location) == (tables["*"], str(repo))
    with fails(FAILURE_CODE_INVALID_TASK, "may not touch"):
        await rig.run(url, {}, node=node, source={"origin": url})

    node = rig.new_node(["https://*.example.invalid/*"], **https.settings)
    for mark in "#?\\":
        with fails(FAILURE_CODE_INVALID_TASK, "may not touch"):
            await rig.run(f"{https.url}{mark}.example.invalid/app.git", {}, node=node)
    assert not https.requests


async def test_a_key_among_the_repositorys_variables_is_a_secret(rig, repo):
    node = rig.new_node(env={"REGISTRY_TOKEN": "for-the-private-registry", "DB_PASSWORD": "postgres"})
    assert node.secrets == ["for-the-private-registry"]
    with fails(FAILURE_CODE_SECRET_IN_COMMIT):
        await rig.run(repo, {".npmrc": "for-the-private-registry"}, node=node)


def test_a_signing_key_is_hidden_from_tasks(rig, tmp_path):
    assert rig.new_node(sign={"ssh_key": tmp_path / "key"}).hidden_paths == [tmp_path / "key"]
