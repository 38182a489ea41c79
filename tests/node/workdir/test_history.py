"""A task's own commits: their parents, authors and messages, through checkpoints and rounds."""

import random

import pytest

from taskyard.v1.task_pb2 import FAILURE_CODE_MERGE_CONFLICT, STAGE_WORK
from taskyard_node.workdir.commits.messages import describe
from tests.node.workdir.rig import fails, shell
from tests.support.repos import commit, git

ADA = {"author": {"name": 'Ada "A" Lovelace', "email": "ada@example.com"}}
TWO_COMMITS = "touch a; git add a; git commit -qm 'Add a'; touch b; git add b; git commit -qm 'Add b'"


@pytest.fixture
def start(repo):
    """A commit that `main` and `side` have both moved on from."""
    sha = git(repo, "rev-parse", "HEAD")
    git(repo, "switch", "-qc", "side")
    commit(repo, {"side.txt": "side\n", "app.py": "side\ntwo\nthree\n"}, "Work on the side")
    git(repo, "switch", "-q", "main")
    commit(repo, {"main.txt": "main\n"}, "Move on")
    return sha


def log(repo, result, form="%s"):
    return git(
        repo, "log", "--topo-order", f"--format={form}", f"{result.line.start_sha}..{result.commit_sha}"
    ).splitlines()


async def test_commits_are_kept_and_are_the_submitters(rig, repo):
    script = f"{TWO_COMMITS}; git -c user.name=Bot -c user.email=b@b revert --no-edit HEAD; touch left"
    result = await rig.work(repo, script, git=ADA, executor="codex", task_id="one")
    assert log(repo, result) == ["Edit", 'Revert "Add b"', "Add b", "Add a"]
    trailers = "%(trailers:separator=%x2C)"
    assert set(log(repo, result, f"%an %ae %ce {trailers}")) == {
        'Ada "A" Lovelace ada@example.com ada@example.com Assisted-by: codex,Taskyard-Task: one'
    }
    assert result.line.commits[2].sha in git(repo, "show", "-s", result.line.commits[1].sha)
    assert result.files_changed == ["a", "left"]
    configured = await rig.work(repo, TWO_COMMITS, git=ADA, node=rig.new_node(author_name="Build Bot"))
    assert set(log(repo, configured, "%an")) == {"Build Bot"}
    assert set(log(repo, await rig.work(repo, TWO_COMMITS), "%an")) == {"Taskyard"}


async def test_a_merged_branch_stays_merged_and_is_part_of_the_line(rig, repo, start):
    result = await rig.work(repo, "git merge -q origin/side", ref="main")
    assert git(repo, "rev-parse", f"{result.commit_sha}^@") == git(repo, "rev-parse", "main", "side")
    assert result.line.start_sha == result.base_sha == git(repo, "rev-parse", "main")
    assert result.line.files_changed == ["app.py", "side.txt"]


@pytest.mark.parametrize("how", ["rebase origin/main", "merge main", "pull --rebase"])
async def test_the_base_branchs_files_are_not_the_tasks_change(rig, repo, start, how):
    result = await rig.work(repo, f"{TWO_COMMITS}; git {how}", ref=start)
    assert result.base_sha == result.line.start_sha == git(repo, "rev-parse", "main")
    assert result.files_changed == result.line.files_changed == ["a", "b"]


async def test_a_task_cannot_move_the_beginning(rig, repo, start):
    forged = "git branch -f main; git update-ref refs/remotes/origin/main HEAD"
    result = await rig.work(repo, f"{TWO_COMMITS}; git rebase origin/side; {forged}", ref=start)
    assert (result.line.start_sha, result.files_changed) == (start, ["a", "b"])
    assert result.line.files_changed == ["a", "app.py", "b", "side.txt"]
    back = await rig.work(repo, f"git reset --hard HEAD~; {TWO_COMMITS}")
    assert back.line.start_sha == git(repo, "rev-parse", "main")
    assert "rewrote history" in back.evidence.notes[0]


