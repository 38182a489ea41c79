import asyncio
import os
import shutil
import subprocess
import sys
from base64 import b64encode
from urllib.parse import quote

from taskyard._support.limits import CHUNK_BYTES
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_SECRET_IN_COMMIT,
)
from tests.node.workdir.rig import fails
from tests.support.repos import commit, git, write_files


async def test_patch_and_bundle_reproduce_the_work_and_the_checkout_is_untouched(rig, repo):
    head = git(repo, "rev-parse", "HEAD")
    before = {path: path.stat().st_mtime_ns for path in repo.rglob("*")}
    async with rig.open(repo) as workdir:
        odd_name = os.fsdecode(b"caf\xe9 \n*.txt")
        edits = {
            "app.py": "one\r\n2\nthree",
            "blob": bytes(range(256)),
            odd_name: b"\xe9\n",
            "x.log": "ignored",
        }
        write_files(workdir.path, edits)
        (workdir.path / "blob").chmod(0o755)
        (workdir.path / "docs").rename(workdir.path / "manual")
        (workdir.path / "docs").symlink_to("manual")
        sha = await workdir.commit("Edit things")
        result = await workdir.publish()
    assert {path: path.stat().st_mtime_ns for path in repo.rglob("*")} == before
    assert not list((rig.root / "attempts").iterdir())
    assert (result.base_sha, result.commit_sha) == (head, sha)
    assert result.files_changed == [
        "app.py",
        "blob",
        "caf\\xe9 \n*.txt",
        "docs",
        "docs/guide.md",
        "manual/guide.md",
    ]
    assert (result.insertions, result.deletions) == (5, 3)

    git(repo, "bundle", "unbundle", rig.file(result.bundle_artifact_id))
    git(repo, "apply", "--index", rig.file(result.patch_artifact_id))
    assert git(repo, "write-tree") == git(repo, "rev-parse", f"{sha}^{{tree}}")
    assert (repo / "app.py").read_bytes() == b"one\r\n2\nthree"
    assert os.access(repo / "blob", os.X_OK)


async def test_no_change_uploads_nothing(rig, repo):
    result = await rig.run(repo, {"app.py": "one\ntwo\nthree\n"})
    assert result.commit_sha == result.base_sha == git(repo, "rev-parse", "HEAD")
    assert not rig.stored


async def test_the_agent_can_use_git_and_the_identity_is_configurable(rig, repo):
    git(repo, "tag", "v1")
    node = rig.new_node(author_name="Build Bot", author_email="bot@example.com")
    async with rig.open(repo, node=node) as workdir:
        assert git(workdir.path, "status", "--porcelain") == ""
        assert git(workdir.path, "describe", "--tags", "origin/main") == "v1"
        commit(workdir.path, {"app.py": "uno\ntwo\nthree\n"})
        write_files(workdir.path, {"later.txt": "uncommitted\n"})
        sha = await workdir.commit("Translate")
        assert (
            git(workdir.path, "log", "-1", "--format=%an %ce %s", sha)
            == "Build Bot bot@example.com Translate"
        )
        assert (await workdir.publish()).files_changed == ["app.py", "later.txt"]


async def test_nothing_that_a_task_plants_runs_or_is_followed(rig, repo, tmp_path):
    ran, outside = tmp_path / "ran", tmp_path / "outside"
    write_files(outside, {"guide.md": "private\n"})
    trap = f"touch {ran}"
    async with rig.open(repo) as workdir:
        write_files(
            workdir.path, {"nested/deep/kept.txt": "kept\n", ".gitattributes": "* filter=trap diff=trap\n"}
        )
        for folder in (workdir.path / "nested/deep", workdir.path / "nested", workdir.path):
            git(folder, "init", "--quiet")
            git(folder, "commit", "--allow-empty", "-qm", "Nested")
            for key in ("core.fsmonitor", "filter.trap.clean", "filter.trap.smudge", "diff.trap.command"):
                git(folder, "config", key, trap)
            for hook in ("pre-commit", "post-index-change", "reference-transaction"):
                write_files(folder, {f".git/hooks/{hook}": f"#!/bin/sh\n{trap}\n"})
                (folder / ".git/hooks" / hook).chmod(0o755)
        shutil.rmtree(workdir.path / "docs")
        (workdir.path / "docs").symlink_to(outside)
        os.mkfifo(workdir.path / "pipe")
        await workdir.snapshot()
        await workdir.commit("First")
        await workdir.checkout.restore()
        shutil.rmtree(workdir.path / ".git")
        shutil.rmtree(workdir.path / "docs")
        (workdir.path / "docs").symlink_to(outside)
        (workdir.path / ".git").symlink_to(repo / ".git")
        await workdir.commit("Second")
        result = await workdir.publish()
    assert not ran.exists()
    assert result.files_changed == [".gitattributes", "docs", "docs/guide.md", "nested/deep/kept.txt"]
    assert b"private" not in rig.stored[result.patch_artifact_id]
    assert (outside / "guide.md").exists()
    assert git(repo, "rev-list", "--all", "--count") == "1"


