"""What a task has of its submitter's clone: refs, ignore rules, and the moment of submission."""

import json

import pytest

from taskyard import TaskSpec
from taskyard.checkout import pin
from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.node.workdir.rig import shell
from tests.node.workdir.test_checkout import fleet
from tests.node.workdir.test_end_to_end import SHELL
from tests.support.programs import need
from tests.support.repos import commit, git, write_files

VIEW = "git describe; git rev-parse main origin/main origin/HEAD; git tag"


@pytest.mark.parametrize("way", ["path", "origin", "upload"])
async def test_a_task_sees_the_submitters_refs_and_ignore_rules(rig, repo, tmp_path, monkeypatch, way):
    origin = repo.with_name("origin.git")
    git(repo, "clone", "-q", "--bare", ".", origin)
    git(repo, "remote", "add", "origin", origin)
    git(repo, "tag", "-am", "Old", "moves")
    git(repo, "tag", "goes")
    git(repo, "push", "-q", "--tags", "origin", "main")
    git(repo, "remote", "set-head", "origin", "main")
    node = rig.new_node([str(origin if way == "origin" else repo)])
    await rig.run(origin if way == "origin" else repo, {}, node=node)

    commit(repo, {"pushed": ""})
    git(repo, "push", "-q", "origin", "main")
    git(repo, "tag", "-fam", "New", "moves")
    git(repo, "tag", "-d", "goes")
    commit(repo, {"unpushed": ""})
    git(repo, "switch", "-qc", "feature", "HEAD~")
    write_files(tmp_path, {"config/git/ignore": "node_modules/\n"})
    write_files(repo, {".git/info/exclude": "# Mine\n*.tmp\n"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    nodes = {"here": [repo]} if way == "path" else {"elsewhere": [origin if way == "origin" else repo]}
    await pin(fleet(rig, **nodes), spec := TaskSpec(repo=str(repo)))
    monkeypatch.delenv("XDG_CONFIG_HOME")

    expected = shell(repo, VIEW)
    git(repo, "tag", "-fam", "Later", "moves", commit(repo, {"later": ""}))
    git(repo, "push", "-q", "origin", "feature:main")
    newest = git(repo, "rev-parse", "HEAD")
    if way == "upload":
        repo.rename(repo.with_name("out-of-reach"))
    async with rig.open(repo, node=node, ref=spec.ref, source=spec.source, git=spec.git) as workdir:
        assert shell(workdir.path, VIEW) == expected
        fetched = shell(workdir.path, "git fetch -q; git rev-parse origin/main")
        assert fetched == (spec.ref if way == "upload" else newest)
        write_files(workdir.path, {"node_modules/a.js": "", "a.tmp": "", "kept": ""})
        assert git(workdir.path, "status", "--porcelain") == "?? kept"
        async with workdir.fresh_checkout(await workdir.commit("Work")) as fresh:
            assert shell(fresh.path, "git diff --name-only feature") == "kept"


async def test_a_cached_commit_comes_with_fresh_tags(rig, repo):
    url, head = repo.as_uri(), git(repo, "rev-parse", "HEAD")
    node = rig.new_node([url])
    for tag in ("v1", "v2"):
        git(repo, "tag", tag)
        async with rig.open(url, node=node, ref=head) as workdir:
            assert git(workdir.path, "tag").endswith(tag)
            assert git(workdir.path, "rev-parse", "main", "origin/HEAD").split() == [head, head]


async def test_a_local_path_from_the_api_is_pinned_at_submission(tenant, client, repo):
    write_files(repo, {".git/info/exclude": "*.tmp\n"})
    submitted = commit(repo, {"before": ""})
    task = await client.submit(TaskSpec(executor="shell", repo=str(repo), prompt="touch a a.tmp"))
    commit(repo, {"after": ""})
    git(repo, "switch", "-qc", "other")
    commit(repo, {"elsewhere": ""})
    tenant.start_node(f'isolation = "host"\nrepos = ["{repo}"]\n{SHELL}')
    task = await client.wait(task.id)
    assert task.status == TASK_STATUS_COMPLETED, task.failure
    assert (task.result.base_sha, task.result.files_changed) == (submitted, ["a"])

    for context in (
        {"author": {"name": "A\nB", "email": "a@a"}},
        {"branch": "a b"},
        {"refs": [{"name": "HEAD"}]},
    ):
        with pytest.raises(TaskyardError, match=r"git\."):
            await client.submit(TaskSpec(executor="shell", repo=str(repo), prompt="true", git=context))


async def test_a_schedules_task_starts_from_the_repository_as_it_is(rig, repo):
    as_of = {"as_of": {"seconds": int(git(repo, "show", "-s", "--format=%ct")) - 1}}
    head = commit(repo, {"later": ""})
    assert (await rig.run(repo, {}, git=as_of, labels={"taskyard/schedule": "nightly"})).base_sha == head


async def test_a_follow_up_starts_from_the_users_commit_too(tenant, repo):
    need("bwrap")
    tenant.start_node(f'repos = ["{repo}"]\n{SHELL}')

    def run(script, *flags):
        done = tenant.cli("run", "-e", "shell", "--repo", ".", "--json", *flags, script, cwd=repo)
        return json.loads(done.stdout)["id"]

    first = run(
        "git fetch; echo 1 > first; git add first; git commit -qm First", "--verify", "git diff --check main"
    )
    tenant.cli("fetch", first, "--branch", "feat", cwd=repo)
    git(repo, "switch", "-q", "feat")
    commit(repo, {"mine": "2\n"})
    second = run("cat first mine > second", "--follows", first)
    assert tenant.cli("diff", second, cwd=repo).stdout.count("diff --git") == 1
    assert tenant.cli("diff", second, "--all", cwd=repo).stdout.count("diff --git") == 3

    assert "checked out" in tenant.cli("fetch", second, "--branch", "feat", cwd=repo, check=False).stderr
    git(repo, "switch", "-q", "main")
    tenant.cli("fetch", second, "--branch", "feat", cwd=repo)
    assert git(repo, "show", "feat:second") == "1\n2"
    assert "other commits" in tenant.cli("fetch", first, "--branch", "feat", cwd=repo, check=False).stderr

    commit(repo, {"beside": "3\n"})
    run("cat second beside", "--follows", second)
