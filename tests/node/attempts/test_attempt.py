"""What a node does with messages that only a resending or mistaken scheduler would give it."""

from unittest.mock import MagicMock

import pytest

from taskyard.v1.node_service_pb2 import Amend, Assignment
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.contract import AttemptFailed
from taskyard_node.task_io.secrets import Secrets


def attempt_at(**assignment):
    resources = MagicMock()
    resources.config.isolation, resources.secrets = "host", Secrets([])
    resources.config.repos = ["/listed/*"]
    return ProcessAttempt(resources, Assignment(**assignment), MagicMock(), MagicMock())


def test_repeated_and_reordered_amendments_are_given_once_and_in_order():
    attempt = attempt_at(amendments=["a"])
    for index in (0, 2, 2, 1, 1, 0, 3, 2):
        attempt.amend(Amend(index=index, text="abcd"[index]))
    assert attempt.amendments_given == 1
    assert [attempt.amendments.get_nowait() for _ in range(attempt.amendments.qsize())] == ["b", "c", "d"]
    assert attempt.amendments_given == 4


@pytest.mark.parametrize("repo", ["/elsewhere/app", "/listed/../app", "https://me:hunter22@git.invalid/app"])
async def test_a_repository_outside_the_list_is_refused(repo):
    with pytest.raises(AttemptFailed, match="outside this node's list") as caught:
        await attempt_at(spec={"repo": repo}).admit()
    assert "hunter22" not in str(caught.value)