@pytest.mark.parametrize("how", ["rebase", "merge"])
async def test_a_follow_up_that_takes_in_the_branch_shows_only_its_own_change(rig, repo, start, how):
    async with rig.open(repo, ref=start, git=ADA) as workdir:
        shell(workdir.path, TWO_COMMITS)
        await workdir.commit("First")
        await workdir.publish()
        finished = await workdir.snapshot()
    result = await rig.work(repo, f"git {how} main; touch c", ref=start, checkpoint=finished, follows="first")
    assert (result.files_changed, result.line.files_changed) == (["c"], ["a", "b", "c"])
    assert git(repo, "diff", "--name-only", result.base_sha, result.commit_sha) == "c"
    assert log(repo, result, "%an")[-2:] == [ADA["author"]["name"]] * 2


async def test_squash_makes_one_commit_on_the_right_parents(rig, repo, start):
    async with rig.open(repo, ref="main") as workdir:
        workdir.squash = True
        shell(workdir.path, f"{TWO_COMMITS}; git merge -q origin/side; touch c")
        await workdir.commit("Add letters")
        result = rig.fetched(repo, await workdir.publish())
    assert git(repo, "rev-parse", f"{result.commit_sha}^@") == git(repo, "rev-parse", "main", "side")
    assert git(repo, "show", "-s", "--format=%B", result.commit_sha).startswith(
        "Add letters\n\n* Add a\n* Add b"
    )


async def test_commits_and_forced_files_survive_checkpoints_and_rounds(rig, repo, start):
    async with rig.open(repo, task_id="one") as workdir:
        shell(workdir.path, f"{TWO_COMMITS}; git merge -q origin/side; touch c d.log; git add -f d.log")
        checkpoint = await workdir.snapshot()
    async with rig.open(repo, task_id="one", checkpoint=checkpoint, node=rig.new_node()) as workdir:
        assert git(workdir.path, "status", "--porcelain") == "A  d.log\n?? c"
        await workdir.commit("Prompt", "Added the third letter.")
        shell(workdir.path, "echo mended > c")
        await workdir.commit("Prompt", "Fixed the failing check.")
        result, published = rig.fetched(repo, await workdir.publish()), await workdir.snapshot()
    assert log(repo, result)[0] == "Add the third letter"
    assert result.files_changed == ["a", "app.py", "b", "c", "d.log", "side.txt"]
    step = {"follows": "one", "step": {"stage": STAGE_WORK}}
    again = await rig.work(
        repo, "git add c; git commit -qm Last", checkpoint=published, node=rig.new_node(), **step
    )
    assert (again.files_changed, log(repo, again)[0]) == (result.files_changed, "Last")
    assert again.line.commits[1:] == result.line.commits[1:]


async def test_commits_on_conflicting_dependencies_hold_no_markers(rig, repo):
    parents = [await rig.run(repo, {"app.py": text}) for text in ("left\n", "right\n")]
    async with rig.open(repo, after=parents, task_id="one") as workdir:
        shell(workdir.path, "touch a; git add a; git commit -qm Early")
        checkpoint = await workdir.snapshot()
    script = "echo both > app.py; git commit -qam Resolve; touch b"
    result = await rig.work(repo, script, after=parents, task_id="one", checkpoint=checkpoint)
    assert log(repo, result)[:2] == ["Edit", "Resolve"]
    assert git(repo, "rev-parse", f"{result.commit_sha}~^@").split() == [each.commit_sha for each in parents]
    assert result.line.files_changed == ["a", "app.py", "b"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("git merge origin/side", "git merge"),
        ("git rebase origin/side", "git rebase"),
        ("git rebase --apply origin/side", "git rebase"),
        ("git cherry-pick origin/side", "git cherry-pick"),
        ("git format-patch -1 --stdout origin/side | git am -3", "git am"),
        ("git merge --squash origin/side", "conflict unresolved in 'app.py'"),
        ("git bisect start HEAD HEAD~2", "git bisect"),
    ],
)
async def test_an_unfinished_operation_goes_back_and_is_not_in_the_saved_work(
    rig, repo, start, command, cause
):
    async with rig.open(repo, task_id="one") as workdir:
        shell(workdir.path, f"echo mine > app.py; git commit -qam Mine; touch note; {command} || true")
        with fails(FAILURE_CODE_MERGE_CONFLICT, cause) as caught:
            await workdir.commit("Too soon")
        assert caught.value.repair
        checkpoint = await workdir.snapshot()
    result = await rig.work(repo, "grep -qx mine app.py", task_id="next", checkpoint=checkpoint)
    assert result.line.files_changed == ["app.py", "note"]


