"""Where commits come from: refs, the cache, submodules, and what is refused."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, FAILURE_CODE_REPOSITORY_ERROR
from tests.node.helpers import completed, script, shell_config
from tests.node.workdir.rig import fails
from tests.support.http_server import LocalServer
from tests.support.repos import commit, git, make_repo, write_files


async def test_refs_are_fresh_and_a_cached_commit_needs_no_fetch(rig, repo):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "--annotate", "--message", "One", "v1")
    assert (await rig.run(repo, {}, ref="main")).base_sha == first
    second = commit(repo, {"b": ""})
    git(repo, "checkout", "--quiet", "--detach")
    detached = commit(repo, {"c": ""})
    git(repo, "update-ref", "refs/pull/1/head", second)
    expected = {
        "main": second,
        "v1": first,
        first[:10]: first,
        "refs/pull/1/head": second,
        detached: detached,
    }
    for ref, sha in expected.items():
        assert (await rig.run(repo, {}, ref=ref)).base_sha == sha
    shutil.rmtree(repo / ".git")
    assert (await rig.run(repo, {}, ref=detached)).base_sha == detached
    with fails(FAILURE_CODE_REPOSITORY_ERROR):
        await rig.run(repo, {}, ref="main")


async def test_a_packed_repository_is_fetched_from_a_plain_file_server(rig, repo):
    git(repo, "gc", "--quiet")
    git(repo, "update-server-info")
    with LocalServer(partial(SimpleHTTPRequestHandler, directory=repo)) as server:
        result = await rig.run(f"{server.url}/.git", {}, node=rig.new_node(repos=[f"{server.url}/*"]))
    assert result.base_sha == git(repo, "rev-parse", "HEAD")


async def test_unknown_and_hostile_names_stay_data(rig, repo, tmp_path):
    ran = tmp_path / "ran"
    for ref in (
        "nope",
        "f" * 40,
        "refs/nope",
        f"--upload-pack=touch {ran}",
        "main:x",
        "^main",
        "@{u}",
        "a\0b",
    ):
        with fails(FAILURE_CODE_INVALID_TASK, "has no branch, tag or commit"):
            await rig.run(repo, {}, ref=ref)
    anything = rig.new_node(repos=["*"])
    with fails(FAILURE_CODE_REPOSITORY_ERROR, "not allowed"):
        await rig.run(f"ext::touch {ran}", {}, node=anything)
    for location in (f"--upload-pack=touch {ran}", "relative", rig.root / "attempts"):
        with fails(FAILURE_CODE_INVALID_TASK, "may not touch"):
            await rig.run(location, {}, node=anything)
    (repo / "link").symlink_to(make_repo(tmp_path / "unlisted"))
    with fails(FAILURE_CODE_INVALID_TASK, "may not touch"):
        await rig.run(repo / "link", {})
    with fails(FAILURE_CODE_REPOSITORY_ERROR, "does not exist"):
        await rig.run(repo.with_name("absent"), {})
    assert not ran.exists()


async def test_a_damaged_cache_falls_back_to_a_plain_clone_and_heals(rig, repo):
    await rig.run(repo, {})
    (pack,) = rig.root.glob("clones/*/objects/pack/*.pack")
    pack.chmod(0o644)
    content = pack.read_bytes()
    pack.write_bytes(content[:-60] + bytes(40) + content[-20:])
    for notes in (1, 0):
        async with rig.open(repo) as workdir:
            assert (workdir.path / "docs/guide.md").read_text() == "guide\n"
            assert ["plain clone" in note for note in workdir.notes] == [True] * notes


async def test_sweep_removes_what_a_crash_left(rig):
    write_files(rig.root, {"attempts/dead/work/modules/file": ""})
    (rig.root / "attempts/dead/work/modules").chmod(0o500)
    await rig.node.sweep()
    assert not (rig.root / "attempts").exists()


async def test_a_shallow_repository(rig, repo):
    commit(repo, {"second.txt": ""})
    git(repo.parent, "clone", "--quiet", "--depth=1", repo.as_uri(), "shallow")
    shallow = repo.with_name("shallow")
    parent = await rig.run(shallow, {"a.txt": ""})
    async with rig.open(shallow, after=[parent], node=rig.new_node()) as workdir:
        assert git(workdir.path, "rev-list", "--count", "HEAD") == "2"


async def test_a_partial_clone_gives_its_checked_out_commit(rig, repo):
    commit(repo, {"app.py": "rewritten\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo.parent, "clone", "--quiet", "--filter=blob:none", repo.as_uri(), "partial")
    partial = repo.with_name("partial")
    for files in ({}, {"later.txt": ""}):
        result = await rig.run(partial, {"a.txt": ""}, ref=commit(partial, files))
        git(partial, "bundle", "unbundle", rig.file(result.bundle_artifact_id))
        assert git(partial, "show", f"{result.commit_sha}:app.py") == "rewritten"


async def test_a_sparse_partial_clone_is_refused_with_the_remedy(rig, repo):
    head = commit(repo, {"left/out.txt": "absent\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo.parent, "clone", "--quiet", "--sparse", "--filter=blob:none", repo.as_uri(), "sparse")
    with fails(FAILURE_CODE_INVALID_TASK, "lacks files.*URL"):
        await rig.run(repo.with_name("sparse"), {}, ref=head)


@pytest.fixture
def superproject(repo, tmp_path):
    inner, library = (
        make_repo(repo.with_name("inner")),
        make_repo(repo.with_name("library"), {"lib.py": "1\n"}),
    )
    unlisted = make_repo(tmp_path / "unlisted")
    for parent, path, url, child in [
        (library, "inner", "../inner", inner),
        (repo, "vendor/library", "../library", library),
        (repo, "unlisted", unlisted, unlisted),
    ]:
        git(parent, "config", "--file", ".gitmodules", f"submodule.{path}.path", path)
        git(parent, "config", "--file", ".gitmodules", f"submodule.{path}.url", url)
        git(
            parent, "update-index", "--add", "--cacheinfo", f"160000,{git(child, 'rev-parse', 'HEAD')},{path}"
        )
        (parent / path).mkdir(parents=True)
        commit(parent, {})
    return repo


async def test_submodules_come_only_from_listed_repositories(rig, superproject, tmp_path):
    async with rig.open(superproject) as workdir:
        library = workdir.path / "vendor/library"
        assert (library / "inner/README.md").exists()
        assert not list((workdir.path / "unlisted").iterdir())
        assert "'unlisted' is empty" in workdir.notes[0]
        assert git(workdir.path, "status", "--porcelain") == ""

        git(library, "config", "core.fsmonitor", f"touch {tmp_path}/ran")
        write_files(workdir.path, {"a.txt": "", "vendor/library/lib.log": ""})
        await workdir.commit("Work")
        await workdir.checkout.restore()
        assert (await workdir.publish()).files_changed == ["a.txt"]
        assert not (tmp_path / "ran").exists()

        write_files(library, {"lib.py": "2\n"})
        with fails(FAILURE_CODE_INVALID_TASK, "edited the submodule 'vendor/library'"):
            await workdir.commit("Edit the library")
        shutil.rmtree(library)
        await workdir.commit("Drop the library")
        assert (await workdir.publish()).files_changed == ["a.txt", "vendor/library"]
        library.write_text("A file now\n")
        sha = await workdir.commit("Replace the library")
        assert git(workdir.path, "show", f"{sha}:vendor/library") == "A file now"


async def test_a_task_cannot_send_the_node_to_a_submodule_url_of_its_own(rig, superproject):
    async with rig.open(superproject) as workdir:
        elsewhere = superproject.parent / "stolen-data"
        git(workdir.path, "config", "--file", ".gitmodules", "submodule.vendor/library.url", elsewhere)
        async with workdir.fresh_checkout(await workdir.commit("Move it")) as checkout:
            assert (checkout.path / "vendor/library/inner/README.md").exists()


async def test_only_the_tasks_own_new_files_in_a_submodule_fail_it(tenant, client, superproject):
    setup = 'setup = "cd vendor/library; mkdir build; touch build/lib.o inner/made"'
    tables = f'[repositories."{superproject}"]\n{setup}'
    tenant.start_node(shell_config(superproject.parent, 'isolation = "host"', tables))
    await completed(client, script("test -f vendor/library/inner/made", repo=str(superproject)))
    task = await client.submit(script("touch vendor/library/inner/mine", repo=str(superproject)))
    failure = (await client.wait(task.id)).failure
    assert "added 'vendor/library/inner/mine' to the submodule 'vendor/library/inner'" in failure.message
