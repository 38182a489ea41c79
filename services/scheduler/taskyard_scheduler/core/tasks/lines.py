"""Which earlier work a task's commit takes in, so that only the newest of a line waits for review."""

from collections.abc import Iterable

from taskyard_common.pull_requests import LIVE
from taskyard_scheduler.core.model.record import CANCELLED, FAILED, TaskRecord
from taskyard_scheduler.core.model.state import State

# In the store's index only. The value is the sequence number of a task that the labelled one carries on.
CARRIES_LABEL = "taskyard/carries"
_MOST_INHERITED = 50


def carry_on(state: State, task: TaskRecord, sources: Iterable[TaskRecord]) -> None:
    """For a new task that starts from, or lands, the commits of others."""
    repos, known = set(task.scheduling.requirement.repos), set(task.noted.review.carries)
    for earlier in sources:
        if repos.isdisjoint(earlier.scheduling.requirement.repos):
            continue
        review, before = task.edit_notes().review, earlier.noted.review
        # One that did not complete has not taken the place of what it carried on.
        inherited = before.carries[-_MOST_INHERITED:] if earlier.status in (FAILED, CANCELLED) else []
        for seq in (*inherited, earlier.seq):
            if seq not in known:
                known.add(seq)
                review.carries.append(seq)
                state.changes.labels.append((task.project.name, CARRIES_LABEL, str(seq), task.seq))


def keep_owner(task: TaskRecord, followed: TaskRecord) -> None:
    """A bridge makes a pull request's follow-ups, but the work stays with whoever it was."""
    if followed.noted.task.pull_request.state in LIVE:
        review, before = task.edit_notes().review, followed.noted.review
        review.owner, review.is_shared = before.owner, before.is_shared