async def test_a_stash_and_a_side_branch_are_reported(rig, repo):
    aside = (
        f"git switch -qc idea; {TWO_COMMITS}; git switch -q -; git branch same; echo x > app.py; git stash"
    )
    async with rig.open(repo) as workdir:
        shell(workdir.path, aside)
        await workdir.commit("Work")
        stash, branch = workdir.notes
        assert "stash" in stash and "branch 'idea'," in branch
        shell(workdir.path, "git merge -q idea; git stash pop")
        await workdir.commit("Work")
        assert not workdir.notes


async def test_commits_left_on_a_detached_head_are_reported(rig, repo):
    async with rig.open(repo) as workdir:
        tip = shell(
            workdir.path, f"git switch -qd; {TWO_COMMITS}; git rev-parse HEAD; git switch -q taskyard"
        )
        await workdir.commit("Work")
        assert f"detached HEAD at '{tip[:12]}'" in workdir.notes[0]
        shell(workdir.path, f"git merge -q {tip}")
        await workdir.commit("Work")
        assert not workdir.notes


async def test_commits_fetched_from_elsewhere_stay_as_they_are(rig, repo):
    git(repo.parent, "clone", "-q", repo, "fork")
    theirs = commit(repo.with_name("fork"), {"theirs.txt": ""})
    result = await rig.work(
        repo, f"{TWO_COMMITS}; git pull -q --no-rebase {repo.with_name('fork')} main; git gc -q"
    )
    assert git(repo, "rev-parse", f"{result.commit_sha}^2") == theirs


async def test_a_new_git_init_keeps_the_files(rig, repo):
    anew = (
        "rm -rf .git; git init -q; touch a; git add -A; git -c user.name=A -c user.email=a@a commit -qm All"
    )
    result = await rig.work(repo, anew)
    assert (result.files_changed, log(repo, result)) == (["a"], ["Edit"])


@pytest.mark.parametrize(
    ("prompt", "answer", "subject"),
    [
        ("Fix it", "Done.", "Fix it"),
        (
            "Fix it",
            "## Summary\n\nI've fixed the **parser** for empty input. Tests pass.",
            "Fix the parser for empty input",
        ),
        ("Fix it", "Perfect! All tests pass.\n\n- Added a retry to `fetch`", "Add a retry to `fetch`"),
        ("Fix it", "```\ndiff --git a b\n```\nWhich file do you mean?", "Fix it"),
        (
            "Make the scheduler stop handing out tasks to nodes that are draining in the background",
            "",
            "Make the scheduler stop handing out tasks to nodes that are draining",
        ),
        ("Fix it", "Done, updated the README.", "Update the README"),
        ("Fix it", "Finished orders are now listed first", "Finished orders are now listed first"),
        (
            "Fix it",
            "Renamed **`load_*`** to *read* in **--fast** mode",
            "Rename `load_*` to read in --fast mode",
        ),
        ("**Bug:** `**a**` fails for src/**/*.py", "", "Bug: `**a**` fails for src/**/*.py"),
        ("Pass *args, **kwargs and 2*3*4", "", "Pass *args, **kwargs and 2*3*4"),
        ("", "", "Apply a task's changes"),
    ],
)
def test_a_subject_is_whole_words_from_the_summary(prompt, answer, subject):
    assert describe(prompt, answer).partition("\n")[0] == subject


