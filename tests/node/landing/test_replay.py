"""Moving commits without a checkout gives what plain git gives."""

import random
import subprocess

import pytest

from taskyard_node.landing.merging import merge_trees
from taskyard_node.landing.replay import Replay
from tests.node.workdir.rig import Rig
from tests.support.repos import ENVIRONMENT, commit, git, make_repo

FACTS = "--format=%T %an %ad %B"


@pytest.fixture
def repo(tmp_path):
    lines = "".join(f"line {number}\n" for number in range(40))
    repo = make_repo(tmp_path / "repos/app", {name: f"{name}\n{lines}" for name in "abc"})
    git(repo, "tag", "start")
    return repo


def edit(repo, chance, message):
    path = chance.choice(sorted(repo.glob("[a-z]*")))
    action, lines = chance.random(), path.read_text().splitlines(keepends=True)
    if action < 0.7:
        lines[chance.randrange(len(lines))] = f"{message}\n"
        files = {path.name: "".join(lines)}
    elif action < 0.85:
        files = {path.name: None, f"{path.name}-{message}": "".join(lines)}
    else:
        files = {f"new-{message}": f"{message}\n"} if action < 0.95 else {}
    commit(repo, files, message)


async def replayed(repo, settle=None):
    """The branch `work` on `main`, fetched into the repository, or None if it conflicts."""
    start, tip, work = git(repo, "rev-parse", "start", "main", "work").split()
    async with Rig(repo.parents[1]).open(repo, ref="work") as workdir:
        replay = await Replay.plan(workdir, tip, start, work)
        tree, conflicts = await merge_trees(
            workdir.git, await replay.other_side(workdir.git, "t"), replay.work
        )
        if conflicts and not settle:
            return None
        moved = await replay.run(workdir, git(repo, "rev-parse", settle) if settle else tree, "The rest\n")
        await workdir.git.run("push", "--quiet", repo, f"{moved}:refs/heads/moved")
        return moved


@pytest.mark.parametrize("seed", range(10))
async def test_random_work_moves_as_git_rebase_moves_it(repo, seed):
    chance = random.Random(seed)
    git(repo, "checkout", "-b", "work")
    for number in range(chance.randint(1, 4)):
        edit(repo, chance, f"work{number}")
    git(repo, "checkout", "main")
    if chance.random() < 0.4:
        first = git(repo, "rev-list", "start..work").split()[-1]
        git(repo, "cherry-pick", "--allow-empty", "-x", first)
    for number in range(chance.randint(1, 3)):
        edit(repo, chance, f"main{number}")
    moved = await replayed(repo)
    plain = subprocess.run(["git", "rebase", "main", "work"], cwd=repo, env=ENVIRONMENT, capture_output=True)
    if plain.returncode:
        assert moved is None
    else:
        assert git(repo, "log", FACTS, moved) == git(repo, "log", FACTS, "work")


async def test_another_branch_stays_a_parent_and_the_work_s_own_merges_are_straightened(repo):
    for branch in ("library", "aside"):
        git(repo, "checkout", "-b", branch, "start")
        commit(repo, {branch: ""}, branch)
    git(repo, "checkout", "main")
    commit(repo, {"early": ""}, "early")
    git(repo, "checkout", "-b", "work", "start")
    commit(repo, {"mine": ""}, "mine")
    git(repo, "merge", "main", "-m", "Merge main")
    git(repo, "merge", "library", "-m", "Merge library")
    git(repo, "merge", "--no-commit", "aside")
    commit(repo, {"glue": ""}, "Merge aside")
    git(repo, "branch", "-D", "aside")
    git(repo, "checkout", "main")
    commit(repo, {"late": ""}, "late")

    moved = await replayed(repo)
    subjects = git(repo, "log", "--first-parent", "--reverse", "--format=%s", f"main..{moved}").splitlines()
    assert subjects == ["mine", "Merge library", "aside", "The rest"]
    assert git(repo, "rev-parse", f"{moved}~2^2") == git(repo, "rev-parse", "library")
    assert git(repo, "diff", "--name-only", "main", moved).split() == ["aside", "glue", "library", "mine"]


async def test_no_commit_of_a_settled_conflict_has_markers(repo):
    git(repo, "checkout", "-b", "work")
    for message, files in [("one", {"a": "1\n"}), ("two", {"b": "2\n"}), ("three", {"a": "3\n", "c": None})]:
        commit(repo, files, message)
    git(repo, "checkout", "-b", "settled")
    commit(repo, {"a": "3 and theirs\n"})
    git(repo, "checkout", "main")
    commit(repo, {"a": "theirs\n"})
    moved = await replayed(repo, settle="settled^{tree}")
    assert git(repo, "log", "--format=%s", f"main..{moved}").split() == ["three", "two", "one"]
    assert {git(repo, "show", f"{moved}~{back}:a") for back in range(3)} == {"3 and theirs"}
    assert not git(repo, "diff", "settled", moved)
