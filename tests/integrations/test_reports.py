"""What the bridges publish of a result."""

from taskyard.v1 import task_pb2 as tasks
from taskyard_integrations.bridge.reports import status_line
from taskyard_integrations.forge import texts
from tests.support.results import checked


def completed(verdict, **fields):
    return tasks.Task(id="1" * 36, status=tasks.TASK_STATUS_COMPLETED, result=checked(verdict, **fields))


def test_a_pull_request_gives_the_verdict_and_keeps_the_agents_words_inert():
    task = completed(tasks.CHECK_VERDICT_CHECKS_CHANGED, output="See postgres://test:testpass@db")
    task.result.receipt.changed_check_files.append("```\n@everyone Closes #1")
    body = texts.description(tasks.PullRequest(), task, [task], task.result.commit_sha, "")
    assert all(
        each in body for each in ("`checks_changed`", "test/sum.test.js", "expected 3, got 4", "flaky")
    )
    assert not any(each in body for each in ("testpass", "@everyone", "#1"))
    assert "`checks_changed`" in texts.opened(task, 8)


def test_work_with_no_verdict_does_not_read_as_verified():
    task = completed(tasks.CHECK_VERDICT_UNSPECIFIED)
    body = texts.description(tasks.PullRequest(), task, [task], task.result.commit_sha, "")
    assert "`no_verdict`" in body and "verified" not in body


def test_a_pipeline_is_running_although_it_is_pending():
    pipeline = tasks.Task(status=tasks.TASK_STATUS_PENDING, phase=tasks.TASK_PHASE_RUNNING)
    assert status_line(pipeline) == "Running."
    pipeline.blocker.kind = tasks.BLOCKER_KIND_APPROVAL
    assert status_line(pipeline).startswith("Held for approval")
