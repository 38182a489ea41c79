"""The status comment and the pull request. Whatever an agent or an issue said stands in a code block."""

from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED, Task
from taskyard_integrations.bridge.reports import (
    cause,
    completed,
    evidence,
    fenced,
    hold_reason,
    status_line,
    verdict,
)

MARKER = "<!-- taskyard:status -->"

_AGAIN = "Add the label again to start over."


def status(task: Task) -> str:
    reason = hold_reason(task)
    return _comment(task, status_line(task), reason and fenced(reason))


def outcome(task: Task) -> str:
    """For a task that has no commit to offer."""
    if completed(task):
        return _comment(task, "Completed, with no change to the repository.", verdict(task), _said(task))
    if not task.id:
        return _comment(task, "Not started.", fenced(cause(task)))
    ending = "Cancelled." if task.status == TASK_STATUS_CANCELLED else "Failed."
    return _comment(task, f"{ending} {_AGAIN}", fenced(cause(task), 2000))


def opened(task: Task, pull: int) -> str:
    return _comment(task, f"Completed: the change is in #{pull}.", verdict(task))


def undelivered(task: Task, reason: str) -> str:
    ending = f"Completed, but no pull request was opened. `taskyard fetch {task.id[:8]}` gets the commit."
    return _comment(task, ending, verdict(task), fenced(reason))


def pull_request(task: Task, issue: int, pushed: str) -> str:
    reworded = f"`{pushed}` has the same files as the task's commit, with its references neutralised."
    parts = [f"Closes #{issue}", _said(task), *evidence(task), reworded * (pushed != task.result.commit_sha)]
    return "\n\n".join([*filter(None, parts), f"Taskyard task `{task.id}`"])


def _said(task: Task) -> str:
    said = task.result.output.strip() or task.result.summary
    return said and fenced(said)


def _comment(task: Task, headline: str, *details: str) -> str:
    parts = [MARKER, f"**Taskyard:** {headline}", *details, task.id and f"Task `{task.id}`"]
    return "\n\n".join(filter(None, parts))
