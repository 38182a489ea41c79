"""What gets into a task's commits, whether it made them itself or left the files."""

import pytest

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_SECRET_IN_COMMIT,
)
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.storage.disk import Disk
from taskyard_node.workdir import Workdirs
from tests.node.workdir.rig import fails, shell
from tests.support.programs import need
from tests.support.repos import commit, git, make_repo, write_files

SECRET = "hunter2-hunter2"
SAVE = "git add -A; git commit -qm Save"
ROT13 = "tr a-z n-za-m"
either_way = pytest.mark.parametrize("save", ["true", SAVE], ids=["left", "committed"])


def everything(repo, result):
    return git(repo, "log", "--patch", "--format=fuller", f"{result.base_sha}..{result.commit_sha}")


@pytest.mark.parametrize(
    "leak", [f"echo {SECRET} > leak", f"touch {'x' * 140}{SECRET}", f"ln -s {SECRET} leak"]
)
async def test_a_secret_in_any_commit_goes_back_to_the_agent(rig, repo, leak):
    async with rig.open(repo, secrets=[SECRET]) as workdir:
        shell(workdir.path, f"{leak}; {SAVE}; git revert --no-edit HEAD; touch fine")
        with fails(FAILURE_CODE_SECRET_IN_COMMIT) as caught:
            await workdir.commit("Leak")
        assert "Rewrite" in caught.value.repair and "hunter" not in f"{caught.value}{caught.value.repair}"
        assert not rig.stored
        saved = everything(repo, rig.fetched(repo, await workdir.snapshot()))
        assert "fine" in saved and SECRET not in saved and "only as edits" in workdir.unsaved
        workdir.squash = True
        await workdir.commit("Squashed")
        workdir.squash = False
        shell(
            workdir.path,
            f"git reset -q HEAD~2; git add fine; git commit -qm 'Use {SECRET}' --author '{SECRET} <a@a>'",
        )
        await workdir.commit("Mended")
        assert SECRET not in everything(repo, rig.fetched(repo, await workdir.publish()))


@either_way
async def test_only_a_secret_that_the_change_adds_stops_it(rig, repo, save):
    commit(repo, {"compose.yml": "image: postgres:16\n", "postgres/init.sql": ""})
    harmless = "echo '# note' >> compose.yml; mv compose.yml stack.yml; echo x > postgres/more.sql"
    result = await rig.work(repo, f"{harmless}; {save}", secrets=["postgres"])
    assert result.files_changed == ["compose.yml", "postgres/more.sql", "stack.yml"]
    with fails(FAILURE_CODE_SECRET_IN_COMMIT, "compose.yml") as caught:
        await rig.work(repo, f"echo 'password: postgres' >> compose.yml; {save}", secrets=["postgres"])
    assert caught.value.repair


async def test_another_repositorys_key_is_no_secret_here(rig, repo):
    tables = {"https://*": RepositoryConfig(env={"API_KEY": "another-repositorys-key"})}
    node = Workdirs(Disk(rig.folder / "node"), [str(repo)], tables)
    assert (await rig.run(repo, {"a": "another-repositorys-key"}, node=node)).files_changed == ["a"]


@either_way
async def test_a_forced_file_is_kept_unless_it_is_not_the_tasks(rig, repo, save):
    commit(repo, {".gitignore": "data/\n", "lock": "old\n", "settings": "x\n"})
    async with rig.open(repo) as workdir:
        tree = workdir.checkout.tree
        write_files(workdir.path, {".env": "private", "deps/big.js": "", "lock": "by the setup\n"})
        tree.withheld, tree.edited_by_setup = {".env"}, {"lock": (workdir.path / "lock").stat().st_ctime_ns}
        tree.ignore([".env", "deps"])
        untrack = "git rm -q --cached settings; echo settings >> .gitignore"
        shell(
            workdir.path,
            f"mkdir data; touch data/case data/junk; git add -f data/case .env deps; {untrack}; {save}",
        )
        await workdir.commit("Work")
        result = rig.fetched(repo, await workdir.publish())
        assert "'.env', 'deps/big.js'" in workdir.notes[0]
    assert result.files_changed == [".gitignore", "data/case", "settings"]
    assert not [word for word in ("private", "big.js", "by the setup") if word in everything(repo, result)]


@either_way
@pytest.mark.parametrize("rule", ["text", "text eol=crlf", "ident"])
async def test_an_untouched_file_is_no_change_whatever_the_attributes_say(rig, repo, save, rule):
    commit(repo, {"old.txt": "$Id: stale $\r\nmixed\n"})
    write_files(repo, {".gitattributes": f"*.txt {rule}\n"})
    git(repo, "add", ".gitattributes")
    git(repo, "commit", "-qm", "Add attributes")
    result = await rig.work(repo, f"touch -d '1 hour ago' old.txt; touch new; {save}")
    assert result.files_changed == ["new"]
    assert "old.txt" not in everything(repo, result)


