"""A short run on repositories, and proof that their checkers can fail."""

import pytest

from taskyard.v1.event_pb2 import EVENT_TYPE_RETRIED
from tests.chaos import branch, history
from tests.chaos.faults import Fault
from tests.chaos.history import History, Outcome, Seen
from tests.chaos.repository_cluster import RepositoryCluster
from tests.chaos.repository_load import RepositoryLoad
from tests.chaos.test_chaos import broken
from tests.chaos.trial import trial
from tests.support.repos import commit, git


async def test_a_short_run_keeps_every_promise(store_name, tmp_path):
    faults = [
        Fault("clock a year ahead", "leader:clock", 2),
        Fault("fill", "node0:disk", 1),
        Fault("clock an hour behind", "node1:clock", 2),
        Fault("fill", "database:disk", 1),
        Fault("kill", "node1", 0),
        Fault("cut", "node0>gateway0", 1),
    ]
    with RepositoryCluster(tmp_path, store_name, nodes=2) as cluster:
        cluster.start()
        # Each of five users begins with another kind of work, and finishes it.
        load, verdict = await trial(cluster, faults, seed=3, count=6, tasks=0, rate=5, work=RepositoryLoad)
    assert not broken(verdict)
    assert all(load.tally[each] for each in ("pipelines", "deliveries landed", "questions answered"))


def push(clone, files=None, *options):
    if files:
        commit(clone, files)
    git(clone, "push", "--quiet", *options)


def a_red_tip_that_is_mended(clone, told):
    push(clone, {"claims/second": "taken\n"})
    push(clone, {"claims/second": None})


def a_rewind_that_is_undone(clone, told):
    push(clone, None, "--force", "origin", "main~:main")
    push(clone)


def a_merge_that_drops_a_change(clone, told):
    git(clone, "checkout", "--quiet", "-b", "work")
    commit(clone, {"changes/b": "b 1 x\n"})
    git(clone, "checkout", "--quiet", "main")
    git(clone, "merge", "--quiet", "--strategy=ours", "--no-ff", "--no-edit", "work")
    push(clone)
    told.landed["b"] = ["b 1 x"]


def a_second_copy_of_a_commit(clone, told):
    git(clone, "checkout", "--quiet", "-b", "work", "main~")
    commit(clone, {"changes/a": "answer\na 1 x\n"}, "The same again")
    git(clone, "checkout", "--quiet", "main")
    git(clone, "merge", "--quiet", "--no-edit", "work")
    push(clone)


@pytest.mark.parametrize(
    ("spoil", "promise"),
    [
        (a_red_tip_that_is_mended, "tips that fail their checks"),
        (a_rewind_that_is_undone, "changes lost"),
        (a_merge_that_drops_a_change, "changes lost"),
        (lambda clone, told: told.reported.add(commit(clone, {})), "changes lost"),
        (lambda clone, told: told.landed.update(a=["another answer", "a 1 x"]), "changes lost"),
        (lambda clone, told: told.landed.update(a=["a 2 y"]), "changes lost"),
        (a_second_copy_of_a_commit, "changes that landed twice"),
        (lambda clone, told: push(clone, {"list": "first\na\na\n"}), "changes that landed twice"),
        (
            lambda clone, told: push(clone, {"changes/b": "b\n"}),
            "changes that landed with no delivery to say so",
        ),
    ],
)
def test_the_checker_reads_the_branch(tmp_path, spoil, promise):
    told = branch.Branch(branch.make_bare(tmp_path / "bare.git"), {"a": ["answer", "a 1 x"]})
    git(tmp_path, "clone", "--quiet", told.path, clone := tmp_path / "clone")
    push(clone, {"changes/a": "answer\na 1 x\n"})
    told.reported.add(git(clone, "rev-parse", "HEAD"))
    assert not broken(branch.check([told]))
    spoil(clone, told)
    assert promise in broken(branch.check([told]))


def test_the_checker_names_each_broken_promise():
    def retried(failure):
        return History(events=[Seen(1, "id", EVENT_TYPE_RETRIED, 1, f"FAILURE_CODE_{failure}")])

    assert not broken(history.check(retried("NODE_FAULT: It is short of disk"), history.ON_REPOSITORIES))
    spoilt = {
        "attempts spent on a fault": retried("SETUP_FAILED: No space left on device"),
        "results from a superseded run": History(final={"id": Outcome("c1", "completed", 2, "c1 1 x")}),
        "tasks stuck": History(final={"id": Outcome("c1", "unfinished", 1, "")}),
    }
    for promise, seen in spoilt.items():
        assert list(broken(history.check(seen, history.ON_REPOSITORIES))) == [promise]