def _random_step(chance, number):
    file, branch = f"f{chance.randrange(4)}", chance.choice(["origin/main", "origin/side"])
    save = f"git add -A; git commit -q --allow-empty -m step{number}"
    return chance.choice(
        [
            f"echo {number} >> {file}; {save}",
            f"echo {number} >> {file}; {save}",
            f"echo {number} > app.py; {save}",
            f"touch {number}.log; git add -f {number}.log; {save}",
            f"touch {file}; chmod +x {file}; mkdir -p d; mv {file} d/; ln -sf d {number}; {save}",
            f"git merge -q --no-ff -m step{number} {branch} || {{ echo {number} > app.py; {save}; }}",
            f"git rebase -q {branch} || git rebase --abort",
            "git cherry-pick origin/side || git cherry-pick --abort",
            f"echo {number} >> {file}; {save}; echo more >> {file}; git commit -qa --amend --no-edit",
            f"echo {number} >> {file}; {save}; git revert --no-edit HEAD",
            f"git switch -qc t{number}; touch t{number}; {save}; git switch -q -; git merge --no-ff -",
        ]
    )


def _shape(repo, tip, known):
    """The tree and the subject of each commit, with those of its parents in order."""
    rows = [row.split("\t") for row in git(repo, "log", "--format=%H\t%P\t%T %s", tip).splitlines()]
    commits = {sha: (parents.split(), facts) for sha, parents, facts in rows}

    def shape(sha):
        return sha if sha in known else (commits[sha][1], *map(shape, commits[sha][0]))

    return shape(git(repo, "rev-parse", tip))


@pytest.mark.parametrize("seed", range(10))
async def test_random_git_work_merges_as_it_does_with_plain_git(rig, repo, start, tmp_path, seed):
    chance, known = random.Random(seed), git(repo, "rev-list", "--all").split()
    steps = [_random_step(chance, number) for number in range(6)]
    leftover, move = chance.choice(["true", "echo left >> f0"]), chance.randrange(len(steps))
    git(
        tmp_path,
        "clone",
        "-q",
        "-c",
        "user.name=A",
        "-c",
        "user.email=a@a",
        repo,
        plain := tmp_path / "plain",
    )
    finish = "git add -A; git diff --cached --quiet || git commit -qm Edit"
    shell(plain, "\n".join([f"git switch -qc taskyard {start}", *steps, leftover, finish]))

    task = {"ref": start, "task_id": "one"}
    async with rig.open(repo, **task) as workdir:
        shell(workdir.path, "\n".join(steps[:move]))
        checkpoint = await workdir.snapshot()
    script = "\n".join([*steps[move:], leftover])
    result = await rig.work(repo, script, checkpoint=checkpoint, node=rig.new_node(), **task)

    git(plain, "switch", "-q", "main")
    for clone, tip in ((plain, "taskyard"), (repo, result.commit_sha)):
        git(clone, "merge", "-q", "-m", "Land", tip)
    assert _shape(repo, "main", known) == _shape(plain, "main", known)


async def test_a_fast_forward_is_work_that_survives_a_checkpoint(rig, repo, start):
    async with rig.open(repo, ref=start, task_id="one") as workdir:
        shell(workdir.path, "git merge origin/side")
        checkpoint = await workdir.snapshot()
    result = await rig.work(
        repo, "true", ref=start, task_id="one", checkpoint=checkpoint, node=rig.new_node()
    )
    assert (result.base_sha, result.commit_sha) == (start, git(repo, "rev-parse", "side"))


async def test_a_reset_is_work_that_survives_a_checkpoint(rig, repo, start):
    async with rig.open(repo, task_id="one") as workdir:
        shell(workdir.path, "git reset --hard HEAD~")
        checkpoint = await workdir.snapshot()
    result = await rig.work(repo, "touch a", task_id="one", checkpoint=checkpoint, node=rig.new_node())
    assert (result.base_sha, result.files_changed) == (git(repo, "rev-parse", "main"), ["a", "main.txt"])
    assert git(repo, "rev-parse", f"{result.commit_sha}~") == start
    assert "rewrote history" in result.evidence.notes[0]