@either_way
async def test_a_required_filter_runs_or_the_change_is_refused(rig, repo, save):
    commit(
        repo,
        {".gitattributes": "*.key filter=scramble\n*.nb filter=tidy\n", "a.key": "uryyb\n", "b.key": "o\n"},
    )
    git(repo, "config", "filter.scramble.required", "true")
    with fails(FAILURE_CODE_INVALID_TASK, "'a.key', which needs the git filter 'scramble'"):
        await rig.work(repo, f"echo plain >> a.key; {save}")
    async with rig.open(repo) as workdir:
        write_files(workdir.path, {"a.key": "plain\n", "fine.txt": "x"})
        checkpoint = await workdir.snapshot()
        assert "'a.key'" in workdir.unsaved
    async with rig.open(repo, checkpoint=checkpoint) as workdir:
        assert [(workdir.path / name).read_text() for name in ("a.key", "fine.txt")] == ["uryyb\n", "x"]
    assert (await rig.work(repo, f"touch a.key c.nb; {save}")).files_changed == ["c.nb"]

    node = rig.new_node(filters={"scramble": {"clean": ROT13, "smudge": ROT13}})
    result = await rig.work(repo, f"grep -q hello a.key; echo plain >> a.key; touch b.key; {save}", node=node)
    assert result.files_changed == ["a.key"]
    assert git(repo, "show", f"{result.commit_sha}:a.key") == "uryyb\ncynva"
    assert "plain" not in everything(repo, result)


async def test_the_lfs_content_of_each_commit_is_screened_and_travels(rig, repo):
    need("git-lfs")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    with fails(FAILURE_CODE_SECRET_IN_COMMIT, "a.bin"):
        await rig.work(repo, f"echo {SECRET} > a.bin; {SAVE}; echo new > a.bin", secrets=[SECRET])
    result = await rig.work(repo, f"echo old > a.bin; {SAVE}; echo new > a.bin")
    lfs = git(repo, "bundle", "list-heads", rig.file(result.bundle_artifact_id), "refs/taskyard/lfs")
    assert len(git(repo, "ls-tree", lfs.split()[0]).splitlines()) == 2
    with fails(FAILURE_CODE_INVALID_TASK, "git-lfs"):
        await rig.work(repo, "echo raw > a.bin", node=rig.new_node(lfs=False))


async def test_a_nested_repository_is_files_and_a_submodule_does_not_move(rig, repo):
    nest = "(git init inner; cd inner; touch a; git add a; git -c user.name=A -c user.email=a@a commit -m A)"
    result = await rig.work(repo, f"{nest}; {SAVE}")
    assert result.files_changed == ["inner/a"] and "Subproject" not in everything(repo, result)
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    git(repo, "commit", "-qm", "Add a submodule")
    for save in ("true", "git commit -qm Move"):
        with fails(FAILURE_CODE_INVALID_TASK, "submodule 'library'"):
            await rig.work(repo, f"git update-index --cacheinfo 160000,{'2' * 40},library; {save}")


async def test_malformed_and_oversized_commits_are_refused(rig, repo):
    blob = "b=$(echo x | git hash-object -w --stdin)"
    point = "git update-ref HEAD $(git commit-tree -p HEAD -m Odd $t)"
    for name in (".git", ".GIT", ".."):
        with fails(FAILURE_CODE_INVALID_TASK, "malformed"):
            await rig.work(repo, f"{blob}; t=$(printf '100644 blob %s\\t{name}\\n' $b | git mktree); {point}")
    wider = "t=$(for n in 0 1 2 3 4 5 6 7 8 9; do printf '40000 tree %s\\t%s\\n' $t $n; done | git mktree)"
    with fails(FAILURE_CODE_LIMIT_EXCEEDED, "paths"):
        await rig.work(repo, f"t=$(git write-tree); {'; '.join([wider] * 8)}; {point}")
    with fails(FAILURE_CODE_INVALID_TASK, "malformed"):
        await rig.work(repo, "echo junk > .git/index")


async def test_the_tasks_alternates_and_links_bring_nothing_in(rig, repo, tmp_path):
    private = make_repo(tmp_path / "private")
    theirs = git(private, "rev-parse", "HEAD^{tree}")
    borrow = f"echo {private}/.git/objects >> .git/objects/info/alternates"
    point = f"{borrow}; git update-ref HEAD $(git commit-tree -p HEAD -m A {theirs})"
    link = f"rm -rf .git/objects/{theirs[:2]}; ln -s {private}/.git/objects/{theirs[:2]} .git/objects/"
    for script in (point, f"{point}; {link}"):
        with fails(FAILURE_CODE_INVALID_TASK, "malformed"):
            await rig.work(repo, script)


async def test_a_plain_folder_comes_back_the_same(rig):
    listing = "find . -printf '%p %y %m\\n' | sort; stat -c %Y key"
    async with rig.open() as workdir:
        before = shell(
            workdir.path,
            f"umask 022; mkdir -p a/b; git init -q; touch -d 2001-01-01 key; chmod 600 key; {listing}",
        )
        checkpoint = await workdir.snapshot()
    async with rig.open(node=rig.new_node(), checkpoint=checkpoint) as workdir:
        assert shell(workdir.path, listing).splitlines()[1:] == before.splitlines()[1:]
        assert git(workdir.path, "rev-parse", "--git-dir") == ".git"


async def test_a_task_can_take_in_the_base_branchs_lfs_files(rig, repo):
    need("git-lfs")
    git(repo, "lfs", "install", "--local")
    start = commit(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    commit(repo, {"theirs.bin": "theirs\n"})
    first = await rig.work(repo, f"echo mine > mine.bin; {SAVE}; git rebase main", ref=start)
    assert first.files_changed == ["mine.bin"]
    async with rig.open(repo, after=[first], node=rig.new_node()) as workdir:
        assert shell(workdir.path, "cat mine.bin theirs.bin") == "mine\ntheirs"


@pytest.mark.parametrize("setting", ["sparse-checkout set --sparse-index src", "update-index --split-index"])
async def test_how_the_task_keeps_its_index_changes_nothing(rig, repo, setting):
    result = await rig.work(repo, f"git {setting}; touch a.log; git add -Nf a.log")
    assert result.files_changed == ["a.log"]