async def test_restore_undoes_a_checks_edits_and_keeps_its_new_files(rig, repo, tmp_path):
    write_files(tmp_path, {"outside/guide.md": "private\n"})
    async with rig.open(repo) as workdir:
        write_files(workdir.path, {"new.txt": "work\n", "build.log": "cache\n"})
        async with workdir.fresh_checkout(await workdir.commit("Work")) as fresh:
            assert not (fresh.path / "build.log").exists() and not await fresh.is_edited()
            write_files(fresh.path, {"new.txt": "oops\n", ".gitignore": None, "report": "x", "app.py": None})
            shutil.rmtree(fresh.path / "docs")
            (fresh.path / "docs").symlink_to(tmp_path / "outside")
            assert await fresh.is_edited()
            await fresh.restore()
            assert git(fresh.path, "status", "--porcelain") == "?? report"
    assert (tmp_path / "outside/guide.md").read_text() == "private\n"


async def test_a_checkpoint_leaves_out_only_the_files_with_a_secret(rig, repo):
    secret = "hunter2-hunter2"
    across_chunks = b"\0" * (CHUNK_BYTES - 4) + secret.encode()
    for location in (repo, ""):
        async with rig.open(location, secrets=[secret]) as workdir:
            write_files(workdir.path, {"data.bin": across_chunks, f"{secret}/a.txt": "", "fine.txt": "x"})
            checkpoint = await workdir.snapshot()
            assert "'data.bin'" in workdir.unsaved and secret not in workdir.unsaved
        async with rig.open(location, checkpoint=checkpoint) as workdir:
            assert [name for name in ("data.bin", secret, "fine.txt") if (workdir.path / name).exists()] == [
                "fine.txt"
            ]


async def test_a_file_that_gains_a_secret_stays_as_it_was_last_saved(rig, repo):
    for location in (repo, ""):
        checkpoint, options = None, {"secrets": ["hunter2-hunter2\n"], "task_id": "1" * 36}
        for edits in (["good", "key=hunter2-hunter2;"], ["still hunter2-hunter2"], []):
            async with rig.open(location, checkpoint=checkpoint, **options) as workdir:
                assert checkpoint is None or (workdir.path / "app.py").read_text() == "good"
                for text in edits:
                    write_files(workdir.path, {"app.py": text})
                    checkpoint = await workdir.snapshot()


async def test_so_does_one_whose_secret_was_committed(rig, repo):
    options = {"secrets": ["hunter2-hunter2"], "task_id": "1" * 36}
    async with rig.open(repo, **options) as workdir:
        for text in ("good", "hunter2-hunter2"):
            commit(workdir.path, {"config.py": text})
            checkpoint = await workdir.snapshot()
    async with rig.open(repo, checkpoint=checkpoint, **options) as workdir:
        assert (workdir.path / "config.py").read_text() == "good"


async def test_a_checkpoint_that_would_be_too_large_leaves_out_the_large_files(rig, repo):
    for location in (repo, ""):
        async with rig.open(location) as workdir:
            write_files(workdir.path, {"huge": "", "fine.txt": "x"})
            os.truncate(workdir.path / "huge", 5 * 2**30)
            checkpoint = await workdir.snapshot()
            assert "'huge'" in workdir.unsaved
        async with rig.open(location, checkpoint=checkpoint) as workdir:
            assert (workdir.path / "fine.txt").exists()


async def test_a_secret_stops_a_commit(rig, repo):
    secret = "hunter2-hunter2"
    with fails(FAILURE_CODE_SECRET_IN_COMMIT, r"'\.env'"):
        await rig.run(repo, {".env": f"KEY={secret}"}, secrets=[secret])
    url, login = quote(odd := "p@ss/word+1", safe=""), b64encode(f"me:u{odd}".encode()).decode()
    for text in (f"postgres://app:{url}@db", f'"auth": "{login}"'):
        with fails(FAILURE_CODE_SECRET_IN_COMMIT):
            await rig.run(repo, {"settings": text}, secrets=[odd])
    assert not rig.stored
    result = await rig.run(repo, {"ignored.log": secret, "a.txt": "none"}, secrets=[secret, "none"])
    assert result.files_changed == ["a.txt"]


async def test_a_huge_file_is_refused_before_it_is_read(rig, repo):
    async with rig.open(repo) as workdir:
        with (workdir.path / "sparse").open("wb") as file:
            file.truncate(2**36)
        with fails(FAILURE_CODE_LIMIT_EXCEEDED):
            await workdir.commit("Huge")


async def test_concurrent_tasks_share_one_clone(rig, repo):
    results = await asyncio.gather(*(rig.run(repo, {f"{number}.txt": "x"}) for number in range(6)))
    assert [result.files_changed for result in results] == [[f"{number}.txt"] for number in range(6)]
    assert len(list((rig.root / "clones").iterdir())) == 1


async def test_a_link_swapped_in_during_a_snapshot_is_not_followed(rig, repo, tmp_path):
    write_files(tmp_path, {f"outside/{number}": "private" for number in range(30)})
    swap = "import os\nwhile True:\n for old, new in ('dt', 'ld', 'dl', 'td'): os.rename(old, new)"
    async with rig.open(repo) as workdir:
        write_files(workdir.path, {f"d/{number}": "public" for number in range(30)})
        (workdir.path / "l").symlink_to(tmp_path / "outside")
        await workdir.snapshot()
        with subprocess.Popen([sys.executable, "-c", swap], cwd=workdir.path) as task:
            try:
                for _ in range(10):
                    await workdir.snapshot()
            finally:
                task.kill()
        objects = git(workdir.path, "cat-file", "--batch", "--batch-all-objects")
    assert "public" in objects
    assert "private" not in objects
